"""Measuring every scoring of one pool of sites: at each site, pooled, and model against model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from fedntcp_common.protocol.grouping import Cut, GroupSite, ThresholdIsReleasable
from fedntcp_common.protocol.request import Part
from fedntcp_common.protocol.scoring import CompareAtSite, MeasureSite, Performance, Scores
from fedntcp_server.batching import both, by_key
from fedntcp_server.consortium import Consortium
from fedntcp_server.results import STAGES, Comparison, Metrics, PairedTest, Stage, StageName
from fedntcp_server.stages import Scoring
from fedntcp_server.validation.meta_analysis import meta_analyses
from fedntcp_server.validation.metrics import FEW_RISKS_REASON, Grouping, metrics_of, paired_test
from fedntcp_server.validation.pooled import (
    Spread,
    auc_and_calibration,
    auc_variance,
    placement_steps,
    pooled_metrics,
    spread_of,
)
from fedntcp_server.validation.pooled_groups import is_releasable, pooled_groupings
from fedntcp_server.validation.suppression import sites_to_ask

_Pair = tuple[Scoring, Scoring]


@dataclass(frozen=True)
class Evaluation:
    stages: dict[Scoring, Stage]
    comparisons: list[Comparison]


async def evaluate(consortium: Consortium, scorings: Sequence[Scoring]) -> Evaluation:
    """The scorings share their pool."""
    scorings = sorted(scorings, key=lambda scoring: STAGES.index(scoring.stage))
    pairs = _pairs(consortium, scorings)
    poolable = [s for s in scorings if len(s.pool) > 1 and not s.failures]
    (at_sites, variances), (pooled, pooled_variances) = await both(
        both(
            _at_sites(consortium, [scoring for scoring in scorings if scoring.sites]),
            by_key({pair: _compare_at_sites(consortium, pair) for _, pair in pairs}),
        ),
        _pooled(consortium, poolable, [pair for _, pair in pairs]),
    )
    stages = {}
    for scoring in scorings:
        sites = _with_silent_sites(consortium, scoring, at_sites.get(scoring, {}))
        if len(scoring.pool) == 1:
            pooled[scoring] = sites[scoring.pool[0]]
        elif scoring not in pooled:
            pooled[scoring] = Metrics().explain(next(iter(scoring.failures.values())))
        stages[scoring] = Stage(pooled=pooled[scoring], sites=sites, meta=meta_analyses(sites))

    comparisons = []
    for stage, pair in pairs:
        first, second = (stages[scoring] for scoring in pair)
        tests = {site: _test(first.sites[site], second.sites[site], variances[pair].get(site)) for site in first.sites}
        pool = pair[0].pool
        overall = tests[pool[0]] if len(pool) == 1 else _test(first.pooled, second.pooled, pooled_variances.get(pair))
        comparisons.append(
            Comparison(stage=stage, first=pair[0].model, second=pair[1].model, pooled=overall, sites=tests)
        )
    return Evaluation(stages, comparisons)


def _pairs(consortium: Consortium, scorings: Sequence[Scoring]) -> list[tuple[StageName, _Pair]]:
    """A fixed model's predictions are the same in every stage, so it is compared in each."""
    models = consortium.study.models
    pairs = []
    for stage in STAGES:
        members = [
            s
            for model, spec in models.items()
            for s in scorings
            if s.model == model and (s.stage == stage or not spec.learns)
        ]
        pairs += [(stage, pair) for pair in combinations(members, 2) if stage in (pair[0].stage, pair[1].stage)]
    return pairs


async def _at_sites(consortium: Consortium, scorings: Sequence[Scoring]) -> dict[Scoring, dict[str, Metrics]]:
    federation, study = consortium.federation, consortium.study

    async def splitting_sites(scoring: Scoring) -> tuple[str, ...]:
        answers = await federation.each(
            ThresholdIsReleasable(part=consortium.reporting(scoring.sites), name=scoring.name)
        )
        cut = [Cut(name=scoring.name, logit=study.threshold_logit)] if answers else []
        return await sites_to_ask(consortium, scoring.sites, answers, lambda rest: is_releasable(federation, rest, cut))

    async def measure(scoring: Scoring, at_threshold: tuple[str, ...]) -> dict[str, Metrics]:
        part = consortium.reporting(scoring.sites)
        performances, groups = await both(
            federation.each(MeasureSite(part=part, name=scoring.name)),
            federation.each(GroupSite(part=part, name=scoring.name, at_threshold=at_threshold)),
        )
        released = {site: reply.performance for site, reply in performances.items() if reply.performance}
        if released and len(released) < len(performances):  # or the pooled sums less the others' would give it away
            del released[min(released, key=lambda site: released[site].sums.patients)]
        return {
            site: metrics_of(released[site], Grouping(groups[site].groups, site in at_threshold), study.threshold)
            if site in released
            else Metrics().explain(FEW_RISKS_REASON)
            for site in performances
        }

    # All thresholds are settled before any groups, and groups are asked for in one round, the most telling first.
    splitting = await by_key({scoring: splitting_sites(scoring) for scoring in scorings})
    return await by_key({scoring: measure(scoring, splitting[scoring]) for scoring in scorings})


async def _compare_at_sites(consortium: Consortium, pair: _Pair) -> dict[str, float]:
    part = consortium.reporting([site for site in pair[0].sites if site in pair[1].sites])
    if not part.sites:
        return {}
    replies = await consortium.federation.each(CompareAtSite(part=part, first=pair[0].name, second=pair[1].name))
    return {site: reply.variance for site, reply in replies.items()}


async def _pooled(
    consortium: Consortium, scorings: Sequence[Scoring], pairs: Sequence[_Pair]
) -> tuple[dict[Scoring, Metrics], dict[_Pair, float]]:
    federation, study = consortium.federation, consortium.study
    spreads = await by_key({s: spread_of(consortium, Part(sites=s.pool), Scores(name=s.name)) for s in scorings})

    async def groups_and_variances() -> tuple[dict[Scoring, Grouping], tuple[dict[Scoring, float], dict[_Pair, float]]]:
        groupings = await pooled_groupings(federation, list(spreads.values()), study.threshold_logit)
        grouped = dict(zip(scorings, groupings, strict=True))
        steps = {scoring: placement_steps(spreads[scoring], grouped[scoring].groups) for scoring in scorings}
        return grouped, await both(
            by_key({s: auc_variance(federation, spreads[s].part, steps[s]) for s in scorings}),
            by_key(
                {
                    (a, b): auc_variance(federation, spreads[a].part, steps[a], steps[b])
                    for a, b in pairs
                    if a in steps and b in steps
                }
            ),
        )

    async def discloses(spread: Spread) -> bool:
        return bool(spread.level_cuts) and not await is_releasable(federation, spread.part, spread.level_cuts)

    (fits, disclosing), (groupings, (variances, pair_variances)) = await both(
        both(
            by_key({scoring: auc_and_calibration(federation, spread) for scoring, spread in spreads.items()}),
            by_key({scoring: discloses(spread) for scoring, spread in spreads.items()}),
        ),
        groups_and_variances(),
    )
    metrics = {}
    for scoring, (auc, calibration) in fits.items():
        performance = Performance(
            sums=spreads[scoring].sums, auc=auc, auc_variance=variances[scoring], calibration=calibration
        )
        metrics[scoring] = pooled_metrics(spreads[scoring], performance, groupings[scoring], study.threshold)
        if disclosing[scoring]:
            metrics[scoring] = Metrics().explain(FEW_RISKS_REASON)
    return metrics, pair_variances


def _with_silent_sites(consortium: Consortium, scoring: Scoring, measured: dict[str, Metrics]) -> dict[str, Metrics]:
    """Every site of the stage's role, those that declined too."""
    return {
        site: measured.get(site) or Metrics().explain(scoring.failures.get(site) or consortium.why_silent(site))
        for site in consortium.standings
        if consortium.study.trains_at(site) == (scoring.stage != "external")
    }


def _test(first: Metrics, second: Metrics, variance: float | None) -> PairedTest:
    if first.auc is None or second.auc is None or variance is None:
        return PairedTest(reason=(first.reasons | second.reasons)["auc"])
    return paired_test(first.auc - second.auc, variance)
