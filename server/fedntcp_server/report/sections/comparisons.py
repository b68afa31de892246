"""Paired tests of one model's AUC against another's."""

from collections.abc import Iterator, Sequence

from fedntcp_server.report.blocks import Block, Cell, Figure, Table, Text, grouped_rows
from fedntcp_server.report.charts import Heatmap
from fedntcp_server.report.views import STAGE_TITLES, Overview
from fedntcp_server.report.wording import estimate, missing, number, p_cell, sentences
from fedntcp_server.results import STAGES, Comparison, PairedTest, StageName

_MOST_PAIRS_IN_A_TABLE, _MOST_SITE_ROWS = 15, 24
_HEADER = ["Difference in AUC (95% CI)", "p"]
_UNADJUSTED = "p is from DeLong's paired test, and is not adjusted for the number of comparisons."


def comparisons(overview: Overview) -> Iterator[Block]:
    stages = {stage: own for stage in STAGES if (own := [c for c in overview.results.comparisons if c.stage == stage])}
    if "apparent" in stages and len(stages) > 1:
        del stages["apparent"]
        yield Text("Comparisons of apparent performance favour the larger model, so only the CSV file has them.")
    for stage, own in stages.items():
        title = STAGE_TITLES[stage].lower()
        if len(own) <= _MOST_PAIRS_IN_A_TABLE:
            rows = [[_pair(one), *_cells(one.pooled)] for one in own]
            yield Table(f"Differences in AUC in {title}.", ["Models", *_HEADER], rows, "comparisons", _UNADJUSTED)
        else:
            yield _matrix(overview, stage, own)
        if len(own[0].sites) > 1 and len(own) * len(own[0].sites) <= _MOST_SITE_ROWS:
            lines = grouped_rows((_pair(one), [[at, *_cells(test)] for at, test in one.sites.items()]) for one in own)
            yield Table(f"Differences in AUC at each site, in {title}.", ["Site", *_HEADER], lines, "comparisons")
    if any(len(one.sites) > 1 for one in overview.results.comparisons):
        yield Text("The file tables/comparisons.csv has every test at every site.")


def _pair(comparison: Comparison) -> str:
    return f"{comparison.first} minus {comparison.second}"


def _cells(test: PairedTest) -> list[Cell]:
    difference = missing(test.reason) if test.difference is None else estimate(test.difference, test.ci, 3)
    return [difference, p_cell(test.p_value, test.reason)]


def _matrix(overview: Overview, stage: StageName, own: Sequence[Comparison]) -> Figure:
    def entry(row: str, column: str) -> tuple[float | None, str]:
        test, sign = tests.get((row, column), (None, 1))
        if test is None or test.difference is None:
            return None, "–"
        mark = "*" if test.p_value is not None and test.p_value < 0.05 else ""
        return sign * test.difference, number(sign * test.difference) + mark

    tests: dict[tuple[str, str], tuple[PairedTest | None, int]] = {}
    for one in own:
        tests |= {(one.first, one.second): (one.pooled, 1), (one.second, one.first): (one.pooled, -1)}
    names = [view.name for view in overview.primary if any(view.name in pair for pair in tests)]
    cells = [[entry(row, column) for column in names[:index]] for index, row in enumerate(names)][1:]
    reasons = dict.fromkeys(one.pooled.reason or "" for one in own if one.pooled.difference is None)
    unpaired = "Two fixed models are compared in another stage." if len(tests) < len(names) * len(names[1:]) else ""
    return Figure(
        f"comparisons-{stage}",
        f"The AUC of the model in each row minus that of the model in each column, in {STAGE_TITLES[stage].lower()}.",
        Heatmap(names[1:], names[:-1], cells, strongest=0.2),
        sentences(f"An asterisk marks p < 0.05. {_UNADJUSTED} The CSV file has the intervals.", *reasons, unpaired),
        ["comparisons"],
        optional=len(names) > 20,
    )
