"""The site's share of pooled rank statistics."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.participation import Participation, require_pooling
from fedntcp_common.arrays import Bools, Floats, Ints
from fedntcp_common.privacy import PATIENTS_PER_COLUMN
from fedntcp_common.protocol.ranking import (
    BinCounts,
    Column,
    EventRanks,
    Histogram,
    Placements,
    PlacementSums,
    RankMoments,
    RankMomentSums,
    RankSum,
    Steps,
)
from fedntcp_common.protocol.request import Part
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.protocol.scoring import Scores
from fedntcp_common.statistics.ranks import HISTOGRAM_BINS, bin_of, placement_sums, share_below


@answer.register
def _histogram(request: Histogram, site: Participation) -> BinCounts:
    require_pooling(request.part)
    if request.part.folds:  # a shard's histogram would be one of a single outcome
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    values, _ = _values(request.of, request.part, site)
    return BinCounts(counts=np.bincount(bin_of(values, request.edges()), minlength=HISTOGRAM_BINS))


@answer.register
def _event_ranks(request: EventRanks, site: Participation) -> RankSum:
    logits, outcome = _values(request.ranks.of, request.part, site)
    ranks = request.ranks.at(logits)
    total = ranks[outcome].sum()
    if 0 < outcome.sum() < len(outcome):
        # Merged bins tie patients whom the site itself can order.
        exact, binned = (share_below(values[outcome], values[~outcome]).sum() for values in (logits, ranks))
        total += (exact - binned) * (~outcome).sum()
    return RankSum(events=total)


@answer.register
def _placements(request: Placements, site: Participation) -> PlacementSums:
    logits, outcome = _values(request.first.of, request.part, site)
    placed = request.first.at(logits)
    if request.minus:
        placed = placed - request.minus.at(_values(request.minus.of, request.part, site)[0])
    counts, sums, squares = placement_sums((placed[~outcome, 0], placed[outcome, 1]))
    return PlacementSums(counts=counts, sums=sums, squares=squares)


@answer.register
def _rank_moments(request: RankMoments, site: Participation) -> RankMomentSums:
    if request.patients < PATIENTS_PER_COLUMN * len(request.rows):
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    index = site.rows(request.part).index
    ranks = np.column_stack([_ranks(ranked, index, site) for ranked in request.ranks])
    complete = ~np.isnan(ranks).any(axis=1)
    ranks, outcome = ranks[complete], site.outcome[index][complete] & request.by_outcome
    return RankMomentSums(
        patients=len(outcome),
        events=outcome.sum(),
        sums=ranks.sum(axis=0),
        squares=np.square(ranks).sum(axis=0),
        event_sums=ranks[outcome].sum(axis=0),
        products=ranks[:, list(request.rows)].T @ ranks,
    )


def _ranks(ranked: Steps | Column, index: Ints, site: Participation) -> Floats:
    """NaN for a patient whom the term does not cover."""
    column = ranked.of if isinstance(ranked, Steps) else ranked
    if not isinstance(column, Column):
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    inside = site.covered(column)[index]
    values = site.columns.column(column.term, column.dose)[index][inside]
    ranks = np.full(len(index), np.nan)
    ranks[inside] = ranked.at(values) if isinstance(ranked, Steps) else share_below(values, values)
    return ranks


def _values(of: Scores | Column, part: Part, site: Participation) -> tuple[Floats, Bools]:
    if isinstance(of, Scores):
        return site.scored(of, part)
    index = site.rows(part).index
    index = index[site.covered(of)[index]]
    return site.columns.column(of.term, of.dose)[index], site.outcome[index]
