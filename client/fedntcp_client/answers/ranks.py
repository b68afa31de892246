"""The site's share of pooled rank statistics."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.stored_scores import blurred, scored, verified
from fedntcp_client.study.participation import Participation
from fedntcp_common.protocol.requests.ranks import (
    BinCounts,
    Column,
    CountBins,
    DescribeRanks,
    Histogram,
    RankMoments,
    RankMomentSums,
    RankTable,
)
from fedntcp_common.protocol.requests.scoring import Scores
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.statistics.ranks import HISTOGRAM_BINS, bin_of, percentiles, share_below
from fedntcp_common.statistics.rounding import rounded_correlations, rounded_description
from fedntcp_common.study.privacy import PATIENTS_PER_COLUMN


@answer.register
def _histogram(request: Histogram, site: Participation) -> BinCounts:
    site.require_pooling(request.part)
    if request.part.folds:  # a shard's histogram would be one of a single outcome
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    if isinstance(of := request.of, Scores):
        values = blurred(scored(of, request.part, site)[0], of, request.part, site)
    else:
        values = site.column(of)[site.covered(of)]
    return BinCounts(counts=np.bincount(bin_of(values, request.edges()), minlength=HISTOGRAM_BINS))


@answer.register
def _count_bins(request: CountBins, site: Participation) -> BinCounts:
    site.require_pooling(request.part)
    values = site.column(request.of)[site.covered(request.of)]
    return BinCounts(counts=np.bincount(bin_of(values, request.edges), minlength=len(request.edges) + 1))


@answer.register
def _rank_moments(request: RankMoments, site: Participation) -> RankMomentSums:
    if request.patients < PATIENTS_PER_COLUMN * len(request.rows):
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    index = site.index(request.part)
    ranks = np.column_stack([_ranks(ranked, index, site) for ranked in request.ranks])
    complete = ~np.isnan(ranks).any(axis=1)
    ranks, outcome = ranks[complete], site.outcome[index][complete] & request.by_outcome
    if isinstance(request, DescribeRanks):
        return _rounded_sums(ranks, outcome, list(request.rows))
    return RankMomentSums(
        patients=len(outcome),
        events=outcome.sum(),
        sums=ranks.sum(axis=0),
        squares=np.square(ranks).sum(axis=0),
        event_sums=ranks[outcome].sum(axis=0),
        products=ranks[:, list(request.rows)].T @ ranks,
    )


def _rounded_sums(ranks: Floats, outcome: Bools, rows: list[int]) -> RankMomentSums:
    """The products are rebuilt from rounded correlations. Rounded by themselves, they would upset a strong one."""
    patients, events = max(len(outcome), 1), outcome.sum()
    sums, deviations = rounded_description(ranks)
    correlations = rounded_correlations(np.column_stack([outcome, ranks[:, rows]]), ranks)
    products = correlations * np.sqrt(np.outer(np.r_[events * (1 - events / patients), deviations[rows]], deviations))
    products += np.outer(np.r_[events, sums[rows]], sums) / patients
    return RankMomentSums(
        patients=len(outcome),
        events=events,
        sums=sums,
        squares=deviations + sums**2 / patients,
        event_sums=products[0],
        products=products[1:],
    )


def _ranks(ranked: RankTable | Column, index: Ints, site: Participation) -> Floats:
    """NaN for a patient whom the term does not cover."""
    column = ranked.of if isinstance(ranked, RankTable) else ranked
    inside = site.covered(column)
    values, ranks = site.column(column)[inside], np.full(len(inside), np.nan)
    if isinstance(ranked, RankTable):
        ranks[inside] = percentiles(values[None], ranked.edges, verified(ranked.counted(), site).counts[None])[0]
    else:
        ranks[inside] = share_below(values, values)
    return ranks[index]
