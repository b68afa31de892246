"""The pooled AUC and its standard error, from outcome-free histograms and a few rounded sums."""

import math

import numpy as np

from fedntcp_common.protocol.requests.discrimination import (
    PERCENTILE_EDGES,
    Concordance,
    ConcordanceSums,
    Distributions,
    FoldHistograms,
    RankFolds,
)
from fedntcp_common.protocol.requests.scoring import ScoreSums
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.links import expit
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.federation import Federation
from fedntcp_server.validation.pooled import PooledScores, pooled_scores_of
from fedntcp_server.validation.stages import Ranking

_FOLD_QUANTILES = 16
_PLACEMENT_POINTS = 65
_PLACEMENT_STEP = 2**-8


async def pooled_auc(consortium: Consortium, pooled_scores: PooledScores, ranking: Ranking) -> tuple[float, float]:
    """With repeats, it is the mean of their AUCs."""
    federation, scores = consortium.federation, pooled_scores.scores.model_copy(update={"name": ranking.name})
    if scores != pooled_scores.scores:
        pooled_scores = await pooled_scores_of(consortium, pooled_scores.part, scores)
    if ranking.models > 1:
        rows = await _rank_folds(federation, pooled_scores, ranking)
    else:
        rows = Distributions(edges=pooled_scores.histogram.edges, shares=pooled_scores.histogram.shares[None])
    request = Concordance(
        part=pooled_scores.part,
        scores=scores,
        rows=rows,
        placements=_placements(pooled_scores),
        patients=round(pooled_scores.sums.patients),
        events=round(pooled_scores.sums.events),
    )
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


async def _rank_folds(federation: Federation, pooled_scores: PooledScores, ranking: Ranking) -> Distributions:
    """Each fold's model ranks all patients. A patient keeps the percentile from the model that held it out."""
    histogram, part, scores = pooled_scores.histogram, pooled_scores.part, pooled_scores.scores
    edges = histogram.edges[:: max(1, math.ceil(len(histogram.edges) / _FOLD_QUANTILES))]
    if edges.size:  # evenly spaced ones too, since a fold's risks can lie where no averaged risk does
        edges = np.union1d(edges, np.linspace(edges[0], edges[-1], len(edges)))
    by_model = await federation.total(FoldHistograms(part=part, scores=scores, models=ranking.models, edges=edges))
    models = _distributions(edges, by_model.counts)
    by_repeat = await federation.total(RankFolds(part=part, scores=scores, models=models, repeats=ranking.repeats))
    return _distributions(PERCENTILE_EDGES, by_repeat.counts)


def _distributions(edges: Floats, counts: Floats) -> Distributions:
    below = np.pad(np.cumsum(counts, axis=1), ((0, 0), (1, 0)))
    return Distributions(edges=edges, shares=below / below[:, -1:])


def _placements(pooled_scores: PooledScores) -> Floats:
    """DeLong's placement values by percentile, with the events spread along the calibration line."""
    events = pooled_scores.counts * expit(pooled_scores.calibrated_logits.clip(-30, 30))
    patients, *below = (
        np.r_[0, np.cumsum(own)] / own.sum() for own in (pooled_scores.counts, events, pooled_scores.counts - events)
    )
    events_below, others_below = (np.interp(np.linspace(0, 1, _PLACEMENT_POINTS), patients, own) for own in below)
    return np.asarray(np.rint(np.array([1 - events_below, others_below]) / _PLACEMENT_STEP) * _PLACEMENT_STEP)
