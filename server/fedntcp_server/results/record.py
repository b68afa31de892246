"""What all records of results.json share."""

from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

Interval = tuple[float, float]
"""95%."""
Role = Literal["training", "external"]
StageName = Literal["external", "cross_validated", "held_out", "apparent"]
STAGES: tuple[StageName, ...] = get_args(StageName)
"""The most independent of the training patients first."""


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
