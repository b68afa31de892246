"""Calibration, ROC and decision curves."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from fedntcp_common.io.words import quoted
from fedntcp_server.report.blocks import Block, Cautions, Figure, Text
from fedntcp_server.report.charts import BASELINE, DIAGONAL, INK, REFERENCE, STYLES, Axis, Grid, Plot, Series, Style
from fedntcp_server.report.views import MAIN_MODELS, Overview, batches, pooled_in_words, stages_in_words
from fedntcp_server.report.wording import by_reason, sentences
from fedntcp_server.results import DecisionCurve, Metrics

_PLACES_IN_A_FIGURE = 12
_CALIBRATION = (
    "The curve is the observed event rate at each prediction, with its 95% band. {} Points are groups of patients, "
    "with 95% intervals. The dashed diagonal is ideal; below it, predictions are too high."
)
_EXTENT = "It covers the predictions that occur, without the few most extreme."
_FIRST_VERSION_EXTENT = (
    "It spans the mean logit plus and minus two standard deviations, which can reach beyond a site's patients."
)
_SMOOTHED = (
    "The curves are smoothed, because a step for each patient would disclose outcomes. A decision curve covers the "
    "risks that occur, and its shading is the 95% confidence band."
)
_FROM_GROUPS = (
    "These results are from an earlier version of fedntcp, which drew curves through a few groups. They can be far off."
)
_NET_BENEFIT = (
    "Net benefit weighs the events that a model finds against its false alarms. A model is useful at a threshold if "
    "its net benefit is higher than that of treating all patients and of treating none."
)

Lines = Mapping[str, tuple[Metrics, Style]]
"""By their label."""


def has_roc_by_connectivity(overview: Overview) -> bool:
    """Then all pooled ROC curves stand together, under the dose clusters."""
    return len(overview.by_model) > MAIN_MODELS and any(view.model.connectivity for view in overview.primary)


def calibration(overview: Overview) -> Iterator[Block]:
    views = overview.leading
    lines = {view.name: (view.stage.pooled, Style(overview.style(view).colour)) for view in views}
    quantity = " or ".join(sorted({view.model.output for view in views}))
    caption = f"Calibration in {pooled_in_words(views)}."
    return _calibration(overview, "calibration", caption, lines, quantity, most_columns=4 if len(views) == 4 else 3)


def clinical_use(overview: Overview) -> Iterator[Block]:
    views, best = overview.leading, overview.leading[0]
    if cause := overview.why_risks_are_not_judged(best):
        yield Cautions([f"Net benefit says little about clinical use here, because {cause}."])
    elif best.is_independent and (curve := best.stage.pooled.decision_curve) and curve.smoothed:
        yield Text(f"{_NET_BENEFIT} {_where_useful(best.name, curve)}")
    lines = {view.name: (view.stage.pooled, overview.style(view)) for view in views}
    plots = [] if has_roc_by_connectivity(overview) else roc_plot("ROC curves", lines)
    plots += _decision_plot("Decision curves", lines)
    caption = f"{'ROC and decision' if len(plots) > 1 else 'Decision'} curves in {pooled_in_words(views)}."
    yield from _curves("curves", caption, plots, lines, most_columns=2)


def _where_useful(name: str, curve: DecisionCurve) -> str:
    points = zip(curve.threshold, curve.model, curve.treat_all, strict=True)
    runs = [list(run) for useful, run in groupby(points, lambda own: own[1] > max(own[2], 0) + 0.002) if useful]
    if not runs:
        return f"{quoted(name)} was not useful at any threshold."
    run = max(runs, key=len)
    return (
        f"By this estimate, {quoted(name)} was useful at thresholds from {100 * run[0][0]:.3g}% to "
        f"{100 * run[-1][0]:.3g}%. Its shaded band shows how uncertain that is."
    )


def of_model(overview: Overview, name: str) -> Iterator[Block]:
    """Every pool and site that the main part does not show."""
    pools = {view.title: view.stage.pooled for view in overview.shown(name) if view not in overview.leading}
    sites = {
        f"{site}{' (external)' if view.role == 'external' else ''}": own
        for view in overview.by_site(name)
        if len(view.stage.sites) > 1
        for site, own in view.stage.sites.items()
    }
    first = overview.validations(name)[0]
    pools |= {title: own.pooled for title, own in overview.by_grade(first).items() if own is not first.stage}
    stages = [view for view in overview.by_site(name) if len(view.stage.sites) > 1]
    subject = quoted(name) + (f". The results of single sites are from {stages_in_words(stages)}." if stages else ".")
    subject += f" Those of other grades are from {first.title.lower()}." if first.stage.grades else ""
    quantity = overview.results.models[name].output
    for part in batches(list((pools | sites).items()), _PLACES_IN_A_FIGURE):
        lines = {place: (own, STYLES[0]) for place, own in part}
        yield from _calibration(overview, f"calibration-{name}", f"Calibration of {subject}", lines, quantity, 4)
        plots = [plot for place, line in lines.items() for plot in _decision_plot(place, {"": line})]
        rocs = [place for place in lines if place in sites or not has_roc_by_connectivity(overview)]
        for places in batches(rocs, len(STYLES)):
            styled = {place: (lines[place][0], style) for place, style in zip(places, STYLES, strict=False)}
            plots += roc_plot("ROC curves", styled, own_legend=True)
        yield from _curves(f"curves-{name}", f"Decision and ROC curves of {subject}", plots, lines, most_columns=4)


def _calibration(
    overview: Overview, stem: str, caption: str, lines: Lines, quantity: str, most_columns: int
) -> Iterator[Block]:
    drawn = {title: line for title, line in lines.items() if line[0].calibration_curve or line[0].groups}
    absent = sentences(
        by_reason(_lacking(lines, "calibration_curve"), "There is no curve"),
        by_reason(_lacking(drawn, "groups"), "There are no points"),
    )
    if not drawn:
        yield Text(f"{caption} {absent}")
        return
    series = {title: _calibration_series(*line) for title, line in drawn.items()}
    values = (value for own in series.values() for one in own for value in (*one.x, *one.y))
    top = min(1, 1.25 * max(*values, 0.01))  # a rare outcome gets axes that stop short of one
    observed = f"Observed risk by {overview.labels.horizon}" if overview.labels.horizon else "Observed event rate"
    axes = Axis(f"Predicted {quantity}", 0, top), Axis(observed, 0, top)
    plots = [Plot(title, *axes, [DIAGONAL, *own]) for title, own in series.items()]
    key = _CALIBRATION.format(_FIRST_VERSION_EXTENT if overview.results.is_from_first_version else _EXTENT)
    csv = ["calibration_curves", "calibration_groups"]
    yield Figure(stem, caption, Grid(plots, 1, most_columns), sentences(key, absent), csv, optional=True)


def _calibration_series(metrics: Metrics, style: Style) -> list[Series]:
    series = []
    if curve := metrics.calibration_curve:
        series.append(Series(curve.predicted, curve.observed, style, interval=(curve.lower, curve.upper)))
    if metrics.groups:
        x, y, lower, upper = zip(
            *((own.mean_risk, own.observed, *own.observed_ci) for own in metrics.groups), strict=True
        )
        series.append(Series(x, y, INK, interval=(lower, upper), kind="points"))
    return series


def _lacking(lines: Lines, field: str) -> dict[str, str | None]:
    return {title: own.reasons.get(field) for title, (own, _) in lines.items() if not getattr(own, field)}


def _curves(stem: str, caption: str, plots: Sequence[Plot], lines: Lines, most_columns: int) -> Iterator[Block]:
    absent = by_reason(_lacking(lines, "roc"), "There are no curves")
    if not plots:
        yield Text(f"{caption} {absent}")
        return
    smoothed = all(own.roc.smoothed for own, _ in lines.values() if own.roc)
    note = sentences(_SMOOTHED if smoothed else _FROM_GROUPS, absent)
    grid = Grid(plots, 0.85 if most_columns < 3 else 1, most_columns)
    yield Figure(stem, caption, grid, note, ["roc_curves", "decision_curves"], optional=True)


def roc_plot(title: str, lines: Lines, own_legend: bool = False) -> list[Plot]:
    """One, or none if no line has a curve."""
    series = [
        Series(roc.false_positive_rate, roc.sensitivity, style, label)
        for label, (metrics, style) in lines.items()
        if (roc := metrics.roc)
    ]
    axes = Axis("1 − specificity", 0, 1), Axis("Sensitivity", 0, 1)
    return [Plot(title, *axes, [DIAGONAL, *series], own_legend)] if series else []


def _decision_plot(title: str, lines: Lines) -> list[Plot]:
    """One, or none if no line has a curve. Only the first has its band, since several would hide the lines."""
    series: list[Series] = []
    rate = 0.0
    for label, (metrics, style) in lines.items():
        if curve := metrics.decision_curve:
            band = (curve.lower, curve.upper) if curve.lower and curve.upper and not series else None
            series.append(Series(curve.threshold, curve.model, style, label, band))
            rate = rate or _event_rate(curve)
    if not series:
        return []
    last = min(max(own.x[-1] for own in series), 0.99)
    thresholds = [last * step / 50 for step in range(51)]
    series += (
        Series(thresholds, [rate - (1 - rate) * at / (1 - at) for at in thresholds], BASELINE, "Treat all"),
        Series((0, 1), (0, 0), REFERENCE, "Treat none"),
    )
    return [Plot(title, Axis("Risk threshold", 0, last), Axis("Net benefit", -0.25 * rate, 1.1 * rate), series)]


def _event_rate(curve: DecisionCurve) -> float:
    """The one that its net benefit of treating all implies, which allows for censoring."""
    return curve.treat_all[0] * (1 - curve.threshold[0]) + curve.threshold[0]
