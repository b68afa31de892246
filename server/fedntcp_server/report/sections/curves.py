"""ROC and decision curves, with the models laid over each other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fedntcp_server.report.blocks import Block, Cautions, Data, Figure, Fold, Section, Text
from fedntcp_server.report.charts.layout import annotated, column, flow
from fedntcp_server.report.charts.plot import UNIT, Axis, Plot
from fedntcp_server.report.charts.styles import BASELINE, REFERENCE, Style, legend
from fedntcp_server.report.charts.svg import FULL_WIDTH, Drawing
from fedntcp_server.report.records import points
from fedntcp_server.report.views import FEW_MODELS, View, by_overlay, by_stage, panel_pages, shown_views
from fedntcp_server.report.wording import by_reason, estimate, quoted
from fedntcp_server.results import Metrics, Results

_KEY = (
    "These curves are drawn from groups of patients, since a point for each patient would disclose outcomes. A ROC "
    "curve therefore joins few points, and the area under it is usually less than the AUC, which does not rest on "
    "these groups. A decision curve is interpolated between the groups, so it is approximate. "
    "A model is useful at a threshold where it lies above both treating all and treating none."
)
_NOT_RISKS = "In a case-control sample, or for a model that gives scores, net benefit says little about clinical use."
_STRATEGIES = {"Treat all": BASELINE, "Treat none": REFERENCE}

_Series = Sequence[tuple[Metrics, Style]]


def roc_panel(title: str, series: _Series, width: float) -> Drawing:
    plot = Plot(title, UNIT.named("1 − specificity"), UNIT.named("Sensitivity"), width)
    plot.diagonal()
    for metrics, style in series:
        if roc := metrics.roc:
            plot.line(roc.false_positive_rate, roc.sensitivity, style)
            plot.markers(roc.false_positive_rate[1:-1], roc.sensitivity[1:-1], style)
    return plot.drawing()


def _decision(title: str, series: _Series, width: float) -> Drawing:
    curves = [(metrics.decision_curve, style) for metrics, style in series if metrics.decision_curve]
    first = curves[0][0]
    # Past the riskiest group, every model treats nobody.
    riskiest = max(group.mean_risk for metrics, _ in series for group in metrics.groups or ())
    x = Axis.covering("Threshold", (0, min(1, riskiest + 0.05)))
    best = max(0.01, first.treat_all[0], *(max(curve.model) for curve, _ in curves))
    plot = Plot(title, x, Axis.between("Net benefit", -0.2 * best, 1.1 * best, 6), width)
    plot.line((0, 1), (0, 0), REFERENCE)
    plot.line(first.threshold, first.treat_all, BASELINE)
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
    def data(name: str, field: str) -> Data:
        return Data(name, [key | row for v in views for key, own in v.keyed() for row in points(getattr(own, field))])

    views = shown_views(results)
    kinds = (
        _Kind("roc", "ROC curves", roc_panel, {}, data("roc_curves", "roc")),
        _Kind("decision", "Decision curves", _decision, _STRATEGIES, data("decision_curves", "decision_curve")),
    )
    blocks: list[Block] = [Text(_KEY)]
    if results.study["design"] == "case-control" or any(view.quantity == "score" for view in views):
        blocks.append(Cautions([_NOT_RISKS]))
    for title, own in by_stage(views).items():
        groups = by_overlay(own)
        blocks += (_pooled(title, group, kinds) for group in groups)
        at_sites = [block for group in groups for block in _at_sites(title, group, kinds)]
        if at_sites and len(own[0].stage.sites) > 1:
            blocks.append(Fold(f"{title}, at each site", at_sites, open=len(results.models) <= FEW_MODELS))
    return Section("ROC and decision curves", blocks)


def _series(views: Sequence[View], site: str | None) -> _Series:
    metrics = (view.stage.sites[site] if site else view.stage.pooled for view in views)
    return [(own, view.style) for own, view in zip(metrics, views, strict=True) if own.roc]


def _pooled(title: str, views: Sequence[View], kinds: Sequence[_Kind]) -> Block:
    absent = by_reason({view.name: view.stage.pooled.reasons.get("roc") for view in views if not view.stage.pooled.roc})
    if not (series := _series(views, None)):
        return Text(f"{title}. {' '.join(absent)}")
    names = {
        f"{view.name}, AUC {estimate(pooled.auc, pooled.auc_ci)}": view.style
        for view in views
        if (pooled := view.stage.pooled).roc and pooled.auc is not None
    }
    panels = flow(kind.draw(kind.title, series, 0.45 * FULL_WIDTH) for kind in kinds)
    return Figure(
        f"curves-{views[0].stage_name}",
        f"ROC and decision curves, pooled over sites: {title.lower()}.",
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
                f"{kind.title} at each site: {title.lower()}.",
                annotated(column([panels, key]), by_reason(reasons)),
                data=[kind.data],
            )
