"""Each model's risk against dose, for a patient with typical values of the other predictors."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedntcp_common.dosimetry.map_definition import MapDefinition
from fedntcp_common.models.parametric import LkbEquation
from fedntcp_common.models.regression import LinearEquation
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.links import expit
from fedntcp_common.variables.declarations import Variable
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import EACH_GLAND, factors_of, levels_of, term_values
from fedntcp_server.report.blocks import Block, Figure
from fedntcp_server.report.charts import INK, STYLES, Axis, Grid, Plot, Series, Style
from fedntcp_server.report.labels import feature_of
from fedntcp_server.report.sections.models import variables_of
from fedntcp_server.report.views import Overview
from fedntcp_server.report.wording import sentences
from fedntcp_server.results import CalibrationGroup, CohortRow, ModelResult
from fedntcp_server.validation.intervals import Z

_POINTS, _SPREAD_SD, _MOST_IN_MAIN_PART = 61, 2.5, 3
_TYPICAL = (
    "Any other predictors are held at their mean, or at their most common level. The curve covers the mean plus and "
    f"minus {_SPREAD_SD:g} standard deviations."
)
_BAND = "Shading is the 95% confidence band."
_GROUPS = (
    "Points are the observed event rates, with 95% intervals, of validation patients, grouped by predicted risk. Each "
    "group is placed at the dose that gives the typical patient the group's mean risk, so it is adjusted for the other "
    "predictors. A group is not shown if no dose, or more than one, gives its risk."
)


class _Curve(NamedTuple):
    variable: str
    dose: Floats
    risk: Floats
    band: tuple[Floats, Floats] | None


@dataclass(frozen=True)
class _TypicalPatients:
    values: Mapping[str, Floats]
    variables: Mapping[str, Variable]

    def matrix(self, inputs: Inputs) -> Floats:
        """Both glands get the same dose."""
        columns = [term_values(text, self.values.__getitem__, self.variables) for text in inputs.terms]
        return np.tile(np.column_stack(columns), (inputs.glands, 1))

    def maps(self, definition: MapDefinition, row: int) -> NDArray[Any]:
        raise NotImplementedError


def _typical(rows: Sequence[CohortRow], levels: Sequence[str]) -> tuple[float, float] | None:
    """The value and its standard deviation, over both glands if there are two rows. `levels` are the model's."""
    summaries = [row.overall for row in rows]
    if summaries and (counts := summaries[0].counts):
        commonest = rows[0].levels[counts.index(max(counts, key=lambda count: count or 0))]
        levels = levels or rows[0].levels
        return levels.index(commonest if commonest in levels else rows[0].merged_levels[0]), 0
    known = [(own.mean, own.sd) for own in summaries if own.mean is not None and own.sd is not None]
    return (sum(mean for mean, _ in known) / len(known), max(sd for _, sd in known)) if known else None


def _doses(overview: Overview, names: Sequence[str]) -> list[str]:
    """One metric of an organ cannot vary while its others stand still, so such an organ gets no curve."""
    features = {name: own for name in names if (own := feature_of(name)) and own.metric.depends_on_dose}
    metrics = Counter(feature.structure for feature in features.values())
    clinical = [name for name in names if name == "dose" or overview.labels.declared(name).unit == "Gy"]
    return list(dict.fromkeys([*(name for name, own in features.items() if metrics[own.structure] == 1), *clinical]))


@lru_cache(maxsize=32)
def _curves(overview: Overview, name: str) -> list[_Curve]:
    return list(_worked_out(overview, overview.results.models[name]))


def _worked_out(overview: Overview, model: ModelResult) -> Iterator[_Curve]:
    """Only an equation that results.json holds in full can be worked out here."""
    saved, names = model.saved, variables_of(model)
    if not isinstance(saved.equation, LinearEquation | LkbEquation):
        return
    rows = [row for row in overview.results.cohort.rows if row.dose in (None, model.dose)]
    typical, variables = {}, overview.labels.variables | saved.variables
    for name in names:
        sides = {name.replace(EACH_GLAND, f"_{side}.") for side in "LR"}
        geud = model.lkb and (model.lkb.geud_mean_gy, model.lkb.geud_sd_gy)  # the cohort table lacks a fitted gEUD
        if (
            found := geud or _typical([row for row in rows if row.variable in sides], levels_of(name, variables))
        ) is None:
            return
        typical[name] = found
    doses = _doses(overview, names)
    splined = (factor.name for factor in factors_of(saved.equation.terms()) if factor.column)
    for name in dict.fromkeys([*doses, *splined]):
        mean, sd = typical[name]
        highest = {"%": 100, "whole organ": 1}.get(overview.labels.unit(name) or "", np.inf)
        lowest = mean / 100 if name in doses or mean > sd else -np.inf  # just above zero, where a logarithm ends
        dose = np.linspace(max(mean - _SPREAD_SD * sd, lowest), min(mean + _SPREAD_SD * sd, highest), _POINTS)
        values = {own: np.full(_POINTS, value) for own, (value, _) in typical.items()} | {name: dose}
        patients = _TypicalPatients(values, variables)
        if sd and np.isfinite(logit := saved.logit(patients)).all():
            se = saved.logit_se(patients)
            band = None if se is None else (expit(logit - Z * se), expit(logit + Z * se))
            yield _Curve(name, dose, expit(logit), band)


def records(overview: Overview) -> Iterator[dict[str, object]]:
    for name in overview.by_model:
        for curve in _curves(overview, name):
            for index, (value, risk) in enumerate(zip(curve.dose, curve.risk, strict=True)):
                lower, upper = (float(f"{end[index]:.4g}") for end in curve.band) if curve.band else (None, None)
                point = {"value": float(f"{value:.5g}"), "risk": float(f"{risk:.4g}"), "lower": lower, "upper": upper}
                yield {"model": name, "variable": curve.variable, **point}


def _groups(overview: Overview, name: str) -> Sequence[CalibrationGroup]:
    """From the largest validation. Apparent performance releases none."""
    scored = [view.stage.pooled for view in overview.validations(name) if overview.judges_risks(view)]
    return max(scored, key=lambda metrics: (bool(metrics.groups), metrics.n or 0)).groups or () if scored else ()


def _dose_for(curve: _Curve, risk: float) -> float | None:
    """None unless the curve has this risk at exactly one dose."""
    crossings = np.flatnonzero(np.diff(curve.risk > risk))
    if len(crossings) != 1:
        return None
    (low, high), (start, end) = (own[crossings[0] : crossings[0] + 2] for own in (curve.risk, curve.dose))
    return float(start + (end - start) * (risk - low) / (high - low))


def _plot(overview: Overview, name: str, curve: _Curve, style: Style) -> Plot:
    model = overview.results.models[name]
    band = curve.band and (curve.band[0].tolist(), curve.band[1].tolist())
    series = [Series(curve.dose.tolist(), curve.risk.tolist(), style, interval=band)]
    points = [
        (dose, group.observed, *group.observed_ci)
        for group in _groups(overview, name)
        if (dose := _dose_for(curve, group.mean_risk)) is not None
    ]
    if points:
        doses, observed, lower, upper = zip(*points, strict=True)
        series.append(Series(doses, observed, INK, interval=(lower, upper), kind="points"))
    x = Axis(overview.labels.heading(curve.variable, model.dose), curve.dose[0], curve.dose[-1])
    by = f" by {overview.labels.horizon}" if overview.labels.horizon else ""
    top = max(value for own in series for value in (own.interval[1] if own.interval else own.y))
    return Plot(name, x, Axis(f"Predicted {model.output}{by}", 0, 1 if top > 0.5 else 1.1 * top), series)


def _figure(stem: str, plots: Sequence[Plot]) -> Iterator[Block]:
    if plots:
        banded, grouped = any(plot.series[0].interval for plot in plots), any(plot.series[1:] for plot in plots)
        note = sentences(_TYPICAL, _BAND if banded else "", _GROUPS if grouped else "")
        grid = Grid(plots, aspect=0.8, most_columns=3)
        yield Figure(
            stem, "Dose-response curves: the predictions for a typical patient.", grid, note, ["dose_response"]
        )


def _in_main_part(overview: Overview) -> dict[str, _Curve]:
    """The first curve of the first few models that have one."""
    curves = ((view.name, own[0]) for view in overview.leading if (own := _curves(overview, view.name)))
    return dict(islice(curves, _MOST_IN_MAIN_PART))


def of_leading(overview: Overview) -> Iterator[Block]:
    styles = {view.name: overview.style(view) for view in overview.leading}
    curves = _in_main_part(overview).items()
    return _figure("dose-response", [_plot(overview, name, own, Style(styles[name].colour)) for name, own in curves])


def of_model(overview: Overview, name: str) -> Iterator[Block]:
    curves = _curves(overview, name)
    rest = curves[1:] if curves and name in _in_main_part(overview) else curves
    return _figure(f"dose-response-{name}", [_plot(overview, name, curve, STYLES[0]) for curve in rest[:12]])
