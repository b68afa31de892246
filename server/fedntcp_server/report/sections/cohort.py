"""The cohort table by outcome and by site, each variable's shift between sites, and the correlations."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from fedntcp_common.io.lists import some
from fedntcp_server.report.blocks import Block, Cell, Data, Figure, Footnotes, Section, Table, Text
from fedntcp_server.report.charts.arrangement import annotated
from fedntcp_server.report.charts.heatmap import Entry, heatmap
from fedntcp_server.report.records import flat, joined_reasons
from fedntcp_server.report.views import batches, cluster_of, joined_sites
from fedntcp_server.report.wording import DOSES, missing, number_cell, p_value, share, significant
from fedntcp_server.results import CohortRow, Correlations, Results, Role, Summary

MAX_ROWS = 60
MAX_CLUSTER_ROWS = 6
_SITES_IN_A_TABLE, _SITES_IN_A_FIGURE = 6, 21
_SUMMARIES = "Values are mean (standard deviation) or patients (%)."


def cohort(results: Results) -> Section:
    rows = results.cohort.rows
    if not rows:
        return Section("Cohort")
    clusters = [row for row in rows if cluster_of(row.variable)]
    shown = [row for row in rows if len(clusters) <= MAX_CLUSTER_ROWS or not cluster_of(row.variable)][:MAX_ROWS]
    shown = shown or rows[:MAX_CLUSTER_ROWS]
    blocks: list[Block] = []
    if len(shown) < len(rows):
        blocks.append(Text(f"The page shows {len(shown)} of {len(rows)} variables. The CSV files hold them all."))
    blocks += map(Text, coverage_notes(shown))
    blocks += _by_outcome(rows, shown), *_by_site(results, shown), *_shift(results, shown)
    if correlations := results.cohort.correlations:
        blocks.append(_correlations(correlations, {row.variable for row in rows} - {row.variable for row in shown}))
    elif reason := results.cohort.reasons.get("correlations"):
        blocks.append(Text(f"Correlations between predictors are not shown. {reason}"))
    return Section("Cohort", blocks)


def coverage_notes(rows: Sequence[CohortRow]) -> Iterator[str]:
    """Which patients the summaries and subgroups of these variables cover, unless that is all of them."""
    if names := [row.variable for row in rows if not row.complete]:
        yield (
            f"Some patients have no value of {some(names)}, which no model uses. They stay in the study. Each such "
            "variable's summaries, correlations and subgroups cover only patients who have a value."
        )
    if names := [row.variable for row in rows if row.set_aside != "nobody"]:
        yield (
            f"So few patients lack {some(names)} that subtraction would have shown them. Their sites therefore left "
            "out further patients, chosen at random, and fewer are covered than have a value."
        )


def _label(row: CohortRow) -> str:
    details = ", ".join(filter(None, (row.unit, DOSES[row.dose] if row.dose and row.unit != "cc" else None)))
    return f"{row.variable} ({details})" if details else row.variable


def _key(row: CohortRow) -> dict[str, object]:
    return {"variable": row.variable, "unit": row.unit, "dose": row.dose}


def _cell(summary: Summary, level: int | None) -> Cell:
    if summary.counts and level is not None:
        if (count := summary.counts[level]) is None:
            return missing("Blank: this count or another blank one in the column is small.")
        return share(count, summary.n or 0)
    if summary.mean is None or summary.sd is None:
        return missing(summary.reason)
    return f"{significant(summary.mean)} ({significant(summary.sd)})"


def _lines(row: CohortRow, summaries: Sequence[Summary], tests: Sequence[Cell] = ()) -> list[list[Cell]]:
    lines = _value_lines(row, summaries, tests)
    if not row.complete:
        label = "Patients with a value" if row.set_aside == "nobody" else "Patients covered"
        lines.append([f"\u2003{label}", *(_size([summary]) for summary in summaries), *[""] * len(tests)])
    return lines


def _value_lines(row: CohortRow, summaries: Sequence[Summary], tests: Sequence[Cell]) -> list[list[Cell]]:
    """A variable with two levels needs only its second."""
    if len(row.levels) > 2:
        return [
            [row.variable, *[""] * len(summaries), *tests],
            *(
                [f"\u2003{level}", *(_cell(summary, index) for summary in summaries), *[""] * len(tests)]
                for index, level in enumerate(row.levels)
            ),
        ]
    label = f"{row.variable}: {row.levels[1]}" if row.levels else _label(row)
    return [[label, *(_cell(summary, 1 if row.levels else None) for summary in summaries), *tests]]


def _records(row: CohortRow, summary: Summary) -> Iterator[dict[str, object]]:
    for index, level in enumerate(row.levels or [""]):
        count = summary.counts[index] if summary.counts else None
        percent = 100 * count / summary.n if count is not None and summary.n else None
        yield {"level": level, "count": count, "percent": percent} | flat(summary, ("n", "mean", "sd"))


def _size(summaries: Sequence[Summary]) -> Cell:
    return next((f"{summary.n:,}" for summary in summaries if summary.n), missing(summaries[0].reason))


def _headcounts(summaries: Sequence[Iterable[Summary]], padding: int = 0) -> list[list[Cell]]:
    """The first line of a table, from the variables that every patient has."""
    return [["Patients", *map(_size, zip(*summaries, strict=True)), *[""] * padding]] if summaries else []


def _by_outcome(rows: Sequence[CohortRow], shown: Sequence[CohortRow]) -> Table:
    def groups(row: CohortRow) -> dict[str, Summary]:
        return {"all": row.overall, "non_events": row.non_events, "events": row.events}

    records = []
    for row in rows:
        tests = flat(row, ("p_value", "cohens_d", "spearman"))
        for group, summary in groups(row).items():
            for record in _records(row, summary):
                reasons = " ".join(filter(None, (summary.reason, joined_reasons(row.reasons))))
                records.append(_key(row) | {"group": group} | record | tests | {"reasons": reasons})
    lines = _headcounts([groups(row).values() for row in rows if row.complete], padding=3)
    for row in shown:
        p = missing(row.reasons.get("p_value")) if row.p_value is None else p_value(row.p_value)
        effects = (number_cell(getattr(row, name), row.reasons.get(name)) for name in ("cohens_d", "spearman"))
        lines += _lines(row, list(groups(row).values()), [p, *effects])
    return Table(
        "Patients of all sites, by outcome.",
        ["Variable", "All", "Without the event", "With the event", "p", "Cohen's d", "Spearman's ρ"],
        lines,
        Data("cohort_by_outcome", records),
        f"{_SUMMARIES} p is from the Mann-Whitney or the chi-squared test. d is positive where patients with the "
        "event have the higher value. ρ is the correlation with the outcome.",
    )


def _by_site(results: Results, shown: Sequence[CohortRow]) -> Iterator[Table]:
    def places(row: CohortRow) -> dict[str, Summary]:
        pools = {f"{role.capitalize()} (pooled)": own for role, own in row.pools.items() if _is_pool(results, role)}
        return pools | {site: row.sites[site] for site in joined_sites(results)}

    if len(joined_sites(results)) < 2:
        return
    data = Data(
        "cohort_by_site",
        [
            _key(row) | {"site": place} | record
            for row in results.cohort.rows
            for place, summary in places(row).items()
            for record in _records(row, summary)
        ],
    )
    summaries = [places(row) for row in shown]
    complete = [own for row, own in zip(shown, summaries, strict=True) if row.complete]
    parts = batches(list(summaries[0]), _SITES_IN_A_TABLE)
    for index, part in enumerate(parts):
        lines = _headcounts([[own[place] for place in part] for own in complete])
        for row, own in zip(shown, summaries, strict=True):
            lines += _lines(row, [own[place] for place in part])
        caption = f"Patients by site, part {index + 1} of {len(parts)}." if len(parts) > 1 else "Patients by site."
        yield Table(caption, ["Variable", *part], lines, data, _SUMMARIES)


def _is_pool(results: Results, role: Role) -> bool:
    return role in results.pools and len(results.pools[role].sites) > 1


def _shifts(results: Results, row: CohortRow) -> Mapping[str, tuple[float | None, str]]:
    """Each with the reason for it, should it be null."""
    undefined = "Undefined: there is no other training site, its values are withheld, or the variable is constant."
    shifts = {site: (row.shift.get(site), row.sites[site].reason or undefined) for site in joined_sites(results)}
    if "training" in results.pools and _is_pool(results, "external"):
        shifts["External (pooled)"] = row.external_shift, row.pools["external"].reason or undefined
    return shifts


def _shift(results: Results, shown: Sequence[CohortRow]) -> Iterator[Figure]:
    if len(joined_sites(results)) < 2:
        return
    data = Data(
        "shift",
        [
            _key(row) | {"site": place, "standardised_difference": value, "reasons": reason if value is None else ""}
            for row in results.cohort.rows
            for place, (value, reason) in _shifts(results, row).items()
        ],
    )
    shifts = [_shifts(results, row) for row in shown]
    others = "training sites, itself left out" if "training" in results.pools else "other sites"
    for part in batches(list(shifts[0]), _SITES_IN_A_FIGURE):
        footnotes = Footnotes()
        cells = [[_entry(*own[place], footnotes) for place in part] for own in shifts]
        yield Figure(
            "shift",
            f"Shift of each variable: a site's standardised difference from the {others}.",
            annotated(heatmap([_label(row) for row in shown], part, cells, strongest=1), footnotes.lines()),
            "Positive where the site has the higher mean or share. With three or more levels, the largest difference.",
            [data],
        )


def _entry(value: float | None, reason: str, footnotes: Footnotes) -> Entry:
    return value, footnotes.inline(number_cell(value, reason))


def _correlations(correlations: Correlations, hidden: Collection[str]) -> Figure:
    names, rho = correlations.variables, correlations.spearman

    def reason(i: int, j: int) -> str:
        if (min(i, j), max(i, j)) in correlations.withheld:
            return "Withheld: it would show the few patients who lack a value, or only one site has both variables."
        return "Undefined: a variable is constant." if rho[i][j] is None else ""

    records = [
        {"first": names[i], "second": names[j], "spearman": rho[i][j], "reasons": reason(i, j)}
        for i, j in combinations(range(len(names)), 2)
    ]
    shown = [index for index, name in enumerate(names) if name not in hidden]
    shown = shown if len(shown) > 1 else list(range(len(names)))[:MAX_CLUSTER_ROWS]
    labels, footnotes = [names[index] for index in shown], Footnotes()
    cells = [[_entry(rho[i][j], reason(i, j), footnotes) for j in shown if j < i] for i in shown[1:]]
    return Figure(
        "correlations",
        "Spearman correlations of the continuous variables, over all sites' patients who have both values.",
        annotated(heatmap(labels[1:], labels[:-1], cells, strongest=1), footnotes.lines()),
        data=[Data("correlations", records)],
    )
