"""Dose geometry and the features that are computed from it."""

FEATURE_VERSION = 1
"""Rises whenever the same dose and organ would give different values. Models of another version are refused."""
