"""Cumulative incidence curves of a pool, its sites and its risk groups. Every interval has enough events."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from fedntcp_common.outcomes.intervals import Range, all_full, full_ranges, merged_steps, steps_to, time_at
from fedntcp_common.outcomes.judged import share_of
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.follow_up import EventsAreFew, SumIncidence
from fedntcp_server.federation.batching import both, by_key, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import CalibrationGroup, Incidence, IncidenceCurve, RiskGroupCurve, Role
from fedntcp_server.validation.intervals import proportion_interval

K = TypeVar("K")
_RISK_GROUPS = 3


class Curves:
    """Of one pool. Its sites' curves and its groups' curves have only points that its own curve has."""

    def __init__(self, consortium: Consortium, role: Role) -> None:
        self._consortium, self._pool = consortium, consortium.pools[role]
        self._horizon = consortium.study.endpoint.horizon or 0
        self._steps = steps_to(self._horizon)
        self._judged = consortium.judged(self._pool)
        self._ends: tuple[int, ...] = ()

    async def by_site(self) -> Incidence | None:
        """It comes before `by_risk`. None if no site was followed to the horizon."""
        if not self._judged:
            return None
        rest = tuple(site for site in self._pool if site not in self._judged)
        whole, *others = await together(self._full(self._check(own)) for own in (self._pool, self._judged, rest) if own)
        # A baseline hazard has the first set of points, so these must be among them.
        allowed = merged_steps(range(1, self._steps + 1), whole)
        self._ends = merged_steps(allowed, whole.intersection(*others)) or (self._steps,)
        patients = {site: self._consortium.join_replies[site].patients or 0 for site in self._judged}
        if not all_full(self._ends, others[0]):
            return None
        pooled, sites = await both(
            self._curve(self._check(self._judged), self._ends), self._of_members(patients, self._check)
        )
        return Incidence(pooled=pooled, sites={site: sites[site] for site in self._judged if site in sites})

    async def by_risk(self, scores: str, groups: Sequence[CalibrationGroup]) -> list[RiskGroupCurve]:
        """The released groups, merged into three of about equal size."""
        sizes = np.array([group.n for group in groups])
        thirds = ((np.cumsum(sizes) - sizes / 2) * _RISK_GROUPS // sizes.sum()).astype(int)
        patients = {
            tuple(np.flatnonzero(thirds == own).tolist()): int(sizes[thirds == own].sum()) for own in set(thirds)
        }
        curves = await self._of_members(
            patients, lambda some: self._check(self._judged, scores, tuple(sorted(at for own in some for at in own)))
        )
        return [
            RiskGroupCurve(
                n=patients[own],
                mean_risk=np.average([groups[at].mean_risk for at in own], weights=sizes[list(own)]),
                **dict(curves[own]),
            )
            for own in sorted(curves)
        ]

    async def _of_members(
        self, patients: Mapping[K, int], check: Callable[[tuple[K, ...]], EventsAreFew]
    ) -> dict[K, IncidenceCurve]:
        """Each gets the most points at which the members who are left, taken together, have enough events too.

        Their curve follows from the pool's by subtraction. A member without a count gets no curve.
        """
        full = await by_key({key: self._full(check((key,))) for key, count in patients.items() if count})
        rest, ends = list(patients), self._ends
        chosen: dict[K, tuple[int, ...]] = {}
        while ends and full.keys() & rest:
            able = sorted((key for key in rest if all_full(ends, full.get(key, set()))), key=patients.__getitem__)
            others = tuple(key for key in rest if key not in able)
            if able and others and not all_full(ends, await self._full(check(others))):
                del able[0]
            chosen |= dict.fromkeys(able, ends)
            rest = [key for key in rest if key not in able]
            fewer = [ends[:at] + ends[at + 1 :] for at in range(len(ends) - 1)]
            ends = max(
                fewer, key=lambda own: sum(_full_intervals(own, full.get(key, set())) for key in rest), default=()
            )
        return await by_key({key: self._curve(check((key,)), ends) for key, ends in chosen.items()})

    def _check(self, sites: tuple[str, ...], scores: str | None = None, groups: tuple[int, ...] = ()) -> EventsAreFew:
        return EventsAreFew(part=Part(sites=sites), steps=self._steps, scores=scores, groups=groups)

    async def _full(self, check: EventsAreFew) -> set[Range]:
        return full_ranges(self._steps, False, await self._consortium.federation.check(check))

    async def _curve(self, check: EventsAreFew, ends: tuple[int, ...]) -> IncidenceCurve:
        sums = await self._consortium.federation.total(SumIncidence(part=check.part, check=check, ends=ends))
        shares = [share_of(own) for own in sums.shares]
        return IncidenceCurve(
            time=[time_at(end, self._horizon) for end in ends],
            risk=[risk for risk, _ in shares],
            risk_ci=[proportion_interval(*own) for own in shares],
            at_risk=sums.at_risk.round().tolist(),
        )


def _full_intervals(ends: tuple[int, ...], full: set[Range]) -> int:
    return len(full.intersection(zip((0, *ends), ends, strict=False)))
