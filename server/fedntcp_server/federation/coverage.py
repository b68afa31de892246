"""Which patients each variable's summaries cover, and what can be released without showing those left out.

Where a variable lacks values, its summaries, taken from the totals, describe the patients without one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import Category, LevelsAreSmall, SetsAreClose
from fedntcp_common.protocol.requests.ranks import Column
from fedntcp_common.variables.declarations import Predictor
from fedntcp_server.federation.batching import both
from fedntcp_server.federation.federation import Federation


@dataclass
class Coverage:
    column: Column
    sites: tuple[str, ...]
    """Where any patient has a value."""
    partial: tuple[str, ...] = ()
    """Those of them where some patient has none."""
    complete: bool = True
    not_by_outcome: str | None = None
    """Why nothing can be split by outcome, if so."""
    correlated: bool = True
    """False where the sums behind its correlations, less those of another variable, would be a few patients'."""
    not_with: set[Predictor] = field(default_factory=set)
    """The earlier variables that it cannot be correlated with, since few patients lack only one of the two, or both."""

    def within(self, sites: Iterable[str]) -> tuple[str, ...]:
        return tuple(site for site in sites if site in self.sites)

    async def shows_few(self, federation: Federation, sites: Iterable[str], by_outcome: bool = False) -> bool:
        """Whether a sum over these sites, set against their totals, would show a few patients."""
        asked = Part(sites=tuple(site for site in sites if site in self.partial))
        if not asked.sites or self.column.set_aside == "by_outcome":
            return False
        if self.column.set_aside == "by_count" and not by_outcome:
            return False
        check = SetsAreClose(part=asked, of=(self.column,), by_outcome=by_outcome)
        return check.any_close(await federation.check(check))


async def shows_few_in_levels(federation: Federation, part: Part, category: Category) -> bool:
    """Whether a level has few events or non-events, or differs by few of them from some of the sites together."""
    small, close = await both(
        federation.check(LevelsAreSmall(part=part, category=category, by_outcome=True)),
        federation.check(SetsAreClose(part=part, of=(category,))),
    )
    return bool(small.item()) or SetsAreClose.any_close(close)
