"""The hospital: its files, its cohort, and the gate that every reply passes."""
