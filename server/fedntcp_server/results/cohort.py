"""The patients and the sites."""

from typing import Literal

from pydantic import Field

from fedntcp_common.protocol.requests.joining import SiteStatus
from fedntcp_common.statistics.quartiles import Quartiles
from fedntcp_common.variables.declarations import DoseConvention, SetAside
from fedntcp_server.results.record import Record, Role


class Summary(Record):
    """A variable in some patients: counts by level, or mean and standard deviation, or a reason for neither."""

    n: int | None = None
    counts: list[int | None] | None = None
    """Two or more can be null, where one of them is small. Together they hold the rest of `n`."""
    mean: float | None = None
    sd: float | None = None
    quartiles: Quartiles | None = None
    """Each is the rounded mean of the `min_count` values around it. There are none by outcome."""
    reason: str | None = None


class CohortRow(Record):
    variable: str
    dose: DoseConvention | None
    unit: str | None
    levels: list[str]
    """Empty for a continuous variable, which is tested by Mann-Whitney and not by chi-squared."""
    merged_levels: list[str] = Field(default_factory=list)
    """The study's levels that stand as one in `levels`, because some of them have few patients."""
    complete: bool = True
    """False if some patients have no value. Each summary's `n` then says how many it covers."""
    set_aside: SetAside = "nobody"
    """Unless "nobody", sites with few missing values left out further patients, chosen at random, to hide those."""
    overall: Summary
    non_events: Summary
    events: Summary
    pools: dict[Role, Summary]
    sites: dict[str, Summary]
    p_value: float | None = None
    cohens_d: float | None = None
    """Events less non-events; of the second level's share for a variable with two."""
    spearman: float | None = None
    """With the outcome."""
    shift: dict[str, float | None] = Field(default_factory=dict)
    """Each site's standardised difference from the other training sites (from all others, if none trains)."""
    external_shift: float | None = None
    """The same for all external sites together."""
    reasons: dict[str, str] = Field(default_factory=dict)


class Correlations(Record):
    """Pooled Spearman correlations of the continuous variables."""

    variables: list[str]
    spearman: list[list[float | None]]
    """Each over the patients whom both variables' rows cover."""
    withheld: list[tuple[int, int]] = Field(default_factory=list)
    """The pairs, by position, that are null because few patients lack one of the values."""


class CohortTable(Record):
    rows: list[CohortRow]
    correlations: Correlations | None = None
    reasons: dict[str, str] = Field(default_factory=dict)


class SiteResult(Record):
    role: Role
    status: SiteStatus | Literal["left out"]
    reason: str | None = None
    members: list[str] = Field(default_factory=list)
    """Of a group of sites, which stands as one site everywhere in the results."""
    n: int | None = None
    events: int | None = None
    ineligible: int | None = None
    """The patients who do not meet the study's `include`, and are not among `excluded`. Null for a small count."""
    excluded: int | None = None
    exclusions: dict[str, int | None] = Field(default_factory=dict)
    """The counts are null where one of them is below `min_count`."""
    missing: dict[str, int | None] = Field(default_factory=dict)
    """For each variable, the patients without a usable value. Null where that is, or would give, a small count.

    They are among `excluded` where a model needs the variable and the study does not impute, and otherwise among `n`.
    """
    summed_fractions: int | None = None
    """At a site with status "full", null for a count from 1 to below `min_count`."""
    not_checked_by_phantom: list[str] = Field(default_factory=list)
    borrows: list[str] = Field(default_factory=list)
    """The variables that were imputed from the other sites' sums, since this one has few values of them or none."""
    joins_grades: bool = False
    """For fits, the site joined a grade that few of its patients have with its neighbour."""
    software: str | None = None
    """The release with which the site joined the run."""
    synthetic: bool = False
    min_count: int | None = None
    automatic_contours: dict[str, int | None] | None = None
    """For each organ, the patients whose contour is automatic. Null for a count from 1 to below `min_count`."""


class Pool(Record):
    sites: list[str]
    n: int | None
    events: int | None
    site_effect_cramers_v: float | None = None
    site_effect_p_value: float | None = None
    """Of the chi-squared test of outcome by site."""
