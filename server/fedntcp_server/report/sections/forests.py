"""Forest plots of the sites, with their meta-analysis, and of the models."""

from collections.abc import Iterator, Sequence
from typing import Literal

from fedntcp_common.statistics.links import expit
from fedntcp_server.report.blocks import Cell, Data, Figure, Footnotes, Noted, Section, Table, grouped_rows
from fedntcp_server.report.charts.arrangement import annotated
from fedntcp_server.report.charts.forest import Mark, Panel, Row, forest
from fedntcp_server.report.records import flat
from fedntcp_server.report.views import POOLED, View, all_views, by_stage, collapsed_by_model, shown_views
from fedntcp_server.report.wording import estimate, metric_cell, missing, number, number_cell, size_cell, span
from fedntcp_server.results import Interval, MetaAnalysis, Metrics, Results

TOO_NARROW = "The sites happen to agree very closely, so these intervals are probably too narrow."
_PANELS = {
    "auc": Panel("AUC", 0.5, (0, 1)),
    "citl": Panel("Calibration-in-the-large", 0, (-3, 3)),
    "slope": Panel("Calibration slope", 1, (-1, 3)),
}
_META_NAMES: dict[str, Literal["logit_auc", "citl", "slope"]] = {"auc": "logit_auc", "citl": "citl", "slope": "slope"}
_META_FIELDS = ("estimate", "ci", "prediction_interval", "se", "tau2", "i2_percent", "q")


def between_sites(results: Results) -> Section:
    def figure(view: View) -> Iterator[Figure]:
        if len(view.stage.sites) > 1:
            yield _sites_forest(view)

    forests = collapsed_by_model(results, figure)
    return Section("Between sites", [_meta_table(results), *forests] if forests else [])


def meta_analysis_of(view: View, metric: str) -> MetaAnalysis:
    """With the estimate and the intervals on the metric's own scale. The AUC's `se` and `tau2` stay logits."""

    def risks(interval: Interval | None) -> Interval | None:
        return interval and (round(float(expit(interval[0])), 4), round(float(expit(interval[1])), 4))

    meta = view.stage.meta[_META_NAMES[metric]]
    if metric != "auc" or meta.estimate is None:
        return meta
    intervals = {"ci": risks(meta.ci), "prediction_interval": risks(meta.prediction_interval)}
    return meta.model_copy(update={"estimate": round(float(expit(meta.estimate)), 4), **intervals})


def agree_too_well(meta: MetaAnalysis) -> bool:
    """Whether Hartung and Knapp's standard error is less than half of what the sites' own errors imply."""
    return meta.q is not None and meta.q < (len(meta.sites) - 1) / 4


def models_forest(views: Sequence[View]) -> Figure:
    footnotes = Footnotes()
    rows = [
        row
        for title, own in by_stage(views).items()
        for row in (Row(title, kind="heading"), *(_row(view.name, view.stage.pooled, footnotes) for view in own))
    ]
    drawing = annotated(forest(rows, list(_PANELS.values())), footnotes.lines())
    caption = "Each model in its most independent stage, pooled over sites."
    return Figure("models", caption, drawing, "Lines are 95% confidence intervals. Dashes mark chance and the ideal.")


def _row(label: str, metrics: Metrics, footnotes: Footnotes) -> Row:
    size = footnotes.inline(size_cell(metrics))
    marks = [
        Mark(footnotes.inline(metric_cell(metrics, name)), getattr(metrics, name), getattr(metrics, f"{name}_ci"))
        for name in _PANELS
    ]
    return Row(label, size, marks)


def _average(meta: MetaAnalysis, decimals: int = 2) -> Cell:
    if meta.estimate is None:
        return missing(meta.reasons.get("estimate"))
    text = estimate(meta.estimate, meta.ci, decimals)
    return Noted(text, TOO_NARROW) if agree_too_well(meta) else text


def _prediction(meta: MetaAnalysis, decimals: int = 2) -> Cell:
    interval = meta.prediction_interval
    return span(interval, decimals) if interval else missing(meta.reasons.get("prediction_interval"))


def _i2(meta: MetaAnalysis) -> Cell:
    return missing(meta.reasons.get("tau2")) if meta.i2_percent is None else f"{number(meta.i2_percent, 0)}%"


def _sites_forest(view: View) -> Figure:
    footnotes = Footnotes()
    metas = [meta_analysis_of(view, metric) for metric in _PANELS]
    rows = [
        *(_row(site, metrics, footnotes) for site, metrics in view.stage.sites.items()),
        Row("Summaries", kind="heading"),
        _row(POOLED, view.stage.pooled, footnotes),
        Row("Random effects", "", [Mark(footnotes.inline(_average(m)), m.estimate, m.ci) for m in metas], "summary"),
        Row(
            "Prediction interval",
            marks=[Mark(footnotes.inline(_prediction(meta)), None, meta.prediction_interval) for meta in metas],
            kind="prediction",
        ),
        Row("I²", marks=[Mark(footnotes.inline(_i2(meta))) for meta in metas]),
    ]
    return Figure(
        f"forest-{view.stage_name}-{view.name}",
        f"Forest plot of {view.title}.",
        annotated(forest(rows, list(_PANELS.values())), footnotes.lines()),
        "Lines and diamonds are 95% confidence intervals, and the thick bar is the 95% prediction interval for a new "
        "site. Dashes mark chance and the ideal. An arrow means that the interval runs off the axis.",
    )


def _meta_table(results: Results) -> Table:
    def cells(view: View, metric: str) -> list[Cell]:
        meta, decimals = meta_analysis_of(view, metric), 3 if metric == "auc" else 2
        tau2, q = (number_cell(value, meta.reasons.get("tau2"), n) for value, n in ((meta.tau2, 3), (meta.q, 1)))
        summary = [_average(meta, decimals), _prediction(meta, decimals)]
        return [_PANELS[metric].title, str(len(meta.sites)), *summary, tau2, _i2(meta), q]

    records = [
        view.key
        | {"metric": metric, "sites": len(meta.sites), "scale_of_se_and_tau2": "logit" if metric == "auc" else "own"}
        | flat(meta, _META_FIELDS)
        for view in all_views(results)
        for metric, meta in ((metric, meta_analysis_of(view, metric)) for metric in _PANELS)
    ]
    views = [view for view in shown_views(results) if len(view.stage.sites) > 1]
    return Table(
        "Random-effects meta-analysis of the sites.",
        ["Measure", "Sites", "Average (95% CI)", "95% prediction interval", "τ²", "I²", "Q"],
        grouped_rows((view.title, [cells(view, metric) for metric in _PANELS]) for view in views),
        Data("meta_analysis", records),
        "The prediction interval is the range to expect at a new site. τ² is the variance between sites (of the logit, "
        "for the AUC), and I² its share of all variation. With few sites, all of these are very uncertain.",
    )
