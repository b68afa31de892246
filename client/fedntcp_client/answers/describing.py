"""The site's part of the cohort table."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.participation import Participation, require_pooling
from fedntcp_common.arrays import Floats, Ints
from fedntcp_common.protocol.describing import (
    Category,
    CountLevels,
    CountLevelsAtSite,
    CountOutcomes,
    DescribeAtSite,
    LevelsAreReleasable,
    LevelsAreSmall,
    LevelSums,
    OutcomeSums,
    SiteLevels,
    SiteSpread,
    SpreadIsReleasable,
    SubgroupsAreClose,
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
def _subgroups_are_close(request: SubgroupsAreClose, site: Participation) -> Counts:
    first, second = (
        site.levels(own.variable, own.dose) == np.arange(own.levels)[:, None] for own in (request.first, request.second)
    )
    differing = first[:, None] ^ second
    return Counts(
        cells=np.array([differing[..., own].sum(axis=2) for own in (~site.outcome, site.outcome)]).reshape(1, -1)
    )


@answer.register
def _spread_is_releasable(request: SpreadIsReleasable, site: Participation) -> Answer:
    return Answer(releasable=_enough_differ(site.columns.column(request.term, request.dose), site.min_count))


@answer.register
def _describe_at_site(request: DescribeAtSite, site: Participation) -> SiteSpread:
    values = site.columns.column(request.term, request.dose)
    if not _enough_differ(values, site.min_count):
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    return SiteSpread(mean=values.mean(), sd=values.std(ddof=1))


def _enough_differ(values: Floats, min_count: int) -> bool:
    _, counts = np.unique(values, return_counts=True)
    # With up to three distinct values, the mean and the deviation give the whole table of counts.
    return bool((counts.min() if 1 < len(counts) <= 3 else len(values) - counts.max()) >= min_count)


def _table(category: Category, by_outcome: bool, site: Participation) -> Ints:
    """Shape (outcomes or 1, levels)."""
    cell = site.levels(category.variable, category.dose) + category.levels * (site.outcome & by_outcome)
    return np.bincount(cell, minlength=category.levels * (1 + by_outcome)).reshape(-1, category.levels)
