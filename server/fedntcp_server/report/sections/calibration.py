"""Calibration plots: the pool's and every site's."""

from collections.abc import Iterator, Mapping

from fedntcp_server.report.blocks import Block, Data, Figure, Section, Text
from fedntcp_server.report.charts.arrangement import annotated, flow
from fedntcp_server.report.charts.plot import Axis, Plot
from fedntcp_server.report.charts.styles import MAIN, POINTS
from fedntcp_server.report.charts.svg import Drawing
from fedntcp_server.report.records import flat, points
from fedntcp_server.report.views import (
    FEW_MODELS,
    View,
    all_views,
    by_stage,
    collapsed_by_model,
    panel_pages,
    primary_views,
    shown_views,
)
from fedntcp_server.report.wording import by_reason
from fedntcp_server.results import CalibrationGroup, Metrics, Results

_KEY = (
    "The curve is the observed event rate at each prediction, with its 95% band. {extent} Points are groups of "
    "patients, with 95% intervals. The dashed diagonal is ideal; below it, predictions are too high."
)
_EXTENT = "It covers the predictions that occur, without the few most extreme."
_FIRST_VERSION_EXTENT = (
    "It spans the mean logit plus and minus two standard deviations, which can reach beyond a site's patients."
)


def calibration(results: Results) -> Section:
    curves = Data(
        "calibration_curves",
        [
            key | row
            for view in shown_views(results)
            for key, own in view.keyed()
            for row in points(own.calibration_curve)
        ],
    )
    groups = Data(
        "calibration_groups",
        [
            key | {"group": index + 1} | flat(group, CalibrationGroup.model_fields)
            for view in all_views(results)
            for key, own in view.keyed()
            for index, group in enumerate(own.groups or ())
        ],
    )

    def figures(name: str, caption: str, places: Mapping[str, Metrics], quantity: str) -> Iterator[Block]:
        drawn = {place: own for place, own in places.items() if own.calibration_curve or own.groups}
        absent = by_reason({p: own.reasons.get("calibration_curve") for p, own in places.items() if p not in drawn})
        if not drawn:
            yield Text(f"{caption} {' '.join(absent)}")
            return
        axis = Axis.covering("", (0, max(map(_highest, drawn.values()))))
        for page, width in panel_pages(list(drawn)):
            lacking = [
                line
                for part, field in (("Points are", "groups"), ("The curve is", "calibration_curve"))
                for line in by_reason(
                    {p: drawn[p].reasons.get(field) for p in page if not getattr(drawn[p], field)}, f"{part} not shown"
                )
            ]
            panels = flow(_panel(place, drawn[place], quantity, axis, width) for place in page)
            yield Figure(f"calibration-{name}", caption, annotated(panels, lacking + absent), data=(curves, groups))

    def by_site(view: View) -> Iterator[Block]:
        return figures(f"{view.stage_name}-{view.name}", f"Calibration of {view.title}.", view.places, view.quantity)

    extent = _FIRST_VERSION_EXTENT if results.is_from_first_version else _EXTENT
    blocks: list[Block] = [Text(_KEY.format(extent=extent))]
    if len(results.models) > FEW_MODELS:  # each model's figures start folded
        for title, views in by_stage(primary_views(results)).items():
            quantity = " or ".join(sorted({view.quantity for view in views}))
            pools = {view.name: view.stage.pooled for view in views}
            caption = f"Calibration of each model, pooled over sites: {title.lower()}."
            blocks += figures(views[0].stage_name, caption, pools, quantity)
    return Section("Calibration", [*blocks, *collapsed_by_model(results, by_site)])


def _highest(metrics: Metrics) -> float:
    """Rare outcomes get axes that stop short of one."""
    curve = metrics.calibration_curve
    values = [*curve.predicted, *curve.observed] if curve else []
    values += (value for group in metrics.groups or () for value in (group.mean_risk, group.observed_ci[1]))
    return max(*values, 0.01)


def _panel(title: str, metrics: Metrics, quantity: str, axis: Axis, width: float) -> Drawing:
    plot = Plot(title, axis.named(f"Predicted {quantity}"), axis.named("Observed rate"), width)
    plot.diagonal()
    if curve := metrics.calibration_curve:
        plot.band(curve.predicted, curve.lower, curve.upper, MAIN)
        plot.line(curve.predicted, curve.observed, MAIN)
    for group in metrics.groups or ():
        plot.line([group.mean_risk] * 2, group.observed_ci, POINTS)
        plot.markers([group.mean_risk], [group.observed], POINTS)
    return plot.drawing()
