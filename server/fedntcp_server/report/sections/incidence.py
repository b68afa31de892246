"""Cumulative incidence curves, by site and by predicted risk, with the numbers at risk."""

from collections.abc import Iterator, Mapping, Sequence

from fedntcp_common.io.words import quoted
from fedntcp_server.report.blocks import Block, Figure
from fedntcp_server.report.charts import STYLES, Axis, Grid, Plot, Series, Style
from fedntcp_server.report.views import Overview, View, batches, pooled_in_words
from fedntcp_server.report.wording import by_reason, sentences
from fedntcp_server.results import Incidence, IncidenceCurve

_KEY = (
    "The curves are estimated only at the small dots, which are joined by straight lines, so that no patient's time "
    "is disclosed. Shading is the 95% confidence band. The later numbers at risk are rounded."
)
_NO_CURVE = "Too few patients had the event, or were followed to the horizon."
_GROUPS = {1: ["All"], 2: ["Lower", "Higher"], 3: ["Low", "Middle", "High"]}
_ALL = "All sites"


def records(overview: Overview) -> Iterator[dict[str, object]]:
    for role, own in overview.results.incidence.items():
        for site, curve in ((None, own.pooled), *own.sites.items()):
            key = {"role": role, "scope": "site" if site else "pooled", "site": site}
            yield from (key | point for point in _points(curve))


def group_records(overview: Overview) -> Iterator[dict[str, object]]:
    for view in overview.views:
        for index, curve in enumerate(view.stage.incidence, 1):
            key = view.key | {"group": index, "n": curve.n, "mean_risk": round(curve.mean_risk, 4)}
            yield from (key | point for point in _points(curve))


def _points(curve: IncidenceCurve) -> Iterator[dict[str, object]]:
    for time, risk, (lower, upper), at_risk in zip(curve.time, curve.risk, curve.risk_ci, curve.at_risk, strict=True):
        yield {"time": time, "risk": risk, "lower": lower, "upper": upper, "at_risk": at_risk}


def _from_zero(curve: IncidenceCurve, patients: int | None) -> IncidenceCurve:
    """With a point at the start. Nobody at risk stands for a number that is not known."""
    start = {"time": 0.0, "risk": 0.0, "risk_ci": (0.0, 0.0), "at_risk": patients or 0}
    return curve.model_copy(update={name: [value, *getattr(curve, name)] for name, value in start.items()})


def _of_each_site(overview: Overview, incidence: Incidence) -> dict[str, IncidenceCurve]:
    return {site: _from_zero(curve, overview.results.sites[site].n) for site, curve in incidence.sites.items()}


def _plot(
    overview: Overview, title: str, curves: Mapping[str, IncidenceCurve], bands: int, points: Sequence[Series] = ()
) -> Plot:
    """The first so many curves get their band."""
    series = []
    for index, (label, curve) in enumerate(curves.items()):
        lower, upper = zip(*curve.risk_ci, strict=True)
        series.append(Series(curve.time, curve.risk, STYLES[index], label, (lower, upper) if index < bands else None))
    times = sorted({time for curve in curves.values() for time in curve.time})
    ticks = [times.pop()]
    for time in reversed(times):  # numbers that are too close together would overlap
        if ticks[0] - time >= ticks[-1] / 8 and (time >= ticks[-1] / 8 or time == 0):
            ticks.insert(0, time)
    table: dict[str, Sequence[str]] = {"Number at risk:": ()}
    for label, curve in curves.items():
        at_risk = dict(zip(curve.time, curve.at_risk, strict=True))
        table[label] = [
            f"{at_risk[time]:,}" if at_risk.get(time) or (time and time in at_risk) else "" for time in ticks
        ]
    knots = [Series(own.x[1:], own.y[1:], Style(own.style.colour, width=1), kind="points") for own in series]
    unit = overview.endpoint.time_unit(overview.labels.variables)
    x = Axis(f"Time, {unit}" if unit else "Time", 0, 1.04 * ticks[-1], {at: f"{at:.4g}" for at in ticks})
    top = max(value for own in (*series, *points) for value in (own.interval[1] if own.interval else own.y))
    y = Axis("Cumulative incidence", 0, min(1, 1.1 * top))
    return Plot(title, x, y, [*series, *knots, *points], own_legend=True, table=table)


def _figure(stem: str, caption: str, plots: Sequence[Plot], note: str, csv: str) -> Iterator[Block]:
    if plots:
        yield Figure(stem, caption, Grid(plots, 0.65, most_columns=2), sentences(_KEY, note), [csv])


def _fit_in_one_plot(sites: Mapping[str, IncidenceCurve]) -> bool:
    return len(sites) < len(STYLES)


def of_pools(overview: Overview) -> Iterator[Block]:
    results, plots = overview.results, []
    for role, own in results.incidence.items():
        pool = results.pools[role]
        pooled = _from_zero(own.pooled, pool.n if len(own.sites) == len(pool.sites) else None)
        curves = {_ALL: pooled} | (_of_each_site(overview, own) if _fit_in_one_plot(own.sites) else {})
        title = overview.use_of(role)
        plots.append(_plot(overview, title, curves if pool.sites[1:] else {pool.sites[0]: pooled}, bands=1))
    drawn = {site for own in results.incidence.values() for site in own.sites}
    absent = by_reason({site: _NO_CURVE for site in overview.sites if site not in drawn}, "There is no separate curve")
    absent += " A pooled curve covers only the sites that were followed to the horizon." if absent else ""
    return _figure("incidence", f"Cumulative incidence of {overview.labels.event}.", plots, absent, "incidence")


def of_sites(overview: Overview) -> Iterator[Block]:
    """Those that are too many for the main part."""
    plots = [
        _plot(overview, overview.use_of(role), dict(part), bands=0)
        for role, own in overview.results.incidence.items()
        if not _fit_in_one_plot(own.sites)
        for part in batches(list(_of_each_site(overview, own).items()), len(STYLES))
    ]
    for page in batches(plots, 4):
        yield from _figure("incidence-by-site", "Cumulative incidence at each site.", page, "", "incidence")


def _by_risk(overview: Overview, view: View, stem: str) -> Iterator[Block]:
    groups = view.stage.incidence
    curves = {name: _from_zero(own, own.n) for name, own in zip(_GROUPS[len(groups)], groups, strict=True)}
    predicted = [
        Series([overview.endpoint.horizon or 0], [group.mean_risk], Style(style.colour, width=2), kind="points")
        for group, style in zip(groups, STYLES, strict=False)
    ]
    caption = f"Cumulative incidence by the risk that {quoted(view.name)} predicts, in {pooled_in_words([view])}."
    note = "Each large dot is a group's mean predicted risk. With good calibration, the group's curve ends near it."
    return _figure(stem, caption, [_plot(overview, "", curves, len(curves), predicted)], note, "incidence_by_risk")


def of_best(overview: Overview) -> Iterator[Block]:
    for view in overview.by_model[overview.primary[0].name]:
        if view.stage.incidence:
            yield from _by_risk(overview, view, "incidence-by-risk")


def of_model(overview: Overview, name: str) -> Iterator[Block]:
    for view in overview.by_model[name]:
        if view.stage.incidence and name != overview.primary[0].name:
            yield from _by_risk(overview, view, f"incidence-by-risk-{name}")
