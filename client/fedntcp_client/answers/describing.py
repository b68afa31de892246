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
    IndicatorsAreClose,
    LevelsAreReleasable,
    LevelsAreSmall,
    LevelSums,
    OutcomeSums,
    SiteLevels,
    SiteSpread,
    SubgroupsAreClose,
    TermsAreSparse,
)
from fedntcp_common.protocol.grouping import Answer
from fedntcp_common.protocol.request import Counts
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.terms import parse_term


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
def _terms_are_sparse(request: TermsAreSparse, site: Participation) -> Counts:
    values = site.columns.matrix(request.inputs).reshape(
        request.inputs.glands, len(site.outcome), len(request.inputs.terms)
    )
    groups = np.array([~site.outcome, site.outcome] if request.by_outcome else [np.ones_like(site.outcome)], np.int64)
    return Counts(cells=np.vstack([groups @ (values != usual).any(axis=0) for usual in (0, 1)]).T)


@answer.register
def _indicators_are_close(request: IndicatorsAreClose, site: Participation) -> Counts:
    values = site.columns.matrix(request.inputs.sides()[0])
    differing = values.T @ (1 - values) + (1 - values).T @ values
    names = np.array([parse_term(term).name for term in request.inputs.terms])
    first_level = (values @ (names[:, None] == names) == 0).sum(axis=0)
    cells = np.triu(differing, 1) + np.tril(len(values) - differing, -1) + np.diag(first_level)
    return Counts(cells=cells.astype(np.int64).reshape(1, -1))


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
