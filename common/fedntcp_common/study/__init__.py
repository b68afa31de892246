"""The study file, its privacy rules, and what it needs of each site's data."""
