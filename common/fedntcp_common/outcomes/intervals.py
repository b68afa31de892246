"""The fixed steps of time up to the horizon, and their merging into intervals that each have enough events."""

import math
from collections.abc import Sequence
from itertools import combinations, pairwise

from fedntcp_common.statistics.arrays import Bools

Range = tuple[float, float]
"""In steps. It holds its end, and not its start."""


def steps_to(horizon: float) -> int:
    """Four to six, such that they are round times: whole or half years, if the horizon is in days or months.

    >>> [steps_to(horizon) for horizon in (2, 3, 5, 60, 1095)]
    [4, 6, 5, 5, 6]
    """
    years = (
        round(horizon / year)
        for year in (365.25, 12)
        if math.isclose(horizon, round(horizon / year) * year, rel_tol=0.005)
    )
    length = next(years, horizon)
    return next((steps for steps in (6, 5, 4) if 2 * length % steps == 0), 4)


def time_at(step: float, horizon: float) -> float:
    return horizon if step == steps_to(horizon) else horizon * step / steps_to(horizon)


def ranges_of(steps: int, finely: bool) -> list[Range]:
    """Every run of whole steps; and `finely`, the halves and quarters of each."""
    pieces = (pairwise(at / parts for at in range(parts * steps + 1)) for parts in ((2, 4) if finely else ()))
    return [*combinations(range(steps + 1), 2), *(piece for own in pieces for piece in own)]


def full_ranges(steps: int, finely: bool, few: Bools) -> set[Range]:
    """From the answers to a blinded check."""
    return {own for own, is_few in zip(ranges_of(steps, finely), few, strict=True) if not is_few}


def all_full(ends: Sequence[float], full: set[Range]) -> bool:
    return full.issuperset(pairwise((0, *ends)))


def merged_steps(allowed: Sequence[int], full: set[Range]) -> tuple[int, ...]:
    """The most of the allowed ends that leave each interval full. Empty if the whole time has too few events."""
    ends: list[int] = []
    for end in allowed:
        if (ends[-1] if ends else 0, end) in full and (end == allowed[-1] or (end, allowed[-1]) in full):
            ends.append(end)
    return tuple(ends)


def baseline_ends(steps: int, full: set[Range]) -> tuple[float, ...]:
    """The merged steps, with a single step split in four or in two where the events allow."""
    ends: list[float] = []
    for start, end in pairwise((0, *merged_steps(range(1, steps + 1), full))):
        splits = ([start + (at + 1) / parts for at in range(parts)] for parts in (4, 2) if end == start + 1)
        ends += next((own for own in splits if full.issuperset(pairwise((start, *own)))), [end])
    return tuple(ends)
