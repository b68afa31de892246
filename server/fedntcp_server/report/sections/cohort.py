"""Table 1, the cohort by outcome and by site, each variable's shift between sites, and the correlations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from fedntcp_common.io.lists import some
from fedntcp_server.report.blocks import Block, Cell, Figure, Row, Table, Text
from fedntcp_server.report.charts import Heatmap
from fedntcp_server.report.labels import Labels, cluster_of
from fedntcp_server.report.views import Overview, batches
from fedntcp_server.report.wording import (
    by_reason,
    capitalised,
    count_cell,
    decimals_of,
    missing,
    number,
    number_cell,
    p_cell,
    sentences,
    share,
)
from fedntcp_server.results import CohortRow, Correlations, IncidenceCurve, Role, Summary

_MOST_VARIABLES, _MOST_CLUSTERS, _MOST_MAIN_LINES = 60, 6, 32
_COLUMNS_IN_A_TABLE, _SITES_IN_A_FIGURE = 6, 16
_BLANK = "Withheld: one of this variable's withheld counts is small. Together they hold the rest of the patients."
_NO_QUARTILES = "Withheld: there are too few patients, or too few different values."
_SUMMARIES = "Values are mean (standard deviation) or number of patients (%)."


class _Column(NamedTuple):
    title: str
    summary: Callable[[CohortRow], Summary]
    n: int | None
    events: int | None
    reason: str | None = None
    incidence: IncidenceCurve | None = None


def _shown(overview: Overview) -> list[CohortRow]:
    """Dozens of cluster sizes are left to the CSV files."""
    rows = overview.results.cohort.rows
    few_clusters = sum(bool(cluster_of(row.variable)) for row in rows) <= _MOST_CLUSTERS
    shown = [row for row in rows if few_clusters or not cluster_of(row.variable)]
    return shown[:_MOST_VARIABLES] or rows[:_MOST_CLUSTERS]


def _in_table_one(overview: Overview) -> list[CohortRow]:
    rows = _shown(overview)
    lines = accumulate(len(_lines(overview.labels, row, [_everyone(overview)])) for row in rows)
    return [row for row, total in zip(rows, lines, strict=True) if total <= _MOST_MAIN_LINES]


def _everyone(overview: Overview) -> _Column:
    pools = overview.results.pools.values()
    n, events = sum(pool.n or 0 for pool in pools), sum(pool.events or 0 for pool in pools)
    curves = [own.pooled for own in overview.results.incidence.values()] if len(pools) == 1 else []
    return _Column("All patients", lambda row: row.overall, n, events, incidence=next(iter(curves), None))


def _outcomes(overview: Overview) -> list[_Column]:
    everyone = _everyone(overview)
    return [
        _Column("Without the event", lambda row: row.non_events, (everyone.n or 0) - (everyone.events or 0), None),
        _Column("With the event", lambda row: row.events, everyone.events, None),
    ]


def _outcome_note(overview: Overview) -> str:
    if not (horizon := overview.labels.horizon):
        return ""
    return f"Patients “without the event” by {horizon} include those who were censored or had a competing event."


def _site(overview: Overview, name: str) -> _Column:
    site = overview.results.sites[name]
    title = f"{name} (external)" if site.role == "external" and overview.views else name
    curves = overview.results.incidence.get(site.role)
    return _Column(
        title, lambda row: row.sites[name], site.n, site.events, site.reason, curves.sites.get(name) if curves else None
    )


def _pool(overview: Overview, role: Role) -> _Column:
    pool = overview.results.pools[role]
    if len(pool.sites) == 1:
        return _site(overview, pool.sites[0])
    curves, title = overview.results.incidence.get(role), f"{len(pool.sites)} {role} sites"
    return _Column(title, lambda row: row.pools[role], pool.n, pool.events, None, curves.pooled if curves else None)


def _main_columns(overview: Overview) -> list[_Column]:
    """Each site if they fit across the page; if not, training against external sites, or else the two outcomes."""
    if 1 < len(overview.sites) < _COLUMNS_IN_A_TABLE:
        return [_site(overview, name) for name in overview.sites]
    pools = overview.results.pools
    return [_pool(overview, role) for role in pools] if len(pools) > 1 else _outcomes(overview)


def table_one(overview: Overview) -> Iterator[Block]:
    if not overview.sites:
        return
    rows, total = _in_table_one(overview), len(overview.results.cohort.rows)
    rest = f"This table has {len(rows)} of the {total} variables; the supplement and its CSV files have the others."
    columns = [_everyone(overview), *_main_columns(overview)]
    yield _table(overview, "Characteristics of the patients.", rows, columns, rest if len(rows) < total else "")


def coverage_notes(labels: Labels, rows: Sequence[CohortRow]) -> Iterator[str]:
    """Which patients the summaries and subgroups of these variables cover, unless that is all of them."""
    if names := [labels.name(row.variable) for row in rows if not row.complete]:
        yield (
            f"Some patients have no value of {some(names)}. They stay in the study. Patients with a value are the "
            "basis of each summary and subgroup, which never use imputed values."
        )
    if names := [labels.name(row.variable) for row in rows if row.set_aside != "nobody"]:
        yield (
            f"Very few patients lack {some(names)}, and subtraction could have identified them. To prevent that, their "
            "sites left a few more patients, chosen at random, out of the results for that variable."
        )


def _table(overview: Overview, caption: str, rows: Sequence[CohortRow], columns: Sequence[_Column], note: str) -> Table:
    def events(column: _Column) -> Cell:
        if column.n and column.events is not None:
            return overview.labels.events(column.events, column.n)
        return missing(column.reason) if column.reason else ""

    def incidence(column: _Column) -> str:
        curve = column.incidence
        return "{:.0%}{}({:.0%} to {:.0%})".format(curve.risk[-1], gap, *curve.risk_ci[-1]) if curve else ""

    gap, by_outcome = "\n" if len(columns) > 4 else " ", columns[-1].title == "With the event"
    lines: list[Row] = [
        ["Patients", *(count_cell(own.n, own.reason) for own in columns)],
        [f"Outcome: {overview.labels.outcome}", *map(events, columns)],
    ]
    if any(own.incidence for own in columns):
        lines.append(["\u2003Cumulative incidence (95% CI)", *map(incidence, columns)])
    lines += (line for row in rows for line in _lines(overview.labels, row, columns))
    csv = "cohort_by_outcome" if by_outcome else "cohort_by_site"
    merged = [overview.labels.name(row.variable) for row in rows if row.merged_levels]
    rare = f"Some levels of {some(merged)} have few patients, and are shown together." if merged else ""
    note = sentences(
        _SUMMARIES, _outcome_note(overview) if by_outcome else "", rare, *coverage_notes(overview.labels, rows), note
    )
    return Table(caption, ["", *(own.title for own in columns)], lines, csv, note)


def _lines(labels: Labels, row: CohortRow, columns: Sequence[_Column], tests: Sequence[Cell] = ()) -> list[Row]:
    """A variable with two levels needs only its second."""

    def cell(summary: Summary, level: int | None) -> Cell:
        if summary.counts and level is not None:
            count = summary.counts[level]
            return missing(_BLANK) if count is None else share(count, summary.n or 0)
        if summary.mean is None or summary.sd is None:
            return missing(summary.reason)
        return f"{number(summary.mean, decimals)} ({number(summary.sd, decimals)})"

    def median(summary: Summary) -> Cell:
        if not summary.quartiles:
            return "" if summary in (row.events, row.non_events) else missing(summary.reason or _NO_QUARTILES)
        lower, middle, upper = (number(value, decimals) for value in summary.quartiles)
        return ("\n" if len(summaries) > 5 else " ").join((middle, f"[{lower}, {upper}]"))

    def line(label: str, level: int | None, ending: Sequence[Cell]) -> Row:
        return [label, *(cell(summary, level) for summary in summaries), *ending]

    def lacking(column: _Column) -> Cell:
        own = column.summary(row)
        return missing(own.reason) if own.n is None or column.n is None else f"{column.n - own.n:,}"

    summaries = [column.summary(row) for column in columns]
    decimals, blanks = decimals_of(row.overall.sd), [""] * len(tests)
    heading, levels = labels.heading(row.variable, row.dose), [labels.level(row.variable, own) for own in row.levels]
    if len(levels) > 2:
        lines: list[Row] = [[heading, *[""] * len(summaries), *tests]]
        lines += (line(f"\u2003{level}", index, blanks) for index, level in enumerate(levels))
    elif levels:
        lines = [line(heading if levels == ["0", "1"] else f"{heading}: {levels[1]}", 1, tests)]
    else:
        lines = [line(heading, None, tests)]
        if any(summary.quartiles for summary in summaries):
            lines.append(["\u2003Median\u00a0[quartiles]", *map(median, summaries), *blanks])
    if not row.complete:
        label = "Missing" if row.set_aside == "nobody" else "Missing, or left out"
        lines.append([f"\u2003{label}", *map(lacking, columns), *blanks])
    return lines


def in_detail(overview: Overview) -> Iterator[Block]:
    rows, total = _shown(overview), len(overview.results.cohort.rows)
    if not rows:
        return
    if len(rows) < total:
        yield Text(f"These tables show {len(rows)} of the {total} variables. Their CSV files hold them all.")
    yield _by_outcome(overview, rows)
    if len(overview.sites) > 1:
        done = _in_table_one(overview) if len(overview.sites) < _COLUMNS_IN_A_TABLE else []
        rest = [row for row in rows if row not in done]
        for sites in batches(overview.sites, _COLUMNS_IN_A_TABLE) if rest else ():
            yield _table(overview, "Patients by site.", rest, [_site(overview, name) for name in sites], "")
        yield from _shift(overview, rows)
    if correlations := overview.results.cohort.correlations:
        yield from _correlations(overview, correlations, rows)
    elif reason := overview.results.cohort.reasons.get("correlations"):
        yield Text(f"Correlations between predictors are not shown. {reason}")


def _by_outcome(overview: Overview, rows: Sequence[CohortRow]) -> Table:
    columns = _outcomes(overview)
    lines: list[Row] = [["Patients", *(count_cell(own.n, None) for own in columns), "", "", ""]]
    for row in rows:
        effects = (number_cell(getattr(row, name), row.reasons.get(name)) for name in ("cohens_d", "spearman"))
        tests = [p_cell(row.p_value, row.reasons.get("p_value")), *effects]
        lines += _lines(overview.labels, row, columns, tests)
    return Table(
        "Patients of all sites, by outcome.",
        ["", *(own.title for own in columns), "p", "Cohen's d", "Spearman's ρ"],
        lines,
        "cohort_by_outcome",
        f"{_SUMMARIES} p is from the Mann-Whitney or the chi-squared test. d is positive where patients with the "
        "event have the higher value. ρ is the correlation with the outcome. " + _outcome_note(overview),
    )


def shifts(overview: Overview, row: CohortRow) -> Mapping[str, tuple[float | None, str]]:
    """By site, each with the reason for it if it is null."""
    undefined = "Undefined: there is no other training site, its values are withheld, or the variable is constant."
    found = {site: (row.shift.get(site), row.sites[site].reason) for site in overview.sites}
    if len(pools := overview.results.pools) > 1 and len(pools["external"].sites) > 1:
        found["External (pooled)"] = row.external_shift, row.pools["external"].reason
    return {place: (value, reason or undefined if value is None else "") for place, (value, reason) in found.items()}


def _entry(value: float | None) -> tuple[float | None, str]:
    return value, "–" if value is None else number(value)


def _shift(overview: Overview, rows: Sequence[CohortRow]) -> Iterator[Figure]:
    found = [shifts(overview, row) for row in rows]
    others = "other training sites" if "training" in overview.results.pools else "other sites"
    for part in batches(list(found[0]), _SITES_IN_A_FIGURE):
        labels = [overview.labels.heading(row.variable, row.dose) for row in rows]
        absent = {place: own[place][1] for own in found for place in part if own[place][1]}
        yield Figure(
            "shift",
            f"Differences in case mix: each site's standardised difference from the {others}.",
            Heatmap(labels, part, [[_entry(own[place][0]) for place in part] for own in found]),
            "It is positive where the site has the higher mean or share. For three or more levels it is the largest "
            f"difference. {by_reason(absent, 'Values are missing')}",
            ["shift"],
            optional=True,
        )


def why_no_correlation(correlations: Correlations, i: int, j: int) -> str:
    if (min(i, j), max(i, j)) in correlations.withheld:
        return "Withheld: it would show the few patients who lack a value, or only one site has both variables."
    return "Undefined: a variable is constant." if correlations.spearman[i][j] is None else ""


def _correlations(overview: Overview, correlations: Correlations, rows: Sequence[CohortRow]) -> Iterator[Figure]:
    names = correlations.variables
    hidden = {row.variable for row in overview.results.cohort.rows} - {row.variable for row in rows}
    shown = [index for index, name in enumerate(names) if name not in hidden]
    if len(shown) > 1:
        labels = [capitalised(overview.labels.name(names[index])) for index in shown]
        pairs = [[(i, j) for j in shown if j < i] for i in shown[1:]]
        yield Figure(
            "correlations",
            "Spearman correlations of the continuous variables, over all sites' patients who have both values.",
            Heatmap(labels[1:], labels[:-1], [[_entry(correlations.spearman[i][j]) for i, j in own] for own in pairs]),
            sentences(*dict.fromkeys(why_no_correlation(correlations, *pair) for own in pairs for pair in own)),
            ["correlations"],
            optional=True,
        )
