"""Describing the patients: the cohort table, and how the sites differ."""
