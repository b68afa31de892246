"""The site's part of the cohort table."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.participation import Participation, require_pooling
from fedntcp_common.arrays import Ints
from fedntcp_common.protocol.describing import (
    Category,
    CountLevels,
    CountLevelsAtSite,
    CountOutcomes,
    DescribeAtSite,
    LevelsAreReleasable,
    LevelsAreSmall,
    LevelSums,
    NonZerosAreFew,
    OutcomeSums,
    SiteLevels,
    SiteSpread,
)
from fedntcp_common.protocol.grouping import Answer
from fedntcp_common.protocol.request import Counts
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError


@answer.register
def _count_outcomes(request: CountOutcomes, site: Participation) -> OutcomeSums:
    patients, events = len(site.outcome), int(site.outcome.sum())
    return OutcomeSums(patients=patients, events=events, events_times_rate=events**2 / patients)


@answer.register
def _levels_are_releasable(request: LevelsAreReleasable, site: Participation) -> Answer:
    return Answer(releasable=bool(_table(request.category, False, site).min() >= site.min_count))


@answer.register
def _count_levels_at_site(request: CountLevelsAtSite, site: Participation) -> SiteLevels:
    counts = _table(request.category, False, site)[0]
    if counts.min() < site.min_count:
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    return SiteLevels(counts=tuple(counts.tolist()))


@answer.register
def _levels_are_small(request: LevelsAreSmall, site: Participation) -> Counts:
    return Counts(cells=_table(request.category, request.by_outcome, site).reshape(1, -1))


@answer.register
def _count_levels(request: CountLevels, site: Participation) -> LevelSums:
    counts = _table(request.category, request.by_outcome, site)
    if request.by_outcome or counts.min() < site.min_count:
        require_pooling(request.part)
    return LevelSums(counts=counts)


@answer.register
def _non_zeros_are_few(request: NonZerosAreFew, site: Participation) -> Counts:
    non_zero = site.columns.column(request.term, request.dose) != 0
    return Counts(cells=np.bincount(site.outcome[non_zero], minlength=2)[None])


@answer.register
def _describe_at_site(request: DescribeAtSite, site: Participation) -> SiteSpread:
    values = site.columns.column(request.term, request.dose)
    _, counts = np.unique(values, return_counts=True)
    # With up to three distinct values, the mean and the deviation give the whole table of counts.
    smallest = counts.min() if 1 < len(counts) <= 3 else len(values) - counts.max()
    return SiteSpread(mean=values.mean(), sd=values.std(ddof=1)) if smallest >= site.min_count else SiteSpread()


def _table(category: Category, by_outcome: bool, site: Participation) -> Ints:
    """Shape (outcomes or 1, levels)."""
    cell = site.levels(category.variable, category.dose) + category.levels * (site.outcome & by_outcome)
    return np.bincount(cell, minlength=category.levels * (1 + by_outcome)).reshape(-1, category.levels)
