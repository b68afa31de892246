"""Paired tests of one model's AUC against another's."""

from collections.abc import Sequence

from fedntcp_server.report.blocks import (
    Block,
    Cell,
    Collapsible,
    Data,
    Figure,
    Footnotes,
    Section,
    Table,
    Text,
    grouped_rows,
)
from fedntcp_server.report.charts.arrangement import annotated
from fedntcp_server.report.charts.heatmap import Entry, heatmap
from fedntcp_server.report.records import flat
from fedntcp_server.report.views import STAGE_TITLES
from fedntcp_server.report.wording import estimate, missing, number, number_cell, p_value
from fedntcp_server.results import STAGES, Comparison, PairedTest, Results, StageName

MAX_PAIRS_IN_A_TABLE = 15
MAX_SITE_ROWS = 200
_HEADER = ["Difference in AUC (95% CI)", "z", "p"]
_UNADJUSTED = "p is from DeLong's paired test, and is not adjusted for the number of comparisons."


def comparisons(results: Results) -> Section:
    records = [
        {"stage": own.stage, "first": own.first, "second": own.second, "scope": "site" if site else "pooled"}
        | {"site": site}
        | flat(test, ("difference", "se", "ci", "z", "p_value"))
        for own in results.comparisons
        for site, test in ((None, own.pooled), *own.sites.items())
    ]
    data = Data("comparisons", records)
    stages = {stage: own for stage in STAGES if (own := [c for c in results.comparisons if c.stage == stage])}
    clustered = {name for name, model in results.models.items() if model.connectivity}
    blocks: list[Block] = []
    if "apparent" in stages and len(stages) > 1:
        del stages["apparent"]
        blocks.append(Text("Comparisons of apparent performance favour the larger model, so only the CSV has them."))
    for stage, own in stages.items():
        if len(own) <= MAX_PAIRS_IN_A_TABLE:
            blocks.append(_table(stage, own, data))
        else:
            blocks.append(_matrix(stage, own, list(results.models), data))
            if across := [one for one in own if (one.first in clustered) != (one.second in clustered)]:
                title = f"{STAGE_TITLES[stage]}: cluster models against the others"
                blocks.append(Collapsible(title, [_table(stage, across, data)]))
        if len(own[0].sites) > 1:
            blocks.append(_by_site(stage, own, data))
    return Section("Comparisons", blocks)


def _cells(test: PairedTest) -> list[Cell]:
    return [
        missing(test.reason) if test.difference is None else estimate(test.difference, test.ci, 3),
        number_cell(test.z, test.reason),
        missing(test.reason) if test.p_value is None else p_value(test.p_value),
    ]


def _reading(comparison: Comparison) -> str:
    test = comparison.pooled
    if test.p_value is None or test.difference is None:
        return "not tested"
    if test.p_value >= 0.05:
        return "no clear difference"
    return f"{comparison.first if test.difference > 0 else comparison.second} is higher"


def _table(stage: StageName, own: Sequence[Comparison], data: Data) -> Table:
    return Table(
        f"The first model's AUC less the second's, pooled over sites: {STAGE_TITLES[stage].lower()}.",
        ["First", "Second", "Reading", *_HEADER],
        [[one.first, one.second, _reading(one), *_cells(one.pooled)] for one in own],
        data,
        _UNADJUSTED,
        text_columns=3,
    )


def _by_site(stage: StageName, own: Sequence[Comparison], data: Data) -> Block:
    if sum(len(one.sites) for one in own) > MAX_SITE_ROWS:
        return Text(f"Each site's own tests are too many for the page. They are in tables/{data.name}.csv.")
    rows = grouped_rows(
        (f"{one.first} less {one.second}", [[site, *_cells(test)] for site, test in one.sites.items()]) for one in own
    )
    caption = f"Differences in AUC at each site: {STAGE_TITLES[stage].lower()}."
    table = Table(caption, ["Site", *_HEADER], rows, data, _UNADJUSTED)
    return Collapsible(f"{STAGE_TITLES[stage]}, at each site", [table], open=len(own) == 1)


def _matrix(stage: StageName, own: Sequence[Comparison], models: Sequence[str], data: Data) -> Figure:
    def entry(row: str, column: str) -> Entry:
        if (test := tests.get((column, row))) is None:
            return None, footnotes.inline(missing("Both models are fixed, and are compared in another stage."))
        if test.difference is None:
            return None, footnotes.inline(missing(test.reason))
        mark = "*" if test.p_value is not None and test.p_value < 0.05 else ""
        return -test.difference, number(-test.difference) + mark

    footnotes = Footnotes()
    tests = {(one.first, one.second): one.pooled for one in own}
    names = sorted({name for pair in tests for name in pair}, key=models.index)
    cells = [[entry(row, column) for column in names[:index]] for index, row in enumerate(names)][1:]
    return Figure(
        f"comparisons-{stage}",
        f"The row's AUC less the column's, pooled over sites: {STAGE_TITLES[stage].lower()}.",
        annotated(heatmap(names[1:], names[:-1], cells, strongest=0.2), ["* p < 0.05.", *footnotes.lines()]),
        f"{_UNADJUSTED} The CSV has the intervals.",
        [data],
    )
