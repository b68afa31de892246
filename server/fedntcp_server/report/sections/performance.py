"""The tables of metrics: overall, at the threshold, and in subgroups."""

from collections.abc import Callable, Iterator, Sequence

from fedntcp_common.variables.terms import parse_term
from fedntcp_server.report.blocks import Block, Cell, Data, Section, Table, Text, grouped_rows
from fedntcp_server.report.records import flat
from fedntcp_server.report.sections.cohort import coverage_notes
from fedntcp_server.report.views import View, all_views, by_stage, collapsed_by_model
from fedntcp_server.report.wording import metric_cell, missing, size_cell
from fedntcp_server.results import Confusion, Metrics, Results

_OVERALL = {
    "auc": ("AUC", 3),
    "brier": ("Brier score", 3),
    "log_loss": ("Log loss", 3),
    "oe_ratio": ("O:E", 2),
    "citl": ("CITL", 2),
    "slope": ("Slope", 2),
}
_OVERALL_HEADER = ["Events / n", *(title for title, _ in _OVERALL.values())]
_OVERALL_FIELDS = ("n", "events", "expected_events", *_OVERALL)
_OVERALL_NOTE = (
    "Brackets hold 95% confidence intervals. AUC: area under the ROC curve; 0.5 is chance. Brier score and log loss: "
    "lower is better. O:E: observed over expected events; ideally 1. CITL: calibration-in-the-large; ideally 0, and "
    "negative where predictions are too high. Slope: ideally 1, and lower where predictions are too extreme."
)
_AT_THRESHOLD = ("sensitivity", "specificity", "precision", "accuracy", "f1")
_THRESHOLD_NOTE = (
    "Brackets hold 95% confidence intervals. TP, FP, FN and TN: true and false positives, false and true negatives. "
    "Precision is the positive predictive value."
)


def performance(results: Results) -> Section:
    records = [key | flat(own, _OVERALL_FIELDS) for view in all_views(results) for key, own in view.keyed()]
    data = Data("performance", records)
    return Section("Performance", _tables(results, "Performance", _OVERALL_HEADER, _overall, data, _OVERALL_NOTE))


def at_threshold(results: Results) -> Section:
    def record(metrics: Metrics) -> dict[str, object]:
        counts = dict(metrics.confusion) if metrics.confusion else dict.fromkeys(Confusion.model_fields)
        return {"threshold": threshold} | counts | flat(metrics, _AT_THRESHOLD)

    def cells(metrics: Metrics) -> list[Cell]:
        own = metrics.confusion
        table = f"{own.tp} / {own.fp} / {own.fn} / {own.tn}" if own else missing(metrics.reasons.get("confusion"))
        return [table, *(_stacked(metrics, name) for name in _AT_THRESHOLD)]

    threshold = results.settings.threshold
    data = Data("threshold", [key | record(own) for view in all_views(results) for key, own in view.keyed()])
    header = ["TP / FP / FN / TN", *(name.capitalize() for name in _AT_THRESHOLD)]
    tables = _tables(results, f"Classification at a threshold of {threshold:g}", header, cells, data, _THRESHOLD_NOTE)
    return Section("At the threshold", [Text(f"A prediction of {threshold:g} or more counts as positive."), *tables])


def subgroups(results: Results) -> Section:
    def levels(view: View) -> Iterator[tuple[str, str, Metrics]]:
        for variable, own in view.stage.subgroups.items():
            yield from ((variable, level, metrics) for level, metrics in own.items())

    views = all_views(results)
    records = [
        view.key | {"variable": variable, "level": level} | flat(metrics, _OVERALL_FIELDS)
        for view in views
        for variable, level, metrics in levels(view)
    ]
    if not records:
        return Section("Subgroups")
    rows = grouped_rows(
        (view.title, [[f"{variable}: {level}", *_overall(metrics)] for variable, level, metrics in levels(view)])
        for view in views
    )
    caption = "Performance in the study's subgroups, pooled over sites."
    table = Table(caption, ["Subgroup", *_OVERALL_HEADER], rows, Data("subgroups", records), _OVERALL_NOTE)
    variables = {parse_term(variable).predictor("eqd2") for variable in results.settings.subgroups}
    notes = coverage_notes([row for row in results.cohort.rows if (row.variable, row.dose) in variables])
    return Section("Subgroups", [*map(Text, notes), table])


def _stacked(metrics: Metrics, name: str, decimals: int = 2) -> Cell:
    """With the interval below the estimate, so that six of them fit across a sheet of paper."""
    cell = metric_cell(metrics, name, decimals)
    return cell.replace(" (", "\n(") if isinstance(cell, str) else cell


def _overall(metrics: Metrics) -> list[Cell]:
    return [size_cell(metrics), *(_stacked(metrics, name, decimals) for name, (_, decimals) in _OVERALL.items())]


def _tables(
    results: Results, topic: str, header: Sequence[str], cells: Callable[[Metrics], list[Cell]], data: Data, note: str
) -> list[Block]:
    """One over all models and stages, then each model's by site."""

    def label(view: View) -> str:
        return f"{view.name} (score)" if view.quantity == "score" else view.name

    def by_site(view: View) -> Iterator[Table]:
        if len(view.stage.sites) > 1:
            rows = [[site, *cells(metrics)] for site, metrics in view.stage.sites.items()]
            yield Table(f"{topic} at each site: {view.title}.", ["Site", *header], rows, data)

    rows = grouped_rows(
        (
            f"{title} (optimistic)" if views[0].stage_name == "apparent" else title,
            [[label(view), *cells(view.stage.pooled)] for view in views],
        )
        for title, views in by_stage(all_views(results)).items()
    )
    return [
        Table(f"{topic}, pooled over sites.", ["Model", *header], rows, data, note),
        *collapsed_by_model(results, by_site),
    ]
