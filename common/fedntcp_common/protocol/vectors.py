"""Where each answer of a round sits in its masked vectors. The sites and the coordinator work it out alike."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_common.protocol.masking import COMPACT, EXACT
from fedntcp_common.protocol.requests.base import KEY_BYTES, CountCheck, Request, Shapes, SumRequest
from fedntcp_common.protocol.rounds import Round
from fedntcp_common.statistics.arrays import Ints

VECTORS = {"exact": EXACT, "compact": COMPACT}
"""The fields of a round's reply that hold masked words."""
_ENTRY = struct.Struct(f"<{KEY_BYTES}sII")


@dataclass(frozen=True)
class Slot:
    vector: str
    start: int
    shapes: Shapes
    """Of every field of the reply, in order."""
    unit: float = 1.0

    def fields(self) -> Iterator[tuple[str, slice, tuple[int, ...]]]:
        start = self.start
        for name, shape in self.shapes.items():
            yield name, slice(start, start := start + math.prod(shape)), shape

    @property
    def length(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def reply(self, request: Request[Any], vector: NDArray[Any]) -> Any:
        fields = {}
        for name, where, shape in self.fields():
            values = vector[where] if self.unit == 1 else vector[where].astype(float) * self.unit
            fields[name] = values.reshape(shape) if shape else values.item()
        return request.reply(**fields)


@dataclass(frozen=True)
class Bundle:
    """The totals of a round that go back to the same sites. They share one tag."""

    sites: tuple[str, ...]
    contents: NDArray[np.uint8]
    positions: Ints
    """In the exact vector."""


def keys_and_sizes(contents: NDArray[np.uint8]) -> Iterator[tuple[bytes, int, int]]:
    """For each total of a bundle: its key, its length, and its number of tables if it is of a blinded check."""
    return _ENTRY.iter_unpack(contents.tobytes())


def reply_shapes(request: SumRequest[Any]) -> Shapes:
    return dict.fromkeys(request.reply.model_fields, ()) | request.shapes()


class RoundVectors:
    """All sites that any sum of the round names mask the whole round together, with zeros where they are not asked."""

    def __init__(self, batch: Round) -> None:
        self._batch = batch
        self.slots: dict[int, Slot] = {}
        self.lengths = dict.fromkeys(VECTORS, 0)
        self._asked: set[str] = set()
        for index, request in enumerate(batch.requests):
            if isinstance(request, SumRequest):
                self._add(index, "compact" if request.compact else "exact", reply_shapes(request), request)
            elif isinstance(request, CountCheck):
                tables, cells = request.tables()
                width = cells * len(request.small_counts(batch.min_count)) + len(batch.never_zero(request))
                self._add(index, "exact", {"cells": (tables, width)}, request)
        self.sites = set(batch.sites_behind(self._asked))

    @cached_property
    def bundles(self) -> list[Bundle]:
        """External sites get no totals of the training sites, nor those of theirs."""
        participants = self._batch.participants
        members: dict[tuple[str, ...], tuple[list[bytes], list[Ints]]] = {}

        @cache
        def recipients(names: tuple[str, ...], returned: str) -> tuple[str, ...]:
            asked = self._batch.sites_behind(names)
            roles = {own.trains for site, own in participants.items() if site in asked or returned == "to all"}
            only_asked = returned == "to those asked"
            return tuple(s for s, own in participants.items() if (s in asked if only_asked else own.trains in roles))

        for index, slot in self.slots.items():
            request = self._batch.requests[index]
            if not (request.returned and slot.length):
                continue
            entries, positions = members.setdefault(recipients(request.part.sites, request.returned), ([], []))
            tables = request.tables()[0] if isinstance(request, CountCheck) else 0
            entries += (_ENTRY.pack(key, length, tables) for key, length in request.pieces(slot.length))
            positions.append(np.arange(slot.start, slot.start + slot.length))
        return [
            Bundle(
                sites,
                np.frombuffer(b"".join(entries), np.uint8),
                np.concatenate(positions),
            )
            for sites, (entries, positions) in members.items()
        ]

    def _add(self, index: int, vector: str, shapes: Shapes, request: SumRequest[Any] | CountCheck) -> None:
        unit = request.unit if isinstance(request, SumRequest) else 1.0
        self.slots[index] = Slot(vector, self.lengths[vector], shapes, unit)
        self.lengths[vector] += sum(math.prod(shape) for shape in shapes.values())
        self._asked.update(request.part.sites)
