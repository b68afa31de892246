"""The site's side of each request. Each module answers the requests of its namesake in the protocol."""

from fedntcp_client.answers import (
    contouring,
    describing,
    discrimination,
    grouping,
    joining,
    learning,
    networks,
    ranking,
    relations,
    scoring,
    sparseness,
    training,
)
from fedntcp_client.answers.dispatch import answer

__all__ = [
    "answer",
    "contouring",
    "describing",
    "discrimination",
    "grouping",
    "joining",
    "learning",
    "networks",
    "ranking",
    "relations",
    "scoring",
    "sparseness",
    "training",
]
