"""A variable's counts by level, with no more levels merged than the privacy rules need.

Each table has at most one merged cell. It holds the levels that are small there, and one that is not, so that its count
says nothing of theirs. The cell only grows: from all patients to each outcome, and to each pool and then its sites.
What is left after any subtraction has been checked at the finer of the two tables, so no small count follows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import (
    MAX_MERGES,
    Category,
    CountLevels,
    CountLevelsAtSite,
    LevelsAreReleasable,
    LevelsAreSmall,
    SetsAreClose,
    WhichLevelsAreSmall,
)
from fedntcp_common.statistics.arrays import Bools
from fedntcp_common.variables.terms import factors_of
from fedntcp_server.federation.batching import both, by_key, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.coverage import Coverage, shows_few_in_levels
from fedntcp_server.results import Role, Summary
from fedntcp_server.validation.suppression import of_groups, sites_to_ask


@dataclass
class LevelTables:
    """Those that can be shown. Their counts are of the cells of `category`."""

    category: Category
    overall: Summary | None = None
    by_outcome: list[Summary] = field(default_factory=list)
    pools: dict[Role, Summary] = field(default_factory=dict)
    sites: dict[str, Summary] = field(default_factory=dict)


async def level_tables(consortium: Consortium, coverage: Coverage, category: Category, by_outcome: bool) -> LevelTables:
    pools = {role: Part(sites=own) for role, pool in consortium.pools.items() if (own := coverage.within(pool))}
    everyone, tabulator = Part(sites=coverage.sites), _Tabulator(consortium, category)
    # A fit shows the training sites' counts, so those of all patients would give the external sites'.
    apart = list(pools.values()) if len(pools) > 1 and tabulator.is_fitted else []
    if row := await tabulator.merged(category, [everyone, *apart]):
        return await tabulator.tables(row, everyone, pools, by_outcome)
    if apart and (row := await tabulator.merged(category, [pools["training"]])):
        tables = await tabulator.tables(row, pools["training"], {"training": pools["training"]}, False)
        return LevelTables(row, pools=tables.pools, sites=tables.sites)
    return LevelTables(category)


class _Tabulator:
    def __init__(self, consortium: Consortium, category: Category) -> None:
        self._consortium, self._federation = consortium, consortium.federation
        self._row = category
        self._counts = [0] * category.levels
        """Of the cell that each level is in, once all patients have been counted."""
        study, names = consortium.study, consortium.levels(category.variable)
        fitted = [
            term for spec in study.models.values() if spec.learns for term in spec.inputs(study.all_variables).terms
        ]
        self.is_fitted = any(term.name == category.variable for term in factors_of(fitted))
        terms = factors_of((*fitted, *study.subgroups))
        self._known = [names.index(term.level) for term in terms if term.name == category.variable and term.level]
        """The levels whose counts a fit or a subgroup shows. They would hide nothing."""

    async def tables(self, row: Category, everyone: Part, pools: dict[Role, Part], by_outcome: bool) -> LevelTables:
        self._row = row
        [overall] = await self._count(everyone, row)
        self._counts = [(overall.counts or [])[cell] or 0 for cell in row.cell_of_level]
        tables = LevelTables(row, overall)

        async def outcomes() -> None:
            if by_outcome and (category := await self.merged(row, [everyone], by_outcome=True)):
                tables.by_outcome = await self._count(everyone, category, by_outcome=True)

        async def of_pool(part: Part, category: Category) -> Summary:
            own, sites = await both(self._count(part, category), self._at_sites(part.sites, category))
            tables.sites |= sites
            return own[0]

        async def places() -> None:
            if len(pools) == 1:
                tables.pools = {role: overall.model_copy() for role in pools}
                tables.sites = await self._at_sites(everyone.sites, row)
            elif category := await self.merged(row, list(pools.values())):
                tables.pools = await by_key({role: of_pool(part, category) for role, part in pools.items()})

        await both(outcomes(), places())
        return tables

    async def merged(self, category: Category, parts: Sequence[Part], by_outcome: bool = False) -> Category | None:
        """With levels merged until the table of every part can be shown. None if only one cell would be left."""
        for merges in range(MAX_MERGES + 1):
            if all(await together(self._passes(part, category, by_outcome) for part in parts)):
                return category
            if merges == MAX_MERGES or not (wider := await self._wider(category, parts, by_outcome)):
                break
            category = wider
        return None

    async def _passes(self, part: Part, category: Category, by_outcome: bool = False) -> bool:
        if by_outcome:
            return not await shows_few_in_levels(self._federation, part, category)
        return not (await self._federation.check(LevelsAreSmall(part=part, category=category, by_outcome=False))).item()

    async def _small_cells(self, part: Part, category: Category, by_outcome: bool) -> Bools:
        small = self._federation.check(WhichLevelsAreSmall(part=part, category=category, by_outcome=by_outcome))
        if not by_outcome:
            return await small
        found, answers = await both(small, self._federation.check(SetsAreClose(part=part, of=(category,))))
        return found | SetsAreClose.close(answers)[1:]

    async def _wider(self, category: Category, parts: Sequence[Part], by_outcome: bool = False) -> Category | None:
        if category.cells == 2:
            return None
        cells = np.any(await together(self._small_cells(part, category, by_outcome) for part in parts), axis=0)
        small = {level for level, cell in enumerate(category.cell_of_level) if cells[cell]}
        merged = small.union(category.merged)
        others = [level for level in range(category.levels) if level not in merged]
        if others and merged == small:
            merged.add(min(others, key=self._cost))
        if not small or len(merged) == category.levels:
            return None
        return category.model_copy(update={"merged": tuple(sorted(merged))})

    def _cost(self, level: int) -> tuple[int, int]:
        """Before anything is counted, this picks the first level: a fit does so too, in this study or a later one."""
        return (1 + self._known.index(level) if level in self._known else 0), self._counts[level]

    async def _count(self, part: Part, category: Category, by_outcome: bool = False) -> list[Summary]:
        sums = await self._federation.total(CountLevels(part=part, category=category, by_outcome=by_outcome))
        return [self._summary(counts, category) for counts in sums.counts.astype(int).tolist()]

    def _summary(self, counts: Sequence[int], category: Category) -> Summary:
        blank = category.merged if category != self._row else ()
        cells = zip(self._row.cell_of_level, category.cell_of_level, strict=True)
        shown = {own: None if level in blank else counts[cell] for level, (own, cell) in enumerate(cells)}
        return Summary(n=sum(counts), counts=list(shown.values()))

    async def _at_sites(self, rest: tuple[str, ...], category: Category) -> dict[str, Summary]:
        """Sites that cannot show their table try again with more levels merged: as few as one of them needs."""
        consortium = self._consortium
        found: dict[str, Summary] = {}
        for merges in range(MAX_MERGES + 1):
            passes = partial(self._passes, category=category)
            answers, checked = await both(
                self._federation.each(LevelsAreReleasable(part=consortium.reporting(rest), category=category)),
                of_groups(consortium, rest, passes),
            )
            able = await sites_to_ask(consortium, rest, answers := answers | checked, passes)
            replies, sums = await both(
                self._federation.each(CountLevelsAtSite(part=consortium.reporting(able), category=category)),
                by_key({own: self._count(Part(sites=(own,)), category) for own in consortium.groups_among(able)}),
            )
            found |= {site: self._summary(reply.counts, category) for site, reply in replies.items()}
            found |= {group: own for group, [own] in sums.items()}
            rest = tuple(site for site in rest if site not in able)
            unable = [site for site, answer in answers.items() if not answer.releasable]
            if merges == MAX_MERGES:
                break
            options = await together(self._wider(category, [Part(sites=(site,))]) for site in unable)
            if not any(options):
                break
            category = max(filter(None, options), key=lambda option: option.cells)
        return found
