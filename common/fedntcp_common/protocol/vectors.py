"""Where each answer of a round sits in its masked vectors. The sites and the coordinator work it out alike."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fedntcp_common.protocol.masking import COMPACT, EXACT
from fedntcp_common.protocol.requests.base import CountCheck, Shapes, SumRequest
from fedntcp_common.protocol.rounds import Round

VECTORS = {"exact": EXACT, "compact": COMPACT}
"""The fields of a round's reply that hold masked words."""


@dataclass(frozen=True)
class Slot:
    vector: str
    start: int
    shapes: Shapes
    """Of every field of the reply, in order."""

    def fields(self) -> Iterator[tuple[str, slice, tuple[int, ...]]]:
        start = self.start
        for name, shape in self.shapes.items():
            yield name, slice(start, start := start + math.prod(shape)), shape


class RoundVectors:
    """All sites that any sum of the round names mask the whole round together, with zeros where they are not asked."""

    def __init__(self, batch: Round) -> None:
        self.slots: dict[int, Slot] = {}
        self.lengths = dict.fromkeys(VECTORS, 0)
        self.sites: set[str] = set()
        for index, request in enumerate(batch.requests):
            if isinstance(request, SumRequest):
                shapes = dict.fromkeys(request.reply.model_fields, ()) | request.shapes()
                self._add(index, "compact" if request.compact else "exact", shapes, request)
            elif isinstance(request, CountCheck):
                tables, cells = request.tables()
                self._add(
                    index, "exact", {"cells": (tables, cells * len(request.small_counts(batch.min_count)))}, request
                )

    def _add(self, index: int, vector: str, shapes: Shapes, request: SumRequest[Any] | CountCheck) -> None:
        self.slots[index] = Slot(vector, self.lengths[vector], shapes)
        self.lengths[vector] += sum(math.prod(shape) for shape in shapes.values())
        self.sites.update(request.part.sites)
