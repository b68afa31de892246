"""A site's outcomes, one for each patient. Each family has its own classes for folds and for the privacy rules."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from fedntcp_common.outcomes.judged import Censoring, Judged
from fedntcp_common.statistics.arrays import Bools, Floats, Ints

CENSORED, EVENT, COMPETING = range(3)
IMPUTATION_COLUMNS = 3


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Yes or no. The other families have this too: an event by the horizon, or at least the study's `min_grade`."""

    event: Bools

    def only(self, rows: Ints | Bools) -> Self:
        return replace(self, **{name: own[rows] for name, own in self._arrays().items()})

    def details(self) -> dict[str, Floats]:
        """All that is recorded beyond `event`."""
        return {name: own.astype(float) for name, own in self._arrays().items() if name != "event"}

    def for_imputation(self) -> Floats:
        """The columns through which the outcome enters an imputation model."""
        return np.column_stack([self.event, np.zeros((len(self.event), IMPUTATION_COLUMNS - 1))])

    def classes(self, min_count: int) -> Ints:
        """Each has at least `min_count` patients, where the events and the others do, and never holds both."""
        return self.event.astype(np.int64)

    def coarsened(self, min_count: int) -> Self:
        """As fits may see them."""
        return self

    @property
    def is_coarse(self) -> bool:
        return False

    def judged(self, grade: int | None = None) -> Judged:
        """What a predicted risk is compared with. `grade` is for an ordinal outcome, in place of `min_grade`."""
        return Judged(self.event)

    def can_be_judged(self, min_count: int, grade: int | None = None) -> bool:
        """Given enough events and non-events."""
        return grade is None

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: own for name, own in values.items() if isinstance(own, np.ndarray)}


@dataclass(frozen=True, eq=False)
class Times(Outcomes):
    time: Floats
    status: Ints
    horizon: float

    @classmethod
    def of(cls, time: Floats, status: Ints, horizon: float) -> Self:
        return cls((status == EVENT) & (time <= horizon), time, status, horizon)

    def for_imputation(self) -> Floats:
        """The two events, and Nelson-Aalen's cumulative hazard at the patient's time, as White and Royston advise."""
        _, place, leaving = np.unique(self.time, return_inverse=True, return_counts=True)
        hazards = np.bincount(place, self.status == EVENT) / np.cumsum(leaving[::-1])[::-1]
        return np.column_stack([self.status == EVENT, self.status == COMPETING, np.cumsum(hazards)[place]])

    def classes(self, min_count: int) -> Ints:
        """Censored, event, competing event, and event after the horizon."""
        classes = np.where((self.status == EVENT) & ~self.event, 3, self.status)
        counts = np.bincount(classes[~self.event], minlength=4)
        return np.where(self.event | (counts[classes] >= min_count), classes, counts.argmax())

    def judged(self, grade: int | None = None) -> Judged:
        return Judged(self.event, Censoring(self.time, self._lost()))

    def can_be_judged(self, min_count: int, grade: int | None = None) -> bool:
        """The patients who were followed to the horizon stand in for those who were not."""
        lost = self._lost()
        return grade is None and (
            not lost.any() or (~lost & ~self.event & (self.time >= self.horizon)).sum() >= min_count
        )

    def _lost(self) -> Bools:
        """Censoring on the horizon counts, as in riskRegression, unless follow-up was cut off there."""
        lost: Bools = (self.status == CENSORED) & (self.time <= self.horizon)
        on_horizon = lost & (self.time == self.horizon)
        return lost & ~on_horizon if on_horizon.sum() >= (self.time > self.horizon).sum() else lost


@dataclass(frozen=True, eq=False)
class Grades(Outcomes):
    lowest: Ints
    highest: Ints
    """They differ only after `coarsened`."""

    def for_imputation(self) -> Floats:
        return np.column_stack([self.event, self.lowest, np.zeros(len(self.event))])

    def classes(self, min_count: int) -> Ints:
        return self.coarsened(min_count).lowest

    def coarsened(self, min_count: int) -> Self:
        """A grade that few patients have is joined to a neighbour: they all count as having one grade or the other."""
        lowest, highest = self.lowest.copy(), self.highest.copy()
        for side in (self.event, ~self.event):
            grades, counts = np.unique_counts(self.lowest[side])
            common = grades[counts >= min_count]
            joined = np.searchsorted(common[1:], self.lowest, side="right")
            for number in np.unique(joined[side]):
                members = side & (joined == number)
                lowest[members], highest[members] = self.lowest[members].min(), self.highest[members].max()
        return replace(self, lowest=lowest, highest=highest)

    @property
    def is_coarse(self) -> bool:
        return bool((self.lowest < self.highest).any())

    def judged(self, grade: int | None = None) -> Judged:
        return Judged(self.event if grade is None else self.lowest >= grade)

    def can_be_judged(self, min_count: int, grade: int | None = None) -> bool:
        """The counts at two such grades are equal or differ by `min_count`."""
        if grade is None:
            return True
        own = self.coarsened(min_count)
        above, below = (own.lowest >= grade).sum(), (own.highest < grade).sum()
        return bool(above + below == len(self.event) and min(above, below) >= min_count)
