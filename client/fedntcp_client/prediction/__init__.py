"""Scoring a hospital's own patients with a model. No outcome is needed, and nothing leaves the hospital."""

from fedntcp_client.prediction.predictions import cohort_of, predict_site

__all__ = ["cohort_of", "predict_site"]
