"""Pooled groups by predicted risk. Blinded checks settle the boundaries, so no small count is ever received."""

from collections.abc import Sequence

import numpy as np

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.risk_groups import (
    POOLED_GROUP_COUNTS,
    Cut,
    CutsAreClose,
    CutsAreNested,
    GapsAreSmall,
    GroupsAreSmall,
    GroupTotals,
)
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.statistics.links import expit
from fedntcp_common.statistics.ranks import bin_of
from fedntcp_server.federation.batching import both, by_key, together
from fedntcp_server.federation.federation import Federation
from fedntcp_server.validation.metrics import Grouping
from fedntcp_server.validation.pooled import PooledScores

_CELLS = max(POOLED_GROUP_COUNTS)


async def is_releasable(federation: Federation, part: Part, cuts: Sequence[Cut]) -> bool:
    return not (await federation.check(GroupsAreSmall(part=part, cuts=tuple(cuts)))).item()


async def pooled_groupings(
    federation: Federation, all_scores: Sequence[PooledScores], for_calibration: Sequence[bool], threshold_logit: float
) -> list[Grouping]:
    """The scores are of the same patients. Where two cuts clash, a threshold stays, and else the earlier one."""
    if not all_scores:
        return []
    part = all_scores[0].part
    at_threshold = [Cut(name=pooled_scores.scores.name, logit=threshold_logit) for pooled_scores in all_scores]
    weighted = all_scores[0].weighted  # then there is no table at the threshold
    allowed = await by_key({cut: is_releasable(federation, part, [cut]) for cut in at_threshold if not weighted})
    thresholds = [[cut] if allowed.get(cut) else [] for cut in at_threshold]
    probes = [
        _probes(pooled_scores) if own else [] for pooled_scores, own in zip(all_scores, for_calibration, strict=True)
    ]
    cuts = tuple(dict.fromkeys(cut for own in thresholds + probes for cut in own))
    chosen, subset = await both(
        together(_finest(federation, *own) for own in zip(all_scores, probes, thresholds, strict=True)),
        federation.check(CutsAreNested(part=part, cuts=cuts)),
    )
    subset = subset.reshape(len(cuts), len(cuts))
    nested, same = subset | subset.T, subset & subset.T
    position = {cut: index for index, cut in enumerate(cuts)}
    wanted = list(dict.fromkeys(position[cut] for own in thresholds + chosen for cut in own))
    kept = {cuts[index] for index in await _without_clashes(federation, part, cuts, wanted, subset)}

    async def grouping(index: int) -> Grouping:
        own = [position[cut] for cut in probes[index]]
        # A model that ranks the patients like an earlier one, as after recalibration, loses its cuts to it. It can use
        # that model's instead, since they are then cuts of its own risks too.
        twins = (
            earlier for earlier in range(index) if _rank_alike(own, [position[cut] for cut in probes[earlier]], subset)
        )
        usable_cuts, checked = [cut for cut in chosen[index] if cut in kept], chosen[index]
        borrowed = [
            cut
            for cut in chosen[next(twins, index)]
            if cut in kept
            and nested[position[cut], [position[other] for other in chosen[index]]].all()
            and not same[position[cut], [position[other] for other in usable_cuts]].any()
        ]
        if borrowed and await is_releasable(federation, part, usable_cuts + borrowed):
            checked = usable_cuts = usable_cuts + borrowed
        name = all_scores[index].scores.name
        sums = await federation.total(
            GroupTotals(part=part, name=name, cuts=tuple(usable_cuts), checked=tuple(checked), weighted=weighted)
        )
        below = None
        if at_threshold[index] in usable_cuts:
            below = int(subset[position[at_threshold[index]], [position[cut] for cut in usable_cuts]].sum())
        return Grouping(sums.groups(), below, for_calibration[index])

    return await together(grouping(index) for index in range(len(all_scores)))


def _balance(pooled_scores: PooledScores) -> Floats:
    """The share of the outcome's variance up to each edge. Equal shares have enough of both outcomes, if any have."""
    risks = expit(pooled_scores.calibrated_logits.clip(-12, 12))
    variance = np.cumsum(pooled_scores.counts * risks * (1 - risks))
    return np.asarray(variance[:-1] / variance[-1])


def _probes(pooled_scores: PooledScores) -> list[Cut]:
    """The boundaries of the finest grouping. Every coarser one is a choice from them."""
    balance = _balance(pooled_scores)
    edges = np.abs(balance - np.arange(1, _CELLS)[:, None] / _CELLS).argmin(axis=1)
    return [
        Cut(name=pooled_scores.scores.name, logit=logit) for logit in pooled_scores.histogram.request.edges()[edges]
    ]


async def _finest(
    federation: Federation, pooled_scores: PooledScores, probes: list[Cut], threshold: list[Cut]
) -> list[Cut]:
    """Each grouping is checked as a whole: answers about single groups would add up to their counts."""
    if not probes:
        return threshold
    balance, edges = _balance(pooled_scores), pooled_scores.histogram.request.edges()

    def share(cut: Cut) -> float:
        return float(balance[max(bin_of(np.array([cut.logit]), edges)[0] - 1, 0)])

    def boundaries(groups: int) -> tuple[Cut, ...]:
        cuts = {share(cut): cut for cut in (probes[round(_CELLS * i / groups) - 1] for i in range(1, groups))}
        taken = [share(cut) for cut in threshold]
        clear = (cut for at, cut in cuts.items() if 0 < at < 1 and all(abs(at - near) > 0.6 / groups for near in taken))
        return (*threshold, *clear)

    options = sorted(dict.fromkeys(map(boundaries, POOLED_GROUP_COUNTS)), key=len, reverse=True)
    passed = await together(is_releasable(federation, pooled_scores.part, cuts) for cuts in options)
    return next((list(cuts) for cuts, ok in zip(options, passed, strict=True) if ok), threshold)


async def _without_clashes(
    federation: Federation, part: Part, cuts: tuple[Cut, ...], wanted: list[int], subset: Bools
) -> list[int]:
    """Two models' cuts clash if one lies within the other and few events or non-events lie between them.

    The sites have given their own groups by now, so a cut that is close to those is dropped too.
    """
    if not wanted:
        return []
    pairs = [
        (outer, inner)
        for outer in wanted
        for inner in wanted
        if cuts[outer].name != cuts[inner].name and subset[inner, outer] and not subset[outer, inner]
    ]
    gaps = GapsAreSmall(part=part, cuts=cuts, pairs=np.array(pairs, np.int64).reshape(-1, 2))
    small, close = await both(
        federation.check(gaps), federation.check(CutsAreClose(part=part, cuts=tuple(cuts[index] for index in wanted)))
    )
    clash = np.zeros_like(subset)
    clash[tuple(gaps.pairs.T)] = small
    kept: list[int] = []
    for index, is_close in zip(wanted, close, strict=True):
        if not (is_close or clash[index, kept].any() or clash[kept, index].any()):
            kept.append(index)
    return kept


def _rank_alike(first: list[int], second: list[int], subset: Bools) -> bool:
    return bool(first and second) and bool((subset[np.ix_(first, second)] | subset[np.ix_(second, first)].T).all())
