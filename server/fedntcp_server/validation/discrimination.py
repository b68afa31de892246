"""The pooled AUC and its standard error, from outcome-free histograms and a few rounded sums."""

import math

import numpy as np

from fedntcp_common.protocol.requests.discrimination import (
    PLACEMENT_POINTS,
    PLACEMENT_STEP,
    Concordance,
    ConcordanceSums,
    CountScores,
    RankFolds,
)
from fedntcp_common.protocol.requests.scoring import ScoreSums
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.links import expit
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.validation.pooled import PooledScores, pooled_scores_of
from fedntcp_server.validation.stages import Ranking

_FOLD_QUANTILES = 16


async def pooled_auc(consortium: Consortium, pooled_scores: PooledScores, ranking: Ranking) -> tuple[float, float]:
    """With repeats, it is the mean of their AUCs."""
    federation, scores = consortium.federation, pooled_scores.scores.model_copy(update={"name": ranking.name})
    if scores != pooled_scores.scores:
        pooled_scores = await pooled_scores_of(consortium, pooled_scores.part, scores)
    edges = pooled_scores.histogram.edges
    if ranking.models > 1 and edges.size:
        edges = edges[:: math.ceil(len(edges) / _FOLD_QUANTILES)]
        # Evenly spaced ones too, since a fold's risks can lie where no averaged risk does.
        edges = np.union1d(edges, np.linspace(edges[0], edges[-1], len(edges)))
    repeats = ranking.repeats if ranking.models > 1 else 1
    counted = CountScores(part=pooled_scores.part, scores=scores, edges=edges, models=ranking.models, repeats=repeats)
    await federation.total(counted)
    if ranking.models > 1:
        await federation.total(counted.step(RankFolds))
    request = counted.step(Concordance, placements=_placements(pooled_scores))
    above_chance, se = auc_of(await federation.total(request), pooled_scores.sums)
    return min(max(0.5 + above_chance, 0), 1), se


def auc_of(sums: ConcordanceSums, counts: ScoreSums) -> tuple[float, float]:
    """An AUC less one half, or the difference of two AUCs, with DeLong's standard error."""
    sizes = (counts.patients - counts.events, counts.events)
    squares = sum(
        max(own[1] - own[0] ** 2 / size, 0) * size / (size - 1)
        for own, size in zip((sums.non_events, sums.events), sizes, strict=True)
    )
    return sums.concordance / math.prod(sizes), math.sqrt(squares) / math.prod(sizes)


def _placements(pooled_scores: PooledScores) -> Floats:
    """DeLong's placement values by percentile, with the events spread along the calibration line."""
    counts, sums = pooled_scores.counts, pooled_scores.sums
    events = counts * _at_rate(pooled_scores.calibrated_logits, sums.events / sums.patients, counts)
    patients, *below = (np.r_[0, np.cumsum(own)] / own.sum() for own in (counts, events, counts - events))
    events_below, others_below = (np.interp(np.linspace(0, 1, PLACEMENT_POINTS), patients, own) for own in below)
    return np.asarray(np.rint(np.array([1 - events_below, others_below]) / PLACEMENT_STEP) * PLACEMENT_STEP)


def _at_rate(logits: Floats, rate: float, counts: Floats) -> Floats:
    """Shifted, by bisection, until their mean is the event rate."""
    low, high = -50.0, 50.0
    for _ in range(25):
        risks = expit(logits.clip(-30, 30) + (shift := (low + high) / 2))
        low, high = (low, shift) if np.average(risks, weights=counts) > rate else (shift, high)
    return risks
