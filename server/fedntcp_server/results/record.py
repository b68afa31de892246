"""What all records of results.json share."""

from collections.abc import Iterator
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

from fedntcp_common.io.errors import abridged, shortened

Interval = tuple[float, float]
"""95%."""
Role = Literal["training", "external"]
StageName = Literal["external", "cross_validated", "held_out", "apparent"]
STAGES: tuple[StageName, ...] = get_args(StageName)
"""The most independent of the training patients first."""
_LONGEST = 120


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """The numbers in full, and what lies deeper in outline. All of it would fill a hundred screens."""
        return (
            (name, _outline(value))
            for name in type(self).model_fields
            if (value := getattr(self, name)) not in (None, {}, [])
        )


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def _outline(value: object) -> object:
    if isinstance(value, BaseModel):
        return _Text(f"<{type(value).__name__}>")
    if isinstance(value, dict) and len(repr(value)) > _LONGEST:
        return _Text(f"<keys: {abridged(map(str, value))}>")
    if isinstance(value, list | tuple) and len(repr(value)) > _LONGEST:
        return _Text(f"<{len(value):,} entries>")
    return shortened(value, _LONGEST) if isinstance(value, str) else value
