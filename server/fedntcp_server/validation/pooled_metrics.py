"""The metrics of all the patients of several sites, or of one subgroup of them."""

from fedntcp_common.protocol.requests.scoring import Performance
from fedntcp_common.statistics.ranks import group_means
from fedntcp_server.federation.batching import both
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import Metrics
from fedntcp_server.validation.discrimination import pooled_auc
from fedntcp_server.validation.metrics import FEW_RISKS_REASON, Grouping, metrics_of
from fedntcp_server.validation.pooled import Spread, pooled_calibration
from fedntcp_server.validation.pooled_groups import is_releasable
from fedntcp_server.validation.stages import Ranking

MOST_LOST_ORDER = 0.15
"""If merged bins tie more of the pairs, the AUC can be off by half its standard error."""


async def pooled_performance(consortium: Consortium, spread: Spread, ranking: Ranking) -> Performance | None:
    """None where it would give away a small count."""
    federation, histogram = consortium.federation, spread.histogram
    if spread.level_cuts and not await is_releasable(federation, spread.part, spread.level_cuts):
        return None
    (auc, auc_se), calibration = await both(
        pooled_auc(consortium, spread, ranking), pooled_calibration(federation, spread)
    )
    group_logits = tuple(group_means(histogram.centres, histogram.counts, histogram.min_count).tolist())
    return Performance(sums=spread.sums, auc=auc, auc_se=auc_se, calibration=calibration, group_logits=group_logits)


def pooled_metrics(spread: Spread, performance: Performance | None, grouping: Grouping | None) -> Metrics:
    if performance is None:
        return Metrics().explain(FEW_RISKS_REASON)
    metrics = metrics_of(performance, grouping)
    if spread.histogram.lost_order > MOST_LOST_ORDER:
        metrics.auc = metrics.auc_se = metrics.auc_ci = None
        metrics.reasons.pop("auc_ci", None)
        metrics.explain(f"Too few patients to rank across sites in bins of {spread.histogram.min_count}.", "auc")
    return metrics
