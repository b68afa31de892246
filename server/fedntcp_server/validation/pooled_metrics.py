"""The metrics of all the patients of several sites, or of one subgroup of them."""

from fedntcp_common.protocol.requests.scoring import Performance
from fedntcp_common.statistics.ranks import group_means
from fedntcp_server.federation.batching import both
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import Metrics
from fedntcp_server.validation.discrimination import pooled_auc
from fedntcp_server.validation.metrics import FEW_RISKS_REASON, Grouping, metrics_of
from fedntcp_server.validation.pooled import PooledScores, pooled_calibration
from fedntcp_server.validation.pooled_groups import is_releasable
from fedntcp_server.validation.stages import Ranking

MOST_LOST_ORDER = 0.15
"""If merged bins tie more of the pairs, the AUC can be off by half its standard error."""


async def pooled_performance(
    consortium: Consortium, pooled_scores: PooledScores, ranking: Ranking
) -> Performance | None:
    """None where it would give away a small count."""
    federation, histogram = consortium.federation, pooled_scores.histogram
    if pooled_scores.level_cuts and not await is_releasable(federation, pooled_scores.part, pooled_scores.level_cuts):
        return None
    (auc, auc_se), calibration = await both(
        pooled_auc(consortium, pooled_scores, ranking), pooled_calibration(federation, pooled_scores)
    )
    group_logits = tuple(group_means(histogram.centres, histogram.counts, histogram.min_count).tolist())
    return Performance(
        sums=pooled_scores.sums, auc=auc, auc_se=auc_se, calibration=calibration, group_logits=group_logits
    )


def pooled_metrics(pooled_scores: PooledScores, performance: Performance | None, grouping: Grouping | None) -> Metrics:
    if performance is None:
        return Metrics().explain(FEW_RISKS_REASON)
    metrics = metrics_of(performance, grouping)
    if pooled_scores.histogram.lost_order > MOST_LOST_ORDER:
        metrics.auc = metrics.auc_se = metrics.auc_ci = None
        metrics.reasons.pop("auc_ci", None)
        metrics.explain(f"Too few patients to rank across sites in bins of {pooled_scores.histogram.min_count}.", "auc")
    return metrics
