"""Dose geometry and the features that are computed from it."""

FEATURE_VERSION = 1
"""Rises whenever the same files would give different values."""
