from outcomes.conftest import cohort, reference

__all__ = ["cohort", "reference"]
