"""One variable's summaries by site, pool and outcome, as far as the privacy rules allow."""

import numpy as np

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.models.base import Inputs
from fedntcp_common.protocol.describing import (
    Category,
    CountLevels,
    CountLevelsAtSite,
    DescribeAtSite,
    LevelsAreReleasable,
    LevelsAreSmall,
    SpreadIsReleasable,
)
from fedntcp_common.protocol.request import Part
from fedntcp_common.protocol.sparseness import TermsAreSparse
from fedntcp_common.protocol.training import Moments
from fedntcp_common.variables import Predictor
from fedntcp_server.batching import both, by_key, together
from fedntcp_server.cohort.arithmetic import combined
from fedntcp_server.consortium import Consortium
from fedntcp_server.results import CohortRow, Role, Summary
from fedntcp_server.training.scaling import Scaling
from fedntcp_server.validation.suppression import sites_to_ask

_Pools = dict[Role, Summary]
_Summaries = tuple[tuple[_Pools, dict[str, Summary]], list[Summary]]
_SMALL = Summary(reason="Withheld: a count is small, or a small one would follow by subtraction.")
_FEW_DIFFER = Summary(
    reason="Withheld: too few patients differ from the rest, or their values would follow by subtraction."
)
_ONE_SITE = Summary(reason="Tables by outcome are pooled only, and there is one site.")


async def summarise(consortium: Consortium, predictor: Predictor) -> CohortRow:
    levels = consortium.levels(predictor.name)
    dose = predictor.dose or "eqd2"
    if levels:
        summaries = await _levels(consortium, Category(variable=predictor.name, dose=dose, levels=len(levels)))
    else:
        summaries = await _spread(consortium, Inputs(terms=(predictor.name,), dose=dose))
    (pools, sites), by_outcome = summaries
    declared = consortium.study.all_variables.get(predictor.name)
    feature = parse_feature(predictor.name) if predictor.dose else None
    return CohortRow(
        variable=predictor.name,
        dose=predictor.dose,
        unit=feature.metric.unit if feature else declared.unit if declared else None,
        levels=list(levels),
        overall=combined(list(pools.values())) or combined(by_outcome) or (_SMALL if levels else _FEW_DIFFER),
        non_events=by_outcome[0],
        events=by_outcome[1],
        pools=pools,
        sites={site: sites.get(site) or _silent(consortium, site) for site in consortium.standings},
    )


def _silent(consortium: Consortium, site: str) -> Summary:
    return _SMALL if consortium.standings[site].status == "full" else Summary(reason=consortium.why_silent(site))


def _counted(counts: list[int]) -> Summary:
    return Summary(n=sum(counts), counts=counts)


async def _levels(consortium: Consortium, category: Category) -> _Summaries:
    federation = consortium.federation

    async def is_releasable(part: Part, by_outcome: bool = False) -> bool:
        return not (await federation.check(LevelsAreSmall(part=part, category=category, by_outcome=by_outcome))).item()

    async def table(part: Part, by_outcome: bool = False) -> list[Summary]:
        sums = await federation.total(CountLevels(part=part, category=category, by_outcome=by_outcome))
        return [_counted(row) for row in sums.counts.astype(int).tolist()]

    async def at_sites(pool: tuple[str, ...]) -> dict[str, Summary]:
        answers = await federation.each(LevelsAreReleasable(part=consortium.reporting(pool), category=category))
        asked = Part(sites=await sites_to_ask(consortium, pool, answers, is_releasable))
        replies = await federation.each(CountLevelsAtSite(part=asked, category=category))
        return {site: _counted(list(reply.counts)) for site, reply in replies.items()}

    async def by_place() -> tuple[_Pools, dict[str, Summary]]:
        pools = consortium.pools
        # One pool's table, taken from the table by outcome, would give the other's.
        if not all(await together(is_releasable(Part(sites=pool)) for pool in pools.values())):
            return dict.fromkeys(pools, _SMALL), {}
        tables, sites = await both(
            by_key({role: table(Part(sites=pool)) for role, pool in pools.items()}),
            together(at_sites(pool) for pool in pools.values()),
        )
        return {role: rows[0] for role, rows in tables.items()}, {
            site: own for pool in sites for site, own in pool.items()
        }

    async def by_outcome() -> list[Summary]:
        everyone = Part(sites=consortium.sites)
        if len(everyone.sites) < 2:
            return [_ONE_SITE] * 2
        return await table(everyone, True) if await is_releasable(everyone, True) else [_SMALL] * 2

    return await both(by_place(), by_outcome())


async def _spread(consortium: Consortium, inputs: Inputs) -> _Summaries:
    federation = consortium.federation
    term, dose = inputs.terms[0], inputs.dose

    async def moments(sites: tuple[str, ...], outcome: bool | None = None) -> Summary:
        scaling = Scaling.of(
            inputs, await federation.total(Moments(part=Part(sites=sites), inputs=inputs, outcome=outcome))
        )
        n = scaling.patients
        return Summary(n=n, mean=scaling.means[0], sd=scaling.sds[0] * np.sqrt(n / (n - 1)))

    async def is_releasable(part: Part, by_outcome: bool = False) -> bool:
        return not (await federation.check(TermsAreSparse(part=part, inputs=inputs, by_outcome=by_outcome))).item()

    async def describe(pool: tuple[str, ...]) -> tuple[Summary, dict[str, Summary]]:
        answers, dense = await both(
            federation.each(SpreadIsReleasable(part=consortium.reporting(pool), term=term, dose=dose)),
            is_releasable(Part(sites=pool)),
        )
        asked = Part(sites=await sites_to_ask(consortium, pool, answers, is_releasable))
        sites = dict.fromkeys(answers, _FEW_DIFFER) | {
            site: Summary(n=consortium.standings[site].patients, mean=reply.mean, sd=reply.sd)
            for site, reply in (await federation.each(DescribeAtSite(part=asked, term=term, dose=dose))).items()
        }
        if len(pool) == 1:
            return sites.get(pool[0]) or _silent(consortium, pool[0]), sites
        return await moments(pool) if dense else _FEW_DIFFER, sites

    described, dense_by_outcome = await both(
        by_key({role: describe(pool) for role, pool in consortium.pools.items()}),
        is_releasable(Part(sites=consortium.sites), by_outcome=True),
    )
    pools = {role: pooled for role, (pooled, _) in described.items()}
    sites = {site: summary for _, own in described.values() for site, summary in own.items()}
    if len(consortium.sites) < 2:
        return (pools, sites), [_ONE_SITE] * 2
    # The sums by outcome, less one pool's, are the other pool's.
    if not dense_by_outcome or any(summary.n is None for summary in pools.values()):
        return (pools, sites), [_FEW_DIFFER] * 2
    return (pools, sites), await together(moments(consortium.sites, outcome) for outcome in (False, True))
