"""Measuring every scoring of one pool of sites: at each site, pooled, and model against model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.discrimination import CompareAtSite, CompareConcordance
from fedntcp_common.protocol.requests.risk_groups import Cut, GroupSite, ThresholdIsReleasable
from fedntcp_common.protocol.requests.scoring import MeasureSite, Performance, Scores
from fedntcp_server.federation.batching import both, by_key
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import STAGES, Comparison, Metrics, PairedTest, Stage, StageName
from fedntcp_server.validation.discrimination import auc_of
from fedntcp_server.validation.meta_analysis import meta_analyses
from fedntcp_server.validation.metrics import FEW_RISKS_REASON, UNGROUPED_REASON, Grouping, metrics_of, paired_test
from fedntcp_server.validation.pooled import PooledScores, pooled_scores_of
from fedntcp_server.validation.pooled_groups import is_releasable, pooled_groupings
from fedntcp_server.validation.pooled_metrics import (
    gives_small_count,
    pooled_metrics,
    pooled_performance,
    under_one_model,
)
from fedntcp_server.validation.stages import Scoring
from fedntcp_server.validation.suppression import sites_to_ask

_Pair = tuple[Scoring, Scoring]
_IN_GROUP = "A group of sites adds to the pooled risk groups and table at the threshold, but has none of its own."


@dataclass(frozen=True)
class Evaluation:
    stages: dict[Scoring, Stage]
    comparisons: list[Comparison]


async def evaluate(consortium: Consortium, scorings: Sequence[Scoring]) -> Evaluation:
    """The scorings share their pool and their grade."""
    scorings = sorted(scorings, key=lambda scoring: STAGES.index(scoring.stage))
    pairs = _pairs(consortium, [scoring for scoring in scorings if scoring.grade is None])
    poolable = [s for s in scorings if consortium.masks(s.pool) and not s.failures]
    groups = consortium.groups_among(scorings[0].pool) if len(scorings[0].pool) > 1 else {}
    ((at_sites, site_tests), in_groups), (pooled, pooled_tests) = await both(
        both(
            both(
                _at_sites(consortium, [scoring for scoring in scorings if scoring.sites]),
                by_key({pair: _compare_at_sites(consortium, pair) for _, pair in pairs}),
            ),
            by_key({group: _of_group(consortium, group, scorings, [pair for _, pair in pairs]) for group in groups}),
        ),
        _pooled(consortium, poolable, [pair for _, pair in pairs]),
    )
    if len(scorings[0].pool) == 1 and poolable:
        in_groups[scorings[0].pool[0]] = pooled, pooled_tests
    for group, (measured, tested) in in_groups.items():
        for scoring, metrics in measured.items():
            at_sites[scoring][group] = metrics
        for pair, test in tested.items():
            site_tests[pair][group] = test
    stages = {}
    for scoring in scorings:
        sites = _with_silent_sites(consortium, scoring, _without_one_more(at_sites.get(scoring, {})))
        if len(scoring.pool) == 1:
            pooled[scoring] = sites[scoring.pool[0]]
        elif scoring not in pooled:
            pooled[scoring] = Metrics().explain(next(iter(scoring.failures.values()), _unjudged(scoring, "every site")))
        stages[scoring] = Stage(pooled=pooled[scoring], sites=sites, meta=meta_analyses(sites))

    comparisons = []
    for stage, pair in pairs:
        first, second = (stages[scoring] for scoring in pair)
        tests = {site: _test(first.sites[site], second.sites[site], site_tests[pair].get(site)) for site in first.sites}
        pool = pair[0].pool
        overall = tests[pool[0]] if len(pool) == 1 else _test(first.pooled, second.pooled, pooled_tests.get(pair))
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
        if scoring.grade is not None or study.endpoint.horizon:
            return ()
        answers = await federation.each(
            ThresholdIsReleasable(part=consortium.reporting(scoring.sites), name=scoring.name)
        )
        cut = [Cut(name=scoring.name, logit=study.threshold_logit)] if answers else []
        return await sites_to_ask(consortium, scoring.sites, answers, lambda rest: is_releasable(federation, rest, cut))

    async def measure(scoring: Scoring, at_threshold: tuple[str, ...]) -> dict[str, Metrics]:
        part = consortium.reporting(scoring.sites)
        grouped = scoring.stage != "apparent"
        with_groups = part if scoring.grade is None else Part(sites=())
        performances, groups = await both(
            federation.each(MeasureSite(part=part, name=scoring.name, ranked_by=scoring.ranking.name)),
            federation.each(
                GroupSite(part=with_groups, name=scoring.name, at_threshold=at_threshold, in_tenths=grouped)
            ),
        )
        released = {site: reply.performance for site, reply in performances.items() if reply.performance}
        groupings = {site: Grouping(own.groups, own.below_threshold, grouped) for site, own in groups.items()}
        return {
            site: metrics_of(released[site], groupings.get(site))
            if site in released
            else Metrics().explain(FEW_RISKS_REASON)
            for site in performances
        }

    # All thresholds are settled before any groups, and groups are asked for in one round, the primary ones first.
    splitting = await by_key({scoring: splitting_sites(scoring) for scoring in scorings})
    return await by_key({scoring: measure(scoring, splitting[scoring]) for scoring in scorings})


def _without_one_more(measured: dict[str, Metrics]) -> dict[str, Metrics]:
    """Where a site's metrics are withheld, the pooled sums less all the others' would give them away."""
    sizes = {site: metrics.n for site, metrics in measured.items() if metrics.n}
    if not 0 < len(sizes) < len(measured):
        return measured
    return measured | {min(sizes, key=sizes.__getitem__): Metrics().explain(FEW_RISKS_REASON)}


async def _compare_at_sites(consortium: Consortium, pair: _Pair) -> dict[str, PairedTest]:
    part = consortium.reporting([site for site in pair[0].sites if site in pair[1].sites])
    if not part.sites:
        return {}
    request = CompareAtSite(part=part, first=pair[0].ranking.name, second=pair[1].ranking.name)
    replies = await consortium.federation.each(request)
    return {site: paired_test(own.difference, own.se) for site, own in replies.items() if own.difference is not None}


async def _of_group(
    consortium: Consortium, group: str, scorings: Sequence[Scoring], pairs: Sequence[_Pair]
) -> tuple[dict[Scoring, Metrics], dict[_Pair, PairedTest]]:
    """From masked sums over its members. It has no risk groups: with the pool's, they would give small counts."""
    part = Part(sites=(group,))
    all_scores = await by_key(
        {s: pooled_scores_of(consortium, part, Scores(name=s.name)) for s in scorings if group in s.sites}
    )
    performances, tests = await _measured(consortium, all_scores, pairs)
    measured = {scoring: pooled_metrics(own, performances.get(scoring), None) for scoring, own in all_scores.items()}
    for metrics in measured.values():
        metrics.reasons |= {name: _IN_GROUP for name, reason in metrics.reasons.items() if reason == UNGROUPED_REASON}
    return measured, tests


async def _pooled(
    consortium: Consortium, scorings: Sequence[Scoring], pairs: Sequence[_Pair]
) -> tuple[dict[Scoring, Metrics], dict[_Pair, PairedTest]]:
    all_scores = await by_key(
        {s: pooled_scores_of(consortium, Part(sites=s.pool), Scores(name=s.name)) for s in scorings}
    )
    with_groups = [scoring for scoring in scorings if scoring.grade is None]
    grouped = [scoring.stage != "apparent" for scoring in with_groups]
    (performances, tests), groupings = await both(
        _measured(consortium, all_scores, pairs),
        pooled_groupings(
            consortium.federation, [all_scores[s] for s in with_groups], grouped, consortium.study.threshold_logit
        ),
    )
    grouping = dict(zip(with_groups, groupings, strict=True))
    return {s: pooled_metrics(all_scores[s], performances.get(s), grouping.get(s)) for s in scorings}, tests


async def _measured(
    consortium: Consortium, all_scores: dict[Scoring, PooledScores], pairs: Sequence[_Pair]
) -> tuple[dict[Scoring, Performance], dict[_Pair, PairedTest]]:
    federation, scorings = consortium.federation, list(all_scores)

    async def compare(first: Scoring, second: Scoring) -> PairedTest:
        request = CompareConcordance(part=all_scores[first].part, first=first.ranking.name, second=second.ranking.name)
        return paired_test(*auc_of(await federation.total(request), all_scores[first].sums))

    judged = {scoring: under_one_model(scoring, scorings) for scoring in scorings}
    withheld = await by_key({s: gives_small_count(federation, all_scores[s]) for s in dict.fromkeys(judged.values())})
    shown = (scoring for scoring in scorings if not withheld[judged[scoring]])
    measured = await by_key({s: pooled_performance(consortium, all_scores[s], s.ranking) for s in shown})
    return measured, await by_key({pair: compare(*pair) for pair in pairs if all(map(measured.get, pair))})


def _with_silent_sites(consortium: Consortium, scoring: Scoring, measured: dict[str, Metrics]) -> dict[str, Metrics]:
    """Every site of the stage's role, those that declined too."""

    def why(site: str) -> str:
        is_full = consortium.join_replies[site].status == "full"
        return scoring.failures.get(site) or (
            _unjudged(scoring, "this site") if is_full else consortium.why_silent(site)
        )

    return {
        site: measured.get(site) or Metrics().explain(why(site))
        for site in consortium.join_replies
        if consortium.study.trains_at(site) == (scoring.stage != "external")
    }


def _unjudged(scoring: Scoring, where: str) -> str:
    if scoring.grade is None:
        return f"Not validated: at {where}, too few patients were followed to the horizon."
    return f"Not validated: at {where}, too few patients have this grade or a neighbouring one."


def _test(first: Metrics, second: Metrics, test: PairedTest | None) -> PairedTest:
    if first.auc is None or second.auc is None or test is None:
        return PairedTest(reason=(first.reasons | second.reasons).get("auc", FEW_RISKS_REASON))
    return test
