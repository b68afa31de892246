"""The tables of metrics: overall, at the threshold, and in subgroups."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from fedntcp_common.variables.terms import parse_term
from fedntcp_server.report.blocks import Block, Cell, Heading, Row, Table, grouped_rows
from fedntcp_server.report.sections.cohort import coverage_notes
from fedntcp_server.report.views import POOLED, Overview, View, by_stage, pooled_in_words
from fedntcp_server.report.wording import MEASURES, capitalised, metric_cell, missing, sentences, size_cell
from fedntcp_server.results import Metrics

OVERALL = ("auc", "brier", "log_loss", "oe_ratio", "citl", "slope")
AT_THRESHOLD = ("sensitivity", "specificity", "precision", "accuracy", "f1")
_MAIN = ("auc", "brier", "oe_ratio", "slope")
_BRACKETS = "Brackets hold 95% confidence intervals."
_MEANINGS = {
    "brier": "A lower Brier score is better.",
    "oe_ratio": "The O:E ratio is observed over expected events: ideally 1, and below 1 where risks are too high.",
    "citl": "The calibration intercept (calibration-in-the-large) is ideally 0, and negative where risks are too high.",
    "slope": "The slope is ideally 1, and below 1 where risks are too extreme.",
}
_COUNTS = "TP / FP / FN / TN"
_COUNTS_NOTE = "TP, FP, FN and TN are the true positives, false positives, false negatives and true negatives."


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
    rows = grouped_rows(
        (
            f"{title} (optimistic)" if own[0].stage_name == "apparent" else title,
            [[view.name, *_overall(view.stage.pooled, _MAIN, metric_cell)] for view in own],
        )
        for title, own in by_stage(views).items()
    )
    header = ["Model", "Events\u00a0/\u00a0n", *(MEASURES[name] for name in _MAIN)]
    yield Table(
        "Performance in each validation, pooled over its sites.",
        header,
        rows,
        "performance",
        _note(overview, views, _MAIN),
    )


def at_threshold(overview: Overview) -> Iterator[Block]:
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
    header = ["Events\u00a0/\u00a0n", *(MEASURES[own] for own in OVERALL)]
    yield Heading("Its performance")
    rows = by_place(views, lambda own: _overall(own, OVERALL, _stacked))
    yield Table("Performance by site.", ["Site", *header], rows, "performance", _note(overview, views, OVERALL))
    yield Table(
        f"Classification when a prediction of {overview.results.settings.threshold:g} or more counts as positive.",
        ["Site", _COUNTS, *(MEASURES[own] for own in AT_THRESHOLD)],
        by_place(overview.shown(name), lambda own: [_counts(own), *(_stacked(own, one) for one in AT_THRESHOLD)]),
        "threshold",
        f"{_BRACKETS} {_COUNTS_NOTE}",
    )
    if rows := grouped_rows((view.title, list(_subgroups(overview, view))) for view in views):
        variables = {parse_term(variable).predictor("eqd2") for variable in overview.results.settings.subgroups}
        covered = [row for row in overview.results.cohort.rows if (row.variable, row.dose) in variables]
        note = sentences(_BRACKETS, *coverage_notes(overview.labels, covered))
        yield Table("Performance in subgroups, pooled over sites.", ["Subgroup", *header], rows, "subgroups", note)


def _subgroups(overview: Overview, view: View) -> Iterator[Row]:
    for variable, levels in view.stage.subgroups.items():
        for level, metrics in levels.items():
            label = f"{capitalised(overview.labels.term(variable))}: {overview.labels.level(variable, level)}"
            yield [label, *_overall(metrics, OVERALL, _stacked)]


def _counts(metrics: Metrics) -> Cell:
    own = metrics.confusion
    return f"{own.tp} / {own.fp} / {own.fn} / {own.tn}" if own else missing(metrics.reasons.get("confusion"))


def _stacked(metrics: Metrics, name: str) -> Cell:
    """With the interval below the estimate, so that six of them fit across a sheet of paper."""
    cell = metric_cell(metrics, name)
    return cell.replace(" (", "\n(") if isinstance(cell, str) else cell


def _overall(metrics: Metrics, names: Iterable[str], cell: Callable[[Metrics, str], Cell]) -> list[Cell]:
    return [size_cell(metrics), *(cell(metrics, name) for name in names)]
