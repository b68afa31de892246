"""Dose geometry and the features that are computed from it."""
