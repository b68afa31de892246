"""The tables of metrics: overall, at the threshold, and in subgroups."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from fedntcp_common.io.words import quoted
from fedntcp_common.variables.terms import parse_term
from fedntcp_server.report.blocks import Block, Cell, Heading, Row, Table, grouped_rows
from fedntcp_server.report.sections.cohort import coverage_notes
from fedntcp_server.report.views import POOLED, Overview, View, by_stage, pooled_in_words
from fedntcp_server.report.wording import MEASURES, capitalised, metric_cell, missing, sentences, size_cell
from fedntcp_server.results import Metrics

AT_THRESHOLD = ("sensitivity", "specificity", "precision", "accuracy", "f1")
_MAIN = ("auc", "c_index", "brier", "oe_ratio", "slope")
_BRACKETS = "Brackets hold 95% confidence intervals."
_MEANINGS = {
    "c_index": "The C index covers the whole follow-up, and compares patients of the same site. The events and the "
    "other measures are those at the horizon.",
    "brier": "A lower Brier score is better.",
    "oe_ratio": "The O:E ratio is observed over expected events: ideally 1, and below 1 where risks are too high.",
    "citl": "The calibration intercept (calibration-in-the-large) is ideally 0, and negative where risks are too high.",
    "slope": "The slope is ideally 1, and below 1 where risks are too extreme.",
}
_COUNTS = "TP / FP / FN / TN"
_COUNTS_NOTE = "TP, FP, FN and TN are the true positives, false positives, false negatives and true negatives."


def measures(overview: Overview) -> tuple[str, ...]:
    first = ("auc", "c_index", "brier") if overview.labels.horizon else ("auc", "brier", "log_loss")
    return (*first, "oe_ratio", "citl", "slope")


def _header(overview: Overview, first: str, names: Iterable[str]) -> list[str]:
    return [first, "Events\u00a0/\u00a0n", *map(overview.labels.measure, names)]


def _note(overview: Overview, views: Sequence[View], names: Iterable[str]) -> str:
    causes = dict.fromkeys(filter(None, map(overview.why_risks_are_not_judged, views)))
    folded = any(view.stage_name == "cross_validated" for view in views)
    return sentences(
        _BRACKETS,
        *(_MEANINGS.get(name, "") for name in names),
        "Cross-validation always keeps the pooled O:E ratio near 1." if folded else "",
        *(f"Where {cause}, the O:E ratio and the Brier score do not describe the population." for cause in causes),
    )


def of_leading(overview: Overview) -> Iterator[Block]:
    views = [view for first in overview.leading for view in overview.validations(first.name)]
    names = [name for name in measures(overview) if name in _MAIN]
    rows = grouped_rows(
        (
            f"{title} (optimistic)" if own[0].stage_name == "apparent" else title,
            [[view.name, *_overall(view.stage.pooled, names)] for view in own],
        )
        for title, own in by_stage(views).items()
    )
    caption = "Performance in each validation, pooled over its sites."
    yield Table(caption, _header(overview, "Model", names), rows, "performance", _note(overview, views, names))
    yield from _by_grade(overview, _graded(overview))


def _graded(overview: Overview) -> list[View]:
    """The one that the main part shows at each grade."""
    return [view for view in overview.leading if view.stage.grades][:1]


def _by_grade(overview: Overview, views: Sequence[View]) -> Iterator[Block]:
    names = [name for name in measures(overview) if name in _MAIN]
    rows = grouped_rows(
        (view.title, [[title, *_overall(own.pooled, names)] for title, own in overview.by_grade(view).items()])
        for view in views
    )
    if rows:
        note = f"{_BRACKETS} Each row covers the sites that have enough patients on both sides of its grade."
        caption = f"Performance of {quoted(views[0].name)} at each grade."
        yield Table(caption, _header(overview, "Event", names), rows, "grades", note)


def at_threshold(overview: Overview) -> Iterator[Block]:
    if overview.labels.horizon:  # censored patients are neither positive nor negative
        return
    views, names = overview.leading, AT_THRESHOLD[:4]
    rows = [
        [view.name, _counts(view.stage.pooled), *(metric_cell(view.stage.pooled, own) for own in names)]
        for view in views
    ]
    yield Table(
        f"Classification when a prediction of {overview.results.settings.threshold:g} or more counts as positive, in "
        f"{pooled_in_words(views)}.",
        ["Model", _COUNTS, *(MEASURES[name] for name in names)],
        rows,
        "threshold",
        f"{_BRACKETS} {_COUNTS_NOTE}",
    )


def of_model(overview: Overview, name: str) -> Iterator[Block]:
    def by_place(views: Sequence[View], cells: Callable[[Metrics], Row]) -> list[Row]:
        return grouped_rows((view.title, [[place, *cells(own)] for place, own in places(view)]) for view in views)

    def places(view: View) -> list[tuple[str, Metrics]]:
        sites = list(view.stage.sites.items())
        return sites if len(sites) == 1 else [(POOLED, view.stage.pooled), *(sites if view in by_site else ())]

    views, by_site = overview.by_model[name], overview.by_site(name)
    names = measures(overview)
    yield Heading("Its performance")
    rows = by_place(views, lambda own: _overall(own, names))
    note = _note(overview, views, names)
    yield Table("Performance by site.", _header(overview, "Site", names), rows, "performance", note)
    yield from _by_grade(overview, [view for view in overview.shown(name) if view not in _graded(overview)])
    if not overview.labels.horizon:
        yield Table(
            f"Classification when a prediction of {overview.results.settings.threshold:g} or more counts as positive.",
            ["Site", _COUNTS, *(MEASURES[own] for own in AT_THRESHOLD)],
            by_place(overview.shown(name), lambda own: [_counts(own), *_overall(own, AT_THRESHOLD)[1:]]),
            "threshold",
            f"{_BRACKETS} {_COUNTS_NOTE}",
        )
    if rows := grouped_rows((view.title, list(_subgroups(overview, view))) for view in views):
        variables = {parse_term(variable).predictor("eqd2") for variable in overview.results.settings.subgroups}
        covered = [row for row in overview.results.cohort.rows if (row.variable, row.dose) in variables]
        note = sentences(_BRACKETS, *coverage_notes(overview.labels, covered))
        yield Table(
            "Performance in subgroups, pooled over sites.",
            _header(overview, "Subgroup", names),
            rows,
            "subgroups",
            note,
        )


def _subgroups(overview: Overview, view: View) -> Iterator[Row]:
    for variable, levels in view.stage.subgroups.items():
        for level, metrics in levels.items():
            label = f"{capitalised(overview.labels.term(variable))}: {overview.labels.level(variable, level)}"
            yield [label, *_overall(metrics, measures(overview))]


def _counts(metrics: Metrics) -> Cell:
    own = metrics.confusion
    return f"{own.tp} / {own.fp} / {own.fn} / {own.tn}" if own else missing(metrics.reasons.get("confusion"))


def _overall(metrics: Metrics, names: Sequence[str]) -> list[Cell]:
    """Five or more measures fit across a sheet of paper only with each interval below its estimate."""
    cells = [metric_cell(metrics, name) for name in names]
    stacked = (cell.replace(" (", "\n(") if isinstance(cell, str) else cell for cell in cells)
    return [size_cell(metrics), *(stacked if len(names) > 4 else cells)]
