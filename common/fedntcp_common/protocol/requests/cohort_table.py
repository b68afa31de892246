"""Requests for the cohort table."""

import math
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from fedntcp_common.io.wire import Array, Message
from fedntcp_common.protocol.requests.base import CountCheck, Reply, Shapes, SummaryRequest, SumRequest
from fedntcp_common.protocol.requests.ranks import Column
from fedntcp_common.protocol.requests.risk_groups import Answer
from fedntcp_common.statistics.arrays import Bools
from fedntcp_common.statistics.quartiles import Quartiles
from fedntcp_common.variables.declarations import MAX_LEVELS, DoseConvention, SetAside

MAX_MERGES = 3
"""How often a table may be tried again with more levels merged."""


class Category(Message):
    """A variable with levels, or a term that is 0 or 1."""

    variable: str
    dose: DoseConvention
    levels: int = Field(ge=2, le=MAX_LEVELS)
    set_aside: SetAside = "nobody"
    merged: tuple[int, ...] = ()
    """The levels that share one cell of a table, at the place of the first."""

    @model_validator(mode="after")
    def _merges_some_levels(self) -> Self:
        known = sorted(set(self.merged).intersection(range(self.levels)))
        if list(self.merged) != known or len(known) in (1, self.levels):
            raise ValueError("merged must list two or more levels in order, and not all")
        return self

    @property
    def cell_of_level(self) -> list[int]:
        firsts = np.arange(self.levels)
        firsts[list(self.merged)] = min(self.merged, default=0)
        return list(map(int, np.unique(firsts, return_inverse=True)[1]))

    @property
    def cells(self) -> int:
        return self.levels - len(self.merged[1:])

    @property
    def column(self) -> Column:
        return Column(term=self.variable, dose=self.dose, set_aside=self.set_aside)


class SetsAreClose(CountCheck):
    """Is a set of patients a site, or any union of sites, but for a few? The empty union counts too.

    Each site counts its patients inside the set or those outside, whichever are fewer. The sum is the distance to the
    nearest union. A column's set is the patients whom it covers. A category has one for each level, and one for the
    patients without a value. For two categories, the sets are the patients in just one of a pair of their sets.
    """

    kind = "sets_are_close"

    of: tuple[Category | Column, ...] = Field(min_length=1, max_length=2)
    by_outcome: bool = True

    def tables(self) -> tuple[int, int]:
        return 2 * math.prod(own.cells + 1 for own in self.of if isinstance(own, Category)), 1 + self.by_outcome

    @staticmethod
    def close(answers: Bools) -> Bools:
        """There are two answers for each set: whether it is near a union, and whether it is one, which does no harm."""
        near, equal = answers.reshape(2, -1)
        return np.asarray(near & ~equal)

    @classmethod
    def any_close(cls, answers: Bools) -> bool:
        return bool(cls.close(answers).any())


class MissingAreClose(CountCheck):
    """Three answers for each of `others`, about the patients who have a value of it and those who have one of `column`.

    Do the two sets differ by a few patients? By a few of one outcome? Do a few lack only one value, or both?
    """

    kind = "missing_are_close"

    column: Column
    others: tuple[Column, ...]

    def tables(self) -> tuple[int, int]:
        return 3 * len(self.others), 3

    def small_counts(self, min_count: int) -> range:
        return range(1, min_count)


class LevelsAreReleasable(SummaryRequest[Answer]):
    kind = "levels_are_releasable"
    reply = Answer

    category: Category


class SiteLevels(Reply):
    """Patients per category: how many of the site's patients are in each category of a variable, such as sex."""

    counts: tuple[PositiveInt, ...]
    """The number of patients in each category. The site refuses if one of them is small."""


class CountLevelsAtSite(SummaryRequest[SiteLevels]):
    kind = "count_levels_at_site"
    reply = SiteLevels

    category: Category


class LevelsAreSmall(CountCheck):
    kind = "levels_are_small"

    category: Category
    by_outcome: bool

    def tables(self) -> tuple[int, int]:
        return 1, self.category.cells * (1 + self.by_outcome)


class WhichLevelsAreSmall(LevelsAreSmall):
    """One answer for each level, once the whole table has failed."""

    kind = "which_levels_are_small"

    def tables(self) -> tuple[int, int]:
        return self.category.cells, 1 + self.by_outcome


class LevelSums(Reply):
    """Patients per category: the site's share of a pooled table, sent only after a check that no pooled count is
    small."""

    counts: Array
    """The number of patients in each category. If it is split by outcome, those without the outcome come first."""


class CountLevels(SumRequest[LevelSums]):
    kind = "count_levels"
    reply = LevelSums

    category: Category
    by_outcome: bool

    def shapes(self) -> Shapes:
        return {"counts": (1 + self.by_outcome, self.category.cells)}


class SpreadIsReleasable(SummaryRequest[Answer]):
    kind = "spread_is_releasable"
    reply = Answer

    column: Column


class SpreadIsSparse(CountCheck):
    """Do a few patients alone differ from 0, from 1, or from their site's commonest value?"""

    kind = "spread_is_sparse"

    column: Column
    by_outcome: bool

    def tables(self) -> tuple[int, int]:
        return 1, 3 * (1 + self.by_outcome)

    def small_counts(self, min_count: int) -> range:
        return range(1, min_count)


class ValueSums(Reply):
    """Means and standard deviations: the site's share of a variable's pooled mean and standard deviation."""

    patients: float
    """The number of patients."""
    total: float
    """The sum of their values, rounded."""
    squares: float
    """The sum of their squared values, rounded."""


class SumValues(SumRequest[ValueSums]):
    kind = "sum_values"
    reply = ValueSums
    of_folds = False

    column: Column
    outcome: bool | None = None
    """Only the patients with the outcome, or only those without."""


class SiteSpread(Reply):
    """Means and standard deviations: the mean, SD and quartiles of one variable here, for both outcomes together."""

    patients: PositiveInt | None = None
    """The number of patients, if some have no value. The site refuses if only a few have none."""
    mean: float
    """The mean, rounded. The site refuses if only a few patients differ from the rest."""
    sd: NonNegativeFloat
    """The standard deviation, rounded."""
    quartiles: Quartiles | None = None
    """The median and the quartiles. Each is the rounded mean of the smallest releasable count of patients around it,
    and they leave only with six times that many patients."""


class DescribeAtSite(SummaryRequest[SiteSpread]):
    kind = "describe_at_site"
    reply = SiteSpread

    column: Column


class OutcomeSums(Reply):
    """Patient counts: the sums for testing whether the event rate differs between sites."""

    patients: float
    """The number of patients."""
    events: float
    """The number of patients with the outcome."""
    events_times_rate: float
    """That number times the site's event rate. It is rounded, unless the site has released both counts."""


class CountOutcomes(SumRequest[OutcomeSums]):
    kind = "count_outcomes"
    reply = OutcomeSums
    returned = "to its pool"
