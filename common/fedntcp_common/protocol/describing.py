"""Requests for the cohort table."""

from pydantic import Field, NonNegativeFloat, PositiveInt

from fedntcp_common.protocol.grouping import Answer
from fedntcp_common.protocol.request import CountCheck, Reply, Shapes, SummaryRequest, SumRequest
from fedntcp_common.protocol.wire import Array, Message
from fedntcp_common.variables import DoseConvention


class Category(Message):
    """A variable with levels, or a term that is 0 or 1."""

    variable: str
    dose: DoseConvention
    levels: int = Field(ge=2, le=1000)


class LevelsAreReleasable(SummaryRequest[Answer]):
    kind = "levels_are_releasable"
    reply = Answer

    category: Category


class SiteLevels(Reply):
    """How many of the site's patients have each level of a variable, regardless of outcome."""

    counts: tuple[PositiveInt, ...]
    """The counts. The site refuses if one is small."""


class CountLevelsAtSite(SummaryRequest[SiteLevels]):
    kind = "count_levels_at_site"
    reply = SiteLevels

    category: Category


class LevelsAreSmall(CountCheck):
    kind = "levels_are_small"

    category: Category
    by_outcome: bool

    def tables(self) -> tuple[int, int]:
        return 1, self.category.levels * (1 + self.by_outcome)


class LevelSums(Reply):
    """A pooled table of a variable's levels, asked for once a blinded check has shown that no cell is small."""

    counts: Array
    """The site's share of each cell."""


class CountLevels(SumRequest[LevelSums]):
    kind = "count_levels"
    reply = LevelSums

    category: Category
    by_outcome: bool

    def shapes(self) -> Shapes:
        return {"counts": (1 + self.by_outcome, self.category.levels)}


class SubgroupsAreClose(CountCheck):
    """Do a level of one variable and a level of another differ by too few events or non-events?"""

    kind = "subgroups_are_close"

    first: Category
    second: Category

    def tables(self) -> tuple[int, int]:
        return 1, 2 * self.first.levels * self.second.levels


class SpreadIsReleasable(SummaryRequest[Answer]):
    kind = "spread_is_releasable"
    reply = Answer

    term: str
    dose: DoseConvention


class SiteSpread(Reply):
    """A predictor's mean and standard deviation at this site, regardless of outcome."""

    mean: float
    """The mean. The site refuses if only a few patients differ from the rest."""
    sd: NonNegativeFloat
    """The standard deviation."""


class DescribeAtSite(SummaryRequest[SiteSpread]):
    kind = "describe_at_site"
    reply = SiteSpread

    term: str
    dose: DoseConvention


class OutcomeSums(Reply):
    """The sums behind the test of whether site alone predicts the outcome."""

    patients: float
    """The number of patients."""
    events: float
    """How many had the outcome."""
    events_times_rate: float
    """That number times the site's event rate."""


class CountOutcomes(SumRequest[OutcomeSums]):
    kind = "count_outcomes"
    reply = OutcomeSums
