"""Risks and their differences as the terminal and the page show them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedntcp_client.prediction.comparison import Row


def risk_in_words(risk: float, lower: float = math.nan, upper: float = math.nan, *, interval: str = "") -> str:
    """
    >>> risk_in_words(0.2382), risk_in_words(0.0001, 0.00001, 0.01)
    ('23.8%', '<0.1% (<0.1% to 1.0%)')
    """
    shown = ["<0.1%" if own < 0.0005 else ">99.9%" if own >= 0.9995 else f"{own:.1%}" for own in (risk, lower, upper)]
    return shown[0] if math.isnan(lower) else f"{shown[0]} ({interval}{shown[1]} to {shown[2]})"


def difference_in_words(change: float, lower: float = math.nan, upper: float = math.nan, *, interval: str = "") -> str:
    """In percentage points."""
    shown = [f"{100 * own:+z.1f}" for own in (change, lower, upper)]
    return shown[0] if math.isnan(lower) else f"{shown[0]} ({interval}{shown[1]} to {shown[2]})"


@dataclass(frozen=True)
class Summary:
    """One model and alternative, in the patients who have a difference."""

    title: str
    plan: str
    rows: list["Row"]

    @property
    def patients(self) -> int:
        return len(self.rows)

    @property
    def risk(self) -> float:
        return fmean(row.risk for row in self.rows)

    @property
    def mean(self) -> float:
        return fmean(row.difference for row in self.rows)

    @property
    def first_risk(self) -> float:
        return self.risk - self.mean


def summaries(rows: Iterable["Row"]) -> list[Summary]:
    found: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        found.setdefault((row.title, row.plan), []).extend([] if math.isnan(row.difference) else [row])
    return [Summary(*key, own) for key, own in found.items() if own]
