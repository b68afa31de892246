"""One variable's summaries by site, pool and outcome, as far as the privacy rules allow."""

import numpy as np

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import (
    Category,
    DescribeAtSite,
    SpreadIsReleasable,
    SpreadIsSparse,
    SumValues,
)
from fedntcp_common.variables.declarations import Predictor
from fedntcp_server.cohort.arithmetic import combined
from fedntcp_server.cohort.levels import level_tables
from fedntcp_server.federation.batching import both, by_key, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.coverage import Coverage
from fedntcp_server.results import CohortRow, Role, Summary
from fedntcp_server.validation.suppression import of_groups, sites_to_ask

_Pools = dict[Role, Summary]
_Summaries = tuple[tuple[_Pools, dict[str, Summary]], list[Summary]]
_SMALL = Summary(reason="Withheld: a count is small, or a small one would follow by subtraction.")
_FEW_DIFFER = Summary(
    reason="Withheld: too few patients differ from the rest, or their values would follow by subtraction."
)
_ONE_SITE = Summary(reason="Tables by outcome are pooled only, and fewer than two sites have values.")
_NO_VALUES = Summary(reason="No patient has a value.")
_IN_GROUP = Summary(
    reason="Withheld: in this group, few patients lack a value, or nearly all who lack one are those of whole sites."
)
_NOBODY_LEFT = Summary(reason="Withheld: too few patients have a value.")


async def summarise(consortium: Consortium, predictor: Predictor) -> CohortRow:
    levels, coverage = consortium.levels(predictor.name), consortium.coverage[predictor]
    column, overall, merged = coverage.column, None, []
    without = [_silent(consortium, coverage, site) for site in consortium.sites if site not in coverage.sites]
    nobody = _IN_GROUP if _IN_GROUP in without else _NO_VALUES
    if not coverage.sites:
        summaries: _Summaries = ({}, {}), [nobody] * 2
    elif levels:
        category = Category(variable=column.term, dose=column.dose, levels=len(levels), set_aside=column.set_aside)
        unsplit = _not_by_outcome(coverage)
        tables = await level_tables(consortium, coverage, category, by_outcome=not unsplit)
        overall, merged = tables.overall, [levels[at] for at in tables.category.merged]
        places = dict.fromkeys(_pools(consortium, coverage), _SMALL) | tables.pools, tables.sites
        summaries = places, tables.by_outcome or [unsplit or _SMALL] * 2
        levels = tuple(" or ".join(merged) if own in merged else own for own in levels if own not in merged[1:])
    else:
        summaries = await _spread(consortium, coverage)
        overall = _of_all(list(summaries[0][0].values())) or combined(summaries[1])
    (pools, sites), by_outcome = summaries
    withheld = nobody if not coverage.sites else _SMALL if levels else _FEW_DIFFER
    declared = consortium.study.all_variables.get(predictor.name)
    feature = parse_feature(predictor.name) if predictor.dose else None
    return CohortRow(
        variable=predictor.name,
        dose=predictor.dose,
        unit=feature.metric.unit if feature else declared.unit if declared else None,
        levels=list(levels),
        merged_levels=merged,
        complete=coverage.complete,
        set_aside=column.set_aside,
        overall=overall or withheld,
        non_events=by_outcome[0],
        events=by_outcome[1],
        pools=dict.fromkeys(consortium.pools, nobody) | pools,
        sites={site: sites.get(site) or _silent(consortium, coverage, site) for site in consortium.join_replies},
    )


def _of_all(pools: list[Summary]) -> Summary | None:
    if (summary := combined(pools)) and len(pools) == 1:
        summary.quartiles = pools[0].quartiles
    return summary


def _pools(consortium: Consortium, coverage: Coverage) -> dict[Role, tuple[str, ...]]:
    return {role: own for role, pool in consortium.pools.items() if (own := coverage.within(pool))}


def _not_by_outcome(coverage: Coverage) -> Summary | None:
    if len(coverage.sites) < 2:
        return _ONE_SITE
    return Summary(reason=coverage.not_by_outcome) if coverage.not_by_outcome else None


def _silent(consortium: Consortium, coverage: Coverage, site: str) -> Summary:
    if site in consortium.sites and site not in coverage.sites:
        return _NO_VALUES if consortium.join_replies[site].lacking.get(coverage.column.term) == "all" else _IN_GROUP
    return _SMALL if consortium.join_replies[site].status == "full" else Summary(reason=consortium.why_silent(site))


async def _spread(consortium: Consortium, coverage: Coverage) -> _Summaries:
    federation, column = consortium.federation, coverage.column

    async def moments(sites: tuple[str, ...], outcome: bool | None = None) -> Summary:
        sums = await federation.total(SumValues(part=Part(sites=sites), column=column, outcome=outcome))
        if (n := round(sums.patients)) < 2:
            return _NOBODY_LEFT
        mean = sums.total / n
        variance = sums.squares / n - mean**2
        is_constant = variance <= 1e-13 * mean**2 + 1e-14 / n
        return Summary(n=n, mean=mean, sd=0 if is_constant else np.sqrt(variance * n / (n - 1)))

    async def is_releasable(part: Part, by_outcome: bool = False) -> bool:
        return not (await federation.check(SpreadIsSparse(part=part, column=column, by_outcome=by_outcome))).item()

    async def describe(pool: tuple[str, ...]) -> tuple[Summary, dict[str, Summary]]:
        (answers, checked), dense = await both(
            both(
                federation.each(SpreadIsReleasable(part=consortium.reporting(pool), column=column)),
                of_groups(consortium, pool, is_releasable),
            ),
            is_releasable(Part(sites=pool)),
        )
        able = await sites_to_ask(consortium, pool, answers := answers | checked, is_releasable)
        replies, groups = await both(
            federation.each(DescribeAtSite(part=consortium.reporting(able), column=column)),
            by_key({group: moments((group,)) for group in consortium.groups_among(able)}),
        )
        sites = dict.fromkeys(answers, _SMALL if coverage.partial else _FEW_DIFFER) | {
            site: Summary(
                n=reply.patients or consortium.join_replies[site].patients,
                mean=reply.mean,
                sd=reply.sd,
                quartiles=reply.quartiles,
            )
            for site, reply in replies.items()
        }
        sites |= groups
        if len(pool) == 1:
            return sites.get(pool[0]) or _silent(consortium, coverage, pool[0]), sites
        return await moments(pool) if dense else _FEW_DIFFER, sites

    described, dense_by_outcome = await both(
        by_key({role: describe(pool) for role, pool in _pools(consortium, coverage).items()}),
        is_releasable(Part(sites=coverage.sites), by_outcome=True),
    )
    pools = {role: pooled for role, (pooled, _) in described.items()}
    sites = {site: summary for _, own in described.values() for site, summary in own.items()}
    if withheld := _not_by_outcome(coverage):
        return (pools, sites), [withheld] * 2
    # The sums by outcome, less one pool's, are the other pool's.
    if not dense_by_outcome or any(summary.n is None for summary in pools.values()):
        return (pools, sites), [_FEW_DIFFER] * 2
    return (pools, sites), await together(moments(coverage.sites, outcome) for outcome in (False, True))
