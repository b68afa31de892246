"""What must be identical at every site and at the coordinator."""

__version__ = "0.2.0"
