"""Pooled performance in the subgroups that the study declares."""

from collections.abc import Sequence
from itertools import combinations

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import Category, SetsAreClose
from fedntcp_common.protocol.requests.scoring import Scores, Subgroup
from fedntcp_common.variables.terms import parse_term
from fedntcp_server.federation.batching import both, by_key, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.coverage import Coverage, shows_few_in_levels
from fedntcp_server.results import STAGES, Metrics
from fedntcp_server.validation.pooled import pooled_scores_of
from fedntcp_server.validation.pooled_metrics import (
    gives_small_count,
    pooled_metrics,
    pooled_performance,
    under_one_model,
)
from fedntcp_server.validation.stages import Scoring

Subgroups = dict[str, dict[str, Metrics]]


async def subgroups(consortium: Consortium, scorings: Sequence[Scoring]) -> dict[Scoring, Subgroups]:
    """For each model's most independent stage that pools two or more sites."""
    chosen: dict[str, Scoring] = {}
    for scoring in sorted(
        (s for s in scorings if s.grade is None),
        key=lambda s: (len(s.pool) < 2, bool(s.failures), STAGES.index(s.stage)),
    ):
        chosen.setdefault(scoring.model, scoring)
    variables = consortium.study.subgroups
    releasable, close = await both(
        by_key({variable: _is_releasable(consortium, variable) for variable in variables}),
        by_key({pair: _are_close(consortium, *pair) for pair in combinations(variables, 2)}),
    )
    twin = {later: earlier for (earlier, later), are_close in close.items() if are_close and releasable[earlier]}

    async def measure(scoring: Scoring, variable: str) -> dict[str, Metrics]:
        levels = consortium.levels(variable)
        coverage = _coverage(consortium, variable)
        part = Part(sites=scoring.pool)
        reason = next(iter(scoring.failures.values()), None)
        if len(scoring.pool) < 2:
            reason = "Subgroups are pooled only, and no stage has two sites."
        elif scoring.pool not in consortium.pools.values():
            reason = "Withheld: a site was not followed to the horizon, and its patients would follow by subtraction."
        elif len(coverage.within(scoring.pool)) < 2:
            reason = "Subgroups are pooled only, and fewer than two of the sites have values."
        elif coverage.not_by_outcome:
            reason = coverage.not_by_outcome
        elif not releasable[variable]:
            reason = (
                "Withheld: a level has too few events or non-events at the training or the external sites, or differs "
                "by too few from one site or several together."
            )
        elif variable in twin:
            reason = f"Withheld: it differs from the subgroups of '{twin[variable]}' by too few events or non-events."
        if reason:
            return {level: Metrics().explain(reason) for level in levels}
        groups = (
            Subgroup(variable=variable, level=at, set_aside=coverage.column.set_aside) for at in range(len(levels))
        )
        judged = under_one_model(scoring, scorings)
        return await by_key(
            {level: _measure(consortium, part, own, scoring, judged) for level, own in zip(levels, groups, strict=True)}
        )

    return await by_key(
        {s: by_key({variable: measure(s, variable) for variable in variables}) for s in chosen.values()}
    )


async def _is_releasable(consortium: Consortium, variable: str) -> bool:
    """Both pools must pass: the cohort table less one pool's subgroups gives the other's."""
    category = _category(consortium, variable)
    checks = (shows_few_in_levels(consortium.federation, pool, category) for pool in _pools(consortium, variable))
    return not any(await together(checks))


async def _are_close(consortium: Consortium, *variables: str) -> bool:
    categories = tuple(_category(consortium, variable) for variable in variables)
    checks = (SetsAreClose(part=pool, of=categories) for pool in _pools(consortium, *variables))
    return any(map(SetsAreClose.any_close, await together(map(consortium.federation.check, checks))))


def _pools(consortium: Consortium, *variables: str) -> list[Part]:
    """Those that have values of all the variables."""
    pools = consortium.pools.values()
    return [Part(sites=own) for own in pools if all(_coverage(consortium, name).within(own) for name in variables)]


def _coverage(consortium: Consortium, variable: str) -> Coverage:
    return consortium.coverage[parse_term(variable).predictor("eqd2")]


def _category(consortium: Consortium, variable: str) -> Category:
    set_aside = _coverage(consortium, variable).column.set_aside
    return Category(variable=variable, dose="eqd2", levels=len(consortium.levels(variable)), set_aside=set_aside)


async def _measure(
    consortium: Consortium, part: Part, subgroup: Subgroup, scoring: Scoring, judged: Scoring
) -> Metrics:
    names = (scoring.name, judged.name)
    pooled = await by_key(
        {
            name: pooled_scores_of(consortium, part, Scores(name=name, subgroup=subgroup))
            for name in dict.fromkeys(names)
        }
    )
    withheld = await gives_small_count(consortium.federation, pooled[judged.name])
    performance = None if withheld else await pooled_performance(consortium, pooled[scoring.name], scoring.ranking)
    return pooled_metrics(pooled[scoring.name], performance, None)
