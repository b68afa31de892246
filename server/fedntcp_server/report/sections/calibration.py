"""Calibration plots: the pool's and every site's."""

from collections.abc import Iterator

from fedntcp_server.report.blocks import Block, Data, Figure, Section, Text
from fedntcp_server.report.charts.layout import annotated, flow
from fedntcp_server.report.charts.plot import Axis, Plot
from fedntcp_server.report.charts.styles import MAIN, POINTS
from fedntcp_server.report.charts.svg import Drawing
from fedntcp_server.report.records import flat, points
from fedntcp_server.report.views import View, all_views, fold_by_model, panel_pages, shown_views
from fedntcp_server.report.wording import by_reason
from fedntcp_server.results import CalibrationGroup, Metrics, Results

_KEY = (
    "The curve is the observed event rate at each prediction, with its 95% band. It spans the mean logit plus and "
    "minus two standard deviations, which can reach beyond a site's patients. Points are groups of patients, with "
    "95% intervals. The dashed diagonal is ideal; below it, predictions are too high."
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

    def figures(view: View) -> Iterator[Block]:
        drawn = {place: own for place, own in view.places.items() if own.calibration_curve or own.groups}
        absent = by_reason(
            {p: own.reasons.get("calibration_curve") for p, own in view.places.items() if p not in drawn}
        )
        if not drawn:
            yield Text(f"Calibration of {view.title}. {' '.join(absent)}")
            return
        axis = Axis.covering("", (0, max(map(_highest, drawn.values()))))
        for places, width in panel_pages(list(drawn)):
            lacking = [
                line
                for part, name in (("Points are", "groups"), ("The curve is", "calibration_curve"))
                for line in by_reason(
                    {p: drawn[p].reasons.get(name) for p in places if not getattr(drawn[p], name)}, f"{part} not shown"
                )
            ]
            panels = flow(_panel(place, drawn[place], view.quantity, axis, width) for place in places)
            caption = f"Calibration of {view.title}."
            name = f"calibration-{view.stage_name}-{view.name}"
            yield Figure(name, caption, annotated(panels, lacking + absent), data=(curves, groups))

    return Section("Calibration", [Text(_KEY), *fold_by_model(results, figures)])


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
