"""Which points the cumulative incidence curves of a pool, its sites and its risk groups get.

Every interval has enough events, and so has what is left of the pool's curve when the others are subtracted. It all
follows from blinded checks, so a site can tell whether a curve is one that may leave.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fedntcp_common.outcomes.intervals import Range, all_full, full_ranges, merged_steps
from fedntcp_common.procedures.totals import Totals
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.follow_up import EventsAreFew, SumIncidence

K = TypeVar("K")


@dataclass(frozen=True)
class CurvePlan:
    totals: Totals
    steps: int
    pool: tuple[str, ...]
    judged: tuple[str, ...]
    """Those of the pool that were followed to the horizon. Both are sorted."""
    apart: tuple[str, ...]
    """Those of them that may have a curve of their own. The first are the first to lose points."""

    async def pooled(self) -> SumIncidence | None:
        """Its points are among those of a baseline hazard, which has the whole pool's events."""
        check = EventsAreFew(part=Part(sites=self.judged), steps=self.steps, apart=self.apart)
        rest = tuple(site for site in self.pool if site not in self.judged)
        full = await self._full([check, *(self._of_sites(own) for own in (self.pool, rest) if rest)])
        allowed = merged_steps(range(1, self.steps + 1), full[1] if rest else full[0])
        ends = merged_steps(allowed, set.intersection(*full)) or (self.steps,)
        return (
            SumIncidence(part=check.part, check=check, ends=ends, apart=self.apart) if all_full(ends, full[0]) else None
        )

    async def by_site(self, pooled: SumIncidence) -> dict[str, SumIncidence]:
        hidden = [site for site in self.judged if site not in self.apart]
        return await self._of_members(pooled, self.apart, hidden, self._of_sites)

    async def by_risk(self, pooled: SumIncidence, scores: str, starts: tuple[int, ...]) -> dict[int, SumIncidence]:
        """`starts` as in `EventsAreFew`."""

        def check(groups: Sequence[int]) -> EventsAreFew:
            return EventsAreFew(
                part=pooled.part, steps=self.steps, scores=scores, starts=starts, groups=tuple(sorted(groups))
            )

        return await self._of_members(pooled, range(len(starts) + 1), [], check)

    async def _of_members(
        self, pooled: SumIncidence, members: Sequence[K], hidden: list[K], check: Callable[[Sequence[K]], EventsAreFew]
    ) -> dict[K, SumIncidence]:
        """Each gets the most points at which the members who are left, taken together, have enough events too."""
        checks = {key: check([key]) for key in members}
        full = dict(zip(checks, await self._full(list(checks.values())), strict=True))
        rest, ends, curves = list(checks), pooled.ends, {}
        while ends and rest:
            able = [key for key in rest if all_full(ends, full[key])]
            others = [*hidden, *(key for key in rest if key not in able)]
            if able and others and not all_full(ends, *await self._full([check(others)])):
                del able[0]
            for key in able:
                curves[key] = pooled.model_copy(update={"part": checks[key].part, "check": checks[key], "ends": ends})
            rest = [key for key in rest if key not in able]
            fewer = [ends[:at] + ends[at + 1 :] for at in range(len(ends) - 1)]
            ends = max(fewer, key=lambda own: sum(_full_intervals(own, full[key]) for key in rest), default=())
        return curves

    def _of_sites(self, sites: Sequence[str]) -> EventsAreFew:
        return EventsAreFew(part=Part(sites=tuple(sorted(sites))), steps=self.steps)

    async def _full(self, checks: Sequence[EventsAreFew]) -> list[set[Range]]:
        """In one round."""
        if len(checks) < 2:
            return [full_ranges(self.steps, False, await self.totals.check(own)) for own in checks]
        half = len(checks) // 2
        first, second = await self.totals.both(self._full(checks[:half]), self._full(checks[half:]))
        return first + second


def _full_intervals(ends: tuple[int, ...], full: set[Range]) -> int:
    return len(full.intersection(zip((0, *ends), ends, strict=False)))
