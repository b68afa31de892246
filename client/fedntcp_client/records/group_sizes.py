"""Measures the smallest group of patients behind an answer, while the site works the answer out.

Two things are seen: each selection of patients, and each count of patients in the reply. So a new kind of request is
covered if it selects through `Participation` and gives its counts the usual names. Code that forms groups in any other
way calls `note_sizes`.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import BaseModel

from fedntcp_common.statistics.arrays import Bools

COUNTS = frozenset({"patients", "counts", "sizes", "n"})
"""The fields of a reply that count patients. `events` does so where it stands beside `patients`."""


@dataclass
class Selections:
    outcomes: list[Bools] = field(default_factory=list)
    """Those of the patients in each selection."""
    sizes: list[float] = field(default_factory=list)

    def smallest(self, reply: BaseModel, everyone: Bools | None) -> int | None:
        """`everyone` has the outcomes of all the site's patients, or is None for a reply that only its counts describe.

        None for a reply that rests on no patient.
        """
        sizes = list(_counts(reply))
        if everyone is not None and any(_is_given(value) for _, value in reply):
            by_outcome = any("event" in name and _is_given(value) for name, value in reply)
            sizes += self.sizes
            for outcomes in self.outcomes or [everyone]:
                events = int(np.count_nonzero(outcomes)) if by_outcome else 0
                sizes += events, len(outcomes) - events
        return min((int(size) for size in sizes if size >= 1), default=None)


_current: ContextVar[Selections | None] = ContextVar("selections", default=None)


@contextmanager
def watching_selections() -> Iterator[Selections]:
    token = _current.set(selections := Selections())
    try:
        yield selections
    finally:
        _current.reset(token)


def note_selection(outcomes: Bools) -> None:
    """Of some patients whom the present answer is worked out from."""
    if selections := _current.get():
        selections.outcomes.append(outcomes)


def note_sizes(sizes: Iterable[float]) -> None:
    """Of groups that each have a number of their own in the present answer."""
    if selections := _current.get():
        selections.sizes.extend(sizes)


def _is_given(value: Any) -> bool:
    return bool(value.any() if isinstance(value, np.ndarray) else value)


def _counts(value: Any) -> Iterator[float]:
    """A weighted sum of patients is no count, so only whole numbers are taken."""
    if isinstance(value, BaseModel):
        fields = vars(value)
        found = [fields[name] for name in COUNTS.intersection(fields)]
        patients, events = fields.get("patients"), fields.get("events")
        if patients is not None and events is not None:
            found.append(events)
            found += [np.subtract(patients, events)] if np.shape(patients) == np.shape(events) else []
        for own in (np.ravel(own) for own in found if own is not None):
            if (own := own[own > 0]).size and not (own % 1).any():
                yield own.min()
        value = fields
    for inner in value.values() if isinstance(value, dict) else value:
        if isinstance(inner, BaseModel | dict | tuple):
            yield from _counts(inner)
