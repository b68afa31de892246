"""Statistics that the sites and the coordinator both compute."""
