"""The metrics of all the patients of several sites, or of one subgroup of them."""

from collections.abc import Sequence

from fedntcp_common.protocol.requests.risk_groups import GroupsAreSmall
from fedntcp_common.protocol.requests.scoring import HorizonTotals, Performance
from fedntcp_common.statistics.ranks import group_means
from fedntcp_server.federation.batching import both, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.federation import Federation
from fedntcp_server.results import Metrics
from fedntcp_server.validation.discrimination import pooled_auc
from fedntcp_server.validation.metrics import FEW_RISKS_REASON, Grouping, metrics_of
from fedntcp_server.validation.pooled import PooledScores, pooled_calibration
from fedntcp_server.validation.stages import Ranking, Scoring

MOST_LOST_ORDER = 0.15
"""If merged bins tie more of the pairs, the AUC can be off by half its standard error."""
MOST_UNFOLLOWED = 0.05
"""A larger share would make the observed risk too low."""


def under_one_model(scoring: Scoring, scorings: Sequence[Scoring]) -> Scoring:
    """The same patients as the final model scores them. Each fold's model has much the same table by risk."""
    apparent = (
        own for own in scorings if own.stage == "apparent" and (own.model, own.grade) == (scoring.model, scoring.grade)
    )
    return scoring if scoring.stage == "external" else next(apparent, scoring)


async def gives_small_count(federation: Federation, pooled: PooledScores) -> bool:
    """Whether the metrics would show a small cell of the table by risk and outcome."""
    within = pooled.scores if pooled.scores.subgroup or len(pooled.part.sites) == 1 else None
    check = GroupsAreSmall(part=pooled.part, cuts=tuple(pooled.level_cuts), within=within)
    return bool(check.cuts) and bool((await federation.check(check)).item())


async def pooled_performance(consortium: Consortium, pooled_scores: PooledScores, ranking: Ranking) -> Performance:
    federation, histogram = consortium.federation, pooled_scores.histogram
    request = HorizonTotals(part=pooled_scores.part, scores=pooled_scores.scores, ranked_by=ranking.name)
    ((auc, auc_se), calibration), horizon = await both(
        both(pooled_auc(consortium, pooled_scores, ranking), pooled_calibration(federation, pooled_scores)),
        together([federation.total(request)] if pooled_scores.weighted else []),
    )
    group_logits = tuple(group_means(histogram.centres, histogram.counts, histogram.min_count).tolist())
    return Performance(
        sums=pooled_scores.sums,
        auc=auc,
        auc_se=auc_se,
        calibration=calibration,
        group_logits=group_logits,
        horizon=next(iter(horizon), None),
    )


def pooled_metrics(pooled_scores: PooledScores, performance: Performance | None, grouping: Grouping | None) -> Metrics:
    if performance is None:
        return Metrics().explain(FEW_RISKS_REASON)
    unfollowed = performance.horizon.unfollowed if performance.horizon and pooled_scores.scores.subgroup else 0
    if unfollowed > MOST_UNFOLLOWED * performance.sums.patients:
        return Metrics().explain("Too few of these patients were followed to the horizon.")
    metrics = metrics_of(performance, grouping)
    if pooled_scores.histogram.lost_order > MOST_LOST_ORDER:
        metrics.auc = metrics.auc_se = metrics.auc_ci = None
        metrics.reasons.pop("auc_ci", None)
        metrics.explain(f"Too few patients to rank across sites in bins of {pooled_scores.histogram.min_count}.", "auc")
    return metrics
