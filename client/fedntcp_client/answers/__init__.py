"""The site's side of each request. Each module answers the requests of its namesake in `protocol.requests`."""

from fedntcp_client.answers import (
    classifiers,
    cohort_table,
    discrimination,
    follow_up,
    imputation,
    joining,
    likelihood,
    networks,
    ranks,
    relations,
    risk_groups,
    scoring,
    segmentation,
    site_groups,
    sparseness,
    training,
)
from fedntcp_client.answers.dispatch import answer

__all__ = [
    "answer",
    "classifiers",
    "cohort_table",
    "discrimination",
    "follow_up",
    "imputation",
    "joining",
    "likelihood",
    "networks",
    "ranks",
    "relations",
    "risk_groups",
    "scoring",
    "segmentation",
    "site_groups",
    "sparseness",
    "training",
]
