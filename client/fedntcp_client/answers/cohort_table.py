"""The site's part of the cohort table."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.records.group_sizes import note_sizes
from fedntcp_client.study.participation import Participation
from fedntcp_common.protocol.requests.base import Counts
from fedntcp_common.protocol.requests.cohort_table import (
    Category,
    CountLevels,
    CountLevelsAtSite,
    CountOutcomes,
    DescribeAtSite,
    LevelsAreReleasable,
    LevelsAreSmall,
    LevelSums,
    MissingAreClose,
    OutcomeSums,
    SetsAreClose,
    SiteLevels,
    SiteSpread,
    SpreadIsReleasable,
    SpreadIsSparse,
    SumValues,
    ValueSums,
)
from fedntcp_common.protocol.requests.ranks import Column
from fedntcp_common.protocol.requests.risk_groups import Answer
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.statistics.quartiles import smoothed_quartiles
from fedntcp_common.statistics.rounding import rounded, rounded_description, rounded_mean_and_sd

_NEVER_SMALL = 10_000
"""Above any `min_count`."""


@answer.register
def _count_outcomes(request: CountOutcomes, site: Participation) -> OutcomeSums:
    patients, events = len(site.outcome), int(site.outcome.sum())
    rate = 0 if site.group else events / patients  # the coordinator knows the group's
    # The test divides by about this variance. From counts that the site has released, the value follows anyway.
    error = 0 if site.status == "full" else rate * (1 - rate)
    return OutcomeSums(patients=patients, events=events, events_times_rate=float(rounded(events * rate, error)))


@answer.register
def _sets_are_close(request: SetsAreClose, site: Participation) -> Counts:
    sets = np.zeros((1, len(site.outcome)), np.bool_)
    for own in request.of:
        if isinstance(own, Category):
            sets = (sets[:, None] ^ (_cells(own, site) == np.arange(-1, own.cells)[:, None])).reshape(
                -1, len(site.outcome)
            )
        else:
            sets = sets ^ site.covered(own)
    groups = _groups(request.by_outcome, site)
    near = [[_smaller_side(inside[group]) for group in groups] for inside in sets]
    whole = site.group.token if site.group else 0  # a member is no whole site, but all members together are
    equal = [[_NEVER_SMALL if _smaller_side(inside) else whole * inside.any()] * len(groups) for inside in sets]
    return Counts(cells=np.array(near + equal))


@answer.register
def _missing_are_close(request: MissingAreClose, site: Participation) -> Counts:
    own, tables = site.covered(request.column), []
    for other in map(site.covered, request.others):
        differing = own ^ other
        tables += [
            [_smaller_side(differing), 0, 0],
            [_smaller_side(differing[site.outcome]), _smaller_side(differing[~site.outcome]), 0],
            [_smaller_side(own & ~other), _smaller_side(other & ~own), _smaller_side(~own & ~other)],
        ]
    return Counts(cells=np.array(tables, np.int64).reshape(-1, 3))


@answer.register
def _levels_are_releasable(request: LevelsAreReleasable, site: Participation) -> Answer:
    return Answer(releasable=_table_can_leave(request.category, site))


@answer.register
def _count_levels_at_site(request: CountLevelsAtSite, site: Participation) -> SiteLevels:
    if not _table_can_leave(request.category, site):
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    counts = _table(request.category, False, site)[0]
    return SiteLevels(counts=tuple(counts.tolist()))


@answer.register
def _levels_are_small(request: LevelsAreSmall, site: Participation) -> Counts:
    return Counts(cells=_table(request.category, request.by_outcome, site).T.reshape(request.tables()))


@answer.register
def _count_levels(request: CountLevels, site: Participation) -> LevelSums:
    counts = _table(request.category, request.by_outcome, site)
    if request.by_outcome or not _table_can_leave(request.category, site):
        site.require_pooling(request.part)
    return LevelSums(counts=counts)


@answer.register
def _spread_is_releasable(request: SpreadIsReleasable, site: Participation) -> Answer:
    return Answer(releasable=_spread_can_leave(request.column, site))


@answer.register
def _describe_at_site(request: DescribeAtSite, site: Participation) -> SiteSpread:
    if not _spread_can_leave(request.column, site):
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    values = _values(request.column, site)
    patients = len(values) if len(values) < len(site.outcome) else None
    mean, sd = rounded_mean_and_sd(values)
    quartiles = smoothed_quartiles(np.sort(values), np.ones(len(values)), site.min_count)
    note_sizes([site.min_count] if quartiles else [])
    return SiteSpread(patients=patients, mean=mean, sd=sd, quartiles=quartiles)


@answer.register
def _spread_is_sparse(request: SpreadIsSparse, site: Participation) -> Counts:
    distinct, counts = np.unique(_values(request.column, site), return_counts=True)
    commonest = distinct[counts.argmax()] if counts.size else 0
    usual_values = (0, 1, commonest)
    groups = [_values(request.column, site, group) for group in _groups(request.by_outcome, site)]
    return Counts(cells=np.array([[(values != usual).sum() for usual in usual_values for values in groups]]))


@answer.register
def _sum_values(request: SumValues, site: Participation) -> ValueSums:
    site.require_pooling(request.part)
    values = _values(request.column, site, request.outcome is None or site.outcome == request.outcome)
    like = values if len(values) >= site.min_count else _values(request.column, site)
    total, deviations = map(float, rounded_description(values, like))
    return ValueSums(patients=len(values), total=total, squares=deviations + total**2 / max(len(values), 1))


def _groups(by_outcome: bool, site: Participation) -> tuple[Bools, ...]:
    return (~site.outcome, site.outcome) if by_outcome else (np.ones_like(site.outcome),)


def _smaller_side(chosen: Bools) -> int:
    """The site's totals are known, so a sum over all but one of its patients shows as much as a sum over one."""
    return int(min(chosen.sum(), (~chosen).sum()))


def _values(column: Column, site: Participation, among: Bools | bool = True) -> Floats:
    return site.columns.column(column.term, column.dose)[site.covered(column) & among]


def _covers_enough(column: Column, site: Participation) -> bool:
    inside = site.covered(column)
    return bool(inside.all()) or _smaller_side(inside) >= site.min_count


def _spread_can_leave(column: Column, site: Participation) -> bool:
    if not _covers_enough(column, site):
        return False
    _, counts = np.unique(_values(column, site), return_counts=True)
    # With up to three distinct values, the mean and the deviation give the whole table of counts.
    return bool((counts.min() if 1 < len(counts) <= 3 else counts.sum() - counts.max()) >= site.min_count)


def _table_can_leave(category: Category, site: Participation) -> bool:
    return _covers_enough(category.column, site) and bool(_table(category, False, site).min() >= site.min_count)


def _cells(category: Category, site: Participation) -> Ints:
    """Each patient's cell; -1 if not covered."""
    return np.array([*category.cell_of_level, -1])[site.levels(category.column)]


def _table(category: Category, by_outcome: bool, site: Participation) -> Ints:
    """Shape (outcomes or 1, cells)."""
    cells = _cells(category, site)
    places = (cells + category.cells * (site.outcome & by_outcome))[cells >= 0]
    return np.bincount(places, minlength=category.cells * (1 + by_outcome)).reshape(-1, category.cells)
