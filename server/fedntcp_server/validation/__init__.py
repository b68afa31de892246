"""Measuring models on patients whom the coordinator never sees."""
