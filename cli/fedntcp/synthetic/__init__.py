"""Simulated hospitals, written as real DICOM-RT files."""
