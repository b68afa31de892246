"""Forest plots of the sites with their meta-analysis, and box plots over the repeats of a cross-validation."""

import math
from collections.abc import Iterator, Sequence

from fedntcp_common.io.words import quoted
from fedntcp_common.statistics.links import expit
from fedntcp_server.report.blocks import Block, Figure
from fedntcp_server.report.charts import Forest, ForestRow, Mark, Panel
from fedntcp_server.report.verdicts import TOO_NARROW, agree_too_well
from fedntcp_server.report.views import POOLED, Overview, View, batches
from fedntcp_server.report.wording import (
    MEASURES,
    by_reason,
    estimate,
    metric_cell,
    number,
    sentences,
    size_cell,
    span,
    text_of,
)
from fedntcp_server.results import Interval, MetaAnalysis, MetaName, Metrics, Quartiles

META_NAMES: dict[str, MetaName] = {
    "auc": "logit_auc",
    "c_index": "logit_c_index",
    "oe_ratio": "log_oe_ratio",
    "citl": "citl",
    "slope": "slope",
}
_AXES = {"auc": (0.5, (0, 1)), "oe_ratio": (1, (0, 3)), "citl": (0, (-3, 3)), "slope": (1, (-1, 3))}
"""The reference line and the limits."""
_MOST_MAIN_SITES, _ROWS_IN_A_FIGURE = 20, 50
_KEY = (
    "Lines are 95% confidence intervals, and an arrow means that one runs off the axis. Dashed lines mark chance for "
    "the AUC, and the ideal for calibration. An estimate to the left of that line means that risks are too high, or "
    "for the slope, too extreme."
)
_META_KEY = (
    "The average is from a random-effects meta-analysis. The prediction interval is the range to expect at a new site, "
    "and I² is the share of the variation that lies between sites; with few sites, both are very uncertain."
)


def meta_analysis_of(view: View, metric: str) -> MetaAnalysis:
    """With the estimate and the intervals on the metric's own scale. `se` and `tau2` stay logits or logarithms."""

    def back(value: float) -> float:
        return round(float(expit(value)) if name.startswith("logit") else math.exp(min(value, 700)), 4)

    def ends(interval: Interval | None) -> Interval | None:
        return interval and (back(interval[0]), back(interval[1]))

    meta = view.stage.meta.get(name := META_NAMES[metric]) or MetaAnalysis(sites=[])
    if name == metric or meta.estimate is None:
        return meta
    intervals = {"ci": ends(meta.ci), "prediction_interval": ends(meta.prediction_interval)}
    return meta.model_copy(update={"estimate": back(meta.estimate), **intervals})


def mark(metrics: Metrics, name: str) -> Mark:
    return Mark(text_of(metric_cell(metrics, name)), getattr(metrics, name), getattr(metrics, f"{name}_ci"))


def of_best(overview: Overview) -> Iterator[Block]:
    return _figures(overview, overview.primary[0].name, in_main_part=True)


def of_model(overview: Overview, name: str) -> Iterator[Block]:
    return _figures(overview, name, in_main_part=False)


def _figures(overview: Overview, name: str, in_main_part: bool) -> Iterator[Block]:
    """The main part has the best model's summaries, and its sites unless they are many. The supplement has the rest."""
    if len(overview.sites) < 2:
        return
    names = ("auc", "oe_ratio" if overview.labels.horizon else "citl", "slope")
    rows: list[ForestRow] = []
    reasons: dict[str, str | None] = {}
    metas: list[MetaAnalysis] = []
    for view in overview.by_site(name):
        several, is_best = len(view.stage.sites) > 1, name == overview.primary[0].name
        summaries = several and is_best == in_main_part
        sites = {site: own for site, own in view.stage.sites.items() if site in overview.sites}
        has_sites = (is_best and len(sites) <= _MOST_MAIN_SITES) == in_main_part
        places = (sites if has_sites else {}) | ({POOLED: view.stage.pooled} if summaries else {})
        if places:
            rows.append(ForestRow(f"{view.title} (optimistic)" if view.stage_name == "apparent" else view.title))
        for place, own in places.items():
            rows.append(ForestRow(place, [mark(own, metric) for metric in names], text_of(size_cell(own))))
            if lacking := [metric for metric in names if getattr(own, metric) is None]:
                reasons[place] = own.reasons.get(lacking[0])
        if summaries:
            metas += (found := [meta_analysis_of(view, metric) for metric in names])
            rows += _summaries(found)
    note = sentences(
        _KEY,
        _META_KEY if any(meta.estimate is not None for meta in metas) else "",
        TOO_NARROW.replace("these", "some of the summary") if any(map(agree_too_well, metas)) else "",
        by_reason(reasons, "Values are missing"),
        "It takes three sites to give a prediction interval." if any(len(meta.sites) == 2 for meta in metas) else "",
    )
    for part in batches(rows, _ROWS_IN_A_FIGURE):
        caption = f"Performance of {quoted(name)} by site."
        chart = Forest(part, [Panel(overview.labels.measure(own), *_AXES[own]) for own in names])
        yield Figure(f"forest-{name}", caption, chart, note, ["performance", "meta_analysis"], optional=True)


def _summaries(metas: Sequence[MetaAnalysis]) -> Iterator[ForestRow]:
    averages = [Mark("–" if m.estimate is None else estimate(m.estimate, m.ci), m.estimate, m.ci) for m in metas]
    intervals = [meta.prediction_interval for meta in metas]
    if any(own.value is not None for own in averages):
        yield ForestRow("Average of the sites", averages, kind="summary")
        if any(intervals):
            marks = [Mark(span(own) if own else "–", None, own) for own in intervals]
            yield ForestRow("Prediction interval", marks, kind="prediction")
        yield ForestRow("I²", [Mark("–" if m.i2_percent is None else f"{number(m.i2_percent, 0)}%") for m in metas])


def over_repeats(overview: Overview) -> Iterator[Block]:
    def box(own: Quartiles | None) -> Mark:
        if own is None:
            return Mark("–")
        middle = own.lower, own.upper
        return Mark(f"{number(own.median)} ({span(middle)})", own.median, (own.minimum, own.maximum), middle)

    settings, measures = overview.results.settings, ("accuracy", "sensitivity", "specificity")
    repeats = {view.name: view.stage.repeats for view in overview.views if view.stage.repeats}
    rows = [ForestRow(name, [box(getattr(own, measure)) for measure in measures]) for name, own in repeats.items()]
    for part in batches(rows, _ROWS_IN_A_FIGURE):
        yield Figure(
            "repeats",
            f"Classification at a threshold of {settings.threshold:g} in each repeat of the cross-validation.",
            Forest(part, [Panel(MEASURES[measure], None, (0, 1)) for measure in measures]),
            "Boxes and numbers give the median and the quartiles, and lines the extremes. The repeats share their "
            "patients, so this shows how much the choice of folds matters. It is not a confidence interval. "
            + by_reason({name: own.reason for name, own in repeats.items() if own.reason}, "Repeats are missing"),
            ["repeats"],
        )
