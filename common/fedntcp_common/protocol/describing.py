"""Requests for the cohort table."""

from pydantic import Field, NonNegativeFloat, PositiveInt

from fedntcp_common.protocol.grouping import Answer
from fedntcp_common.protocol.ranking import Column
from fedntcp_common.protocol.request import CountCheck, Reply, Shapes, SummaryRequest, SumRequest
from fedntcp_common.protocol.wire import Array, Message
from fedntcp_common.variables import MAX_LEVELS, DoseConvention, SetAside


class Category(Message):
    """A variable with levels, or a term that is 0 or 1."""

    variable: str
    dose: DoseConvention
    levels: int = Field(ge=2, le=MAX_LEVELS)
    set_aside: SetAside = "nobody"

    @property
    def column(self) -> Column:
        return Column(term=self.variable, dose=self.dose, set_aside=self.set_aside)


class MissingAreFew(CountCheck):
    """Do too few patients lack a value, or have one? Only sites with patients of both kinds are asked."""

    kind = "missing_are_few"

    column: Column
    by_outcome: bool

    def tables(self) -> tuple[int, int]:
        return 1, 1 + self.by_outcome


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
    """Do a level of one variable and a level of another differ by too few events or non-events?

    The patients without a value of one variable are compared with each level of the other too.
    """

    kind = "subgroups_are_close"

    first: Category
    second: Category

    def tables(self) -> tuple[int, int]:
        return 1, 2 * ((self.first.levels + 1) * (self.second.levels + 1) - 1)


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
    """The sums behind a variable's pooled mean and standard deviation, asked for after blinded checks."""

    patients: float
    """The number of patients that they cover."""
    total: float
    """The sum of their values."""
    squares: float
    """The sum of the squares."""


class SumValues(SumRequest[ValueSums]):
    kind = "sum_values"
    reply = ValueSums
    of_folds = False

    column: Column
    outcome: bool | None = None
    """Only the patients with the outcome, or only those without."""


class SiteSpread(Reply):
    """A predictor's mean and standard deviation at this site, regardless of outcome."""

    patients: PositiveInt | None = None
    """The number of patients that they cover, unless it is all. The site refuses if that leaves out only a few."""
    mean: float
    """The mean. The site refuses if only a few patients differ from the rest."""
    sd: NonNegativeFloat
    """The standard deviation."""


class DescribeAtSite(SummaryRequest[SiteSpread]):
    kind = "describe_at_site"
    reply = SiteSpread

    column: Column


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
