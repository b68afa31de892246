"""ROC and decision curves, with the models laid over each other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fedntcp_common.io.words import quoted
from fedntcp_server.report.blocks import Block, Cautions, Collapsible, Data, Figure, Section, Text
from fedntcp_server.report.charts.arrangement import annotated, column, flow
from fedntcp_server.report.charts.plot import UNIT, Axis, Plot
from fedntcp_server.report.charts.styles import BASELINE, REFERENCE, Style, legend
from fedntcp_server.report.charts.svg import FULL_WIDTH, Drawing
from fedntcp_server.report.records import points
from fedntcp_server.report.views import (
    FEW_MODELS,
    View,
    by_overlay,
    by_stage,
    panel_pages,
    shown_views,
    why_rate_is_biased,
)
from fedntcp_server.report.wording import by_reason, estimate
from fedntcp_server.results import Metrics, Results

_SMOOTHED = (
    "These curves are smoothed. They follow from the calibration curve and the distribution of the predicted risks, "
    "since a point for each patient would disclose outcomes. A ROC curve is drawn so that its area is "
    "the AUC. A decision curve covers the risks that occur, and its shading is the 95% confidence band."
)
_FROM_GROUPS = (
    "These results are from an earlier version of fedntcp, which drew curves through a few groups. They can be far off."
)
_READING = "A model is useful at a threshold where its decision curve lies above both treating all and treating none."
_NOT_RISKS = "Net benefit says little about clinical use here, since {}."
_STRATEGIES = {"Treat all": BASELINE, "Treat none": REFERENCE}

_Series = Sequence[tuple[Metrics, Style]]


def roc_panel(title: str, series: _Series, width: float) -> Drawing:
    plot = Plot(title, UNIT.named("1 − specificity"), UNIT.named("Sensitivity"), width)
    plot.diagonal()
    for metrics, style in series:
        if roc := metrics.roc:
            plot.line(roc.false_positive_rate, roc.sensitivity, style)
    return plot.drawing()


def _decision(title: str, series: _Series, width: float) -> Drawing:
    curves = [(metrics.decision_curve, style) for metrics, style in series if metrics.decision_curve]
    x = Axis.covering("Threshold", (0, max(curve.threshold[-1] for curve, _ in curves)))
    rate = max((own.events or 0) / (own.n or 1) for own, _ in series)
    plot = Plot(title, x, Axis.between("Net benefit", -0.25 * rate, 1.1 * rate, 6), width)
    for curve, style in curves:
        if curve.lower and curve.upper:
            plot.band(curve.threshold, curve.lower, curve.upper, style, opacity=0.2 / len(curves) ** 0.5)
    plot.line((0, 1), (0, 0), REFERENCE)
    thresholds = [x.high * step / 50 for step in range(51) if x.high * step < 50]
    plot.line(thresholds, [rate - (1 - rate) * at / (1 - at) for at in thresholds], BASELINE)
    for curve, style in curves:
        plot.line(curve.threshold, curve.model, style)
    return plot.drawing()


@dataclass(frozen=True)
class _Kind:
    name: str
    title: str
    draw: Callable[[str, _Series, float], Drawing]
    references: Mapping[str, Style]
    data: Data


def roc_and_decision_curves(results: Results) -> Section:
    def data(name: str, field: str, **renamed: str) -> Data:
        curves = ((key, getattr(own, field)) for view in views for key, own in view.keyed())
        return Data(name, [key | row for key, curve in curves for row in points(curve, **renamed)])

    views = shown_views(results)
    benefits = data("decision_curves", "decision_curve", model="net_benefit")
    kinds = (
        _Kind("roc", "ROC curves", roc_panel, {}, data("roc_curves", "roc")),
        _Kind("decision", "Decision curves", _decision, _STRATEGIES, benefits),
    )
    smoothed = all(record["smoothed"] for record in benefits.records)
    blocks: list[Block] = [Text(f"{_SMOOTHED if smoothed else _FROM_GROUPS} {_READING}")]
    scores = "a score is no risk" if any(view.quantity == "score" for view in views) else None
    if cause := why_rate_is_biased(results) or scores:
        blocks.append(Cautions([_NOT_RISKS.format(cause)]))
    for title, own in by_stage(views).items():
        groups = by_overlay(own)
        blocks += (_pooled(title, group, kinds) for group in groups)
        at_sites = [block for group in groups for block in _at_sites(title, group, kinds)]
        if at_sites and len(own[0].stage.sites) > 1:
            blocks.append(Collapsible(f"{title}, at each site", at_sites, open=len(results.models) <= FEW_MODELS))
    return Section("ROC and decision curves", blocks)


def _series(views: Sequence[View], site: str | None) -> _Series:
    metrics = (view.stage.sites[site] if site else view.stage.pooled for view in views)
    return [(own, view.style) for own, view in zip(metrics, views, strict=True) if own.roc]


def _mark(series: _Series) -> str:
    return " (smoothed)" if any(own.roc and own.roc.smoothed for own, _ in series) else ""


def _pooled(title: str, views: Sequence[View], kinds: Sequence[_Kind]) -> Block:
    absent = by_reason({view.name: view.stage.pooled.reasons.get("roc") for view in views if not view.stage.pooled.roc})
    if not (series := _series(views, None)):
        return Text(f"{title}. {' '.join(absent)}")
    names = {
        f"{view.name}, AUC {estimate(pooled.auc, pooled.auc_ci)}": view.style
        for view in views
        if (pooled := view.stage.pooled).roc and pooled.auc is not None
    }
    panels = flow(kind.draw(f"{kind.title}{_mark(series)}", series, 0.45 * FULL_WIDTH) for kind in kinds)
    return Figure(
        f"curves-{views[0].stage_name}",
        f"ROC and decision curves{_mark(series)}, pooled over sites: {title.lower()}.",
        annotated(column([panels, legend(names | _STRATEGIES, panels.width)]), absent),
        data=[kind.data for kind in kinds],
    )


def _at_sites(title: str, views: Sequence[View], kinds: Sequence[_Kind]) -> Iterator[Block]:
    series = {site: _series(views, site) for site in views[0].stage.sites}
    reasons: dict[str, str | None] = {}
    for site in series:
        lacking = {view.name: own.reasons.get("roc") for view in views if not (own := view.stage.sites[site]).roc}
        if len(lacking) == len(views) and len(set(lacking.values())) == 1:
            reasons[site] = lacking[views[0].name]
        else:
            reasons |= {f"{name} at {site}": reason for name, reason in lacking.items()}
    pages = panel_pages([site for site in series if series[site]])
    if not pages:
        yield Text(" ".join(by_reason(reasons)))
    names = {quoted(view.name): view.style for view in views}
    for kind in kinds:
        for sites, width in pages:
            panels = flow(kind.draw(site, series[site], width) for site in sites)
            key = legend(names | dict(kind.references), max(panels.width, FULL_WIDTH / 2))
            yield Figure(
                f"{kind.name}-sites-{views[0].stage_name}",
                f"{kind.title} at each site{_mark(series[sites[0]])}: {title.lower()}.",
                annotated(column([panels, key]), by_reason(reasons)),
                data=[kind.data],
            )
