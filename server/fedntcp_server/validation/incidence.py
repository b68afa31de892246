"""Cumulative incidence curves of a pool, its sites and its risk groups."""

from collections.abc import Sequence

import numpy as np

from fedntcp_common.outcomes.intervals import steps_to, time_at
from fedntcp_common.outcomes.judged import share_of
from fedntcp_common.procedures.incidence import CurvePlan
from fedntcp_common.protocol.requests.follow_up import RISK_GROUPS, SumIncidence
from fedntcp_server.federation.batching import both, by_key
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import CalibrationGroup, Incidence, IncidenceCurve, RiskGroupCurve, Role
from fedntcp_server.validation.intervals import proportion_interval


class Curves:
    """Of one pool."""

    def __init__(self, consortium: Consortium, role: Role) -> None:
        self._federation, self._horizon = consortium.federation, consortium.study.endpoint.horizon or 0
        pool = tuple(sorted(consortium.pools[role]))
        judged = consortium.judged(pool)
        patients = {site: count for site in judged if (count := consortium.join_replies[site].patients)}
        apart = tuple(sorted(patients, key=patients.__getitem__))
        self._plan = CurvePlan(self._federation, steps_to(self._horizon), pool, judged, apart)
        self._pooled: SumIncidence | None = None

    async def by_site(self) -> Incidence | None:
        """It comes before `by_risk`. None if no site was followed to the horizon."""
        self._pooled = await self._plan.pooled() if self._plan.judged else None
        if not self._pooled:
            return None
        requests = await self._plan.by_site(self._pooled)
        pooled, sites = await both(
            self._curve(self._pooled), by_key({site: self._curve(requests[site]) for site in sorted(requests)})
        )
        return Incidence(pooled=pooled, sites=sites)

    async def by_risk(self, scores: str, groups: Sequence[CalibrationGroup]) -> list[RiskGroupCurve]:
        """The released groups, merged into three of about equal size."""
        if not self._pooled:
            return []
        sizes = np.array([group.n for group in groups])
        thirds = (np.cumsum(sizes) - sizes / 2) * RISK_GROUPS // sizes.sum()
        starts = np.flatnonzero(np.diff(thirds)) + 1
        requests = await self._plan.by_risk(self._pooled, scores, tuple(starts.tolist()))
        curves = await by_key({number: self._curve(requests[number]) for number in sorted(requests)})
        patients, risks = np.add.reduceat([sizes, sizes * [group.mean_risk for group in groups]], [0, *starts], axis=1)
        return [
            RiskGroupCurve(n=round(patients[number]), mean_risk=risks[number] / patients[number], **dict(curve))
            for number, curve in curves.items()
        ]

    async def _curve(self, request: SumIncidence) -> IncidenceCurve:
        sums = await self._federation.total(request)
        shares = [share_of(own) for own in sums.shares]
        return IncidenceCurve(
            time=[time_at(end, self._horizon) for end in request.ends],
            risk=[risk for risk, _ in shares],
            risk_ci=[proportion_interval(*own) for own in shares],
            at_risk=(np.rint(sums.at_risk.clip(0) / self._federation.min_count) * self._federation.min_count).tolist(),
        )
