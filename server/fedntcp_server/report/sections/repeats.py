"""Box plots over the repeats of a cross-validation."""

from fedntcp_server.report.blocks import Data, Figure, Footnotes, Noted, Section
from fedntcp_server.report.charts.arrangement import annotated
from fedntcp_server.report.charts.forest import Mark, Panel, Row, forest
from fedntcp_server.report.views import all_views, by_connectivity
from fedntcp_server.report.wording import estimate, missing
from fedntcp_server.results import Quartiles, Repeats, Results

_MEASURES = ("accuracy", "sensitivity", "specificity")


def over_repeats(results: Results) -> Section:
    def row(name: str) -> Row:
        own = repeats[name]
        label = footnotes.inline(Noted(name, own.reason) if own.reason and own.accuracy else name)
        return Row(label, marks=[_box(getattr(own, measure), own, footnotes) for measure in _MEASURES])

    views = [view for view in all_views(results) if view.stage.repeats]
    repeats = {view.name: view.stage.repeats for view in views if view.stage.repeats}
    folding = results.settings.cross_validation
    if not (repeats and folding):
        return Section("Over repeats")
    records = [
        {"model": name, "measure": measure, "repeats": own.total, "released": own.released}
        | dict(getattr(own, measure) or dict.fromkeys(Quartiles.model_fields))
        | {"reasons": own.reason}
        for name, own in repeats.items()
        for measure in _MEASURES
    ]
    footnotes, groups = Footnotes(), by_connectivity(views)
    rows = []
    for heading, own in groups.items():
        if len(groups) > 1:
            rows.append(Row(heading, kind="heading"))
        rows += (row(view.name) for view in own)
    panels = [Panel(measure.capitalize(), None, (0, 1)) for measure in _MEASURES]
    figure = Figure(
        "repeats",
        f"Classification at a threshold of {results.settings.threshold:g} in each of the "
        f"{folding.repeats} repeats of the cross-validation, pooled over sites.",
        annotated(forest(rows, panels), footnotes.lines()),
        "Boxes and numbers give the median and the quartiles, and whiskers the extremes. The repeats share their "
        "patients, so this shows how much the folds matter. It is no confidence interval, and no test.",
        [Data("repeats", records)],
    )
    return Section("Over repeats", [figure])


def _box(quartiles: Quartiles | None, repeats: Repeats, footnotes: Footnotes) -> Mark:
    if quartiles is None:
        return Mark(footnotes.inline(missing(repeats.reason)))
    box = quartiles.lower, quartiles.upper
    return Mark(estimate(quartiles.median, box), quartiles.median, (quartiles.minimum, quartiles.maximum), box)
