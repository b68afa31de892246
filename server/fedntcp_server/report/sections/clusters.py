"""Dose clusters: their correlation with the outcome by threshold, and the models by connectivity."""

from collections.abc import Iterator, Sequence

from fedntcp_common.dosimetry.features import Feature
from fedntcp_server.report.blocks import Block, Data, Figure, Footnotes, Section, Text
from fedntcp_server.report.charts.arrangement import annotated, column, flow
from fedntcp_server.report.charts.forest import Mark, Panel, Row, forest
from fedntcp_server.report.charts.plot import Axis, Plot
from fedntcp_server.report.charts.styles import REFERENCE, SERIES, legend
from fedntcp_server.report.charts.svg import FULL_WIDTH, Drawing
from fedntcp_server.report.sections.curves import roc_panel
from fedntcp_server.report.views import (
    STAGE_TITLES,
    View,
    by_connectivity,
    by_overlay,
    by_stage,
    cluster_of,
    shown_views,
)
from fedntcp_server.report.wording import DOSES, by_reason, metric_cell, missing, number
from fedntcp_server.results import STAGES, CohortRow, Results

MIN_THRESHOLDS = 4
"""Fewer make no curve."""


def dose_clusters(results: Results) -> Section:
    blocks = [*_spearman(results)]
    if any(model.connectivity for model in results.models.values()):
        views = shown_views(results)
        blocks += _aucs(views), *_rocs(views)
    return Section("Dose clusters", blocks)


def _by_threshold(title: str, y: Axis, values: Sequence[tuple[Feature, float]], width: float) -> Drawing:
    """A line for each connectivity, over the clusters of one structure."""
    lines: dict[int, list[tuple[float, float]]] = {}
    for feature, value in sorted(values, key=lambda own: (own[0].metric.connectivity, own[0].metric.level)):
        lines.setdefault(feature.metric.connectivity, []).append((feature.metric.level, value))
    x = Axis.covering("Threshold (Gy)", (0, *(feature.metric.level for feature, _ in values)), 6)
    plot = Plot(title, x, y, width, aspect=0.75)
    plot.line((x.low, x.high), (0, 0), REFERENCE)
    for connectivity, points in lines.items():
        thresholds, own = zip(*points, strict=True)
        plot.line(thresholds, own, SERIES[connectivity - 1])
    key = legend({f"Connectivity {own}": SERIES[own - 1].unmarked() for own in lines}, width)
    return column([plot.drawing(), key])


def _spearman(results: Results) -> Iterator[Block]:
    structures: dict[str, list[tuple[Feature, CohortRow]]] = {}
    for row in results.cohort.rows:
        if row.dose and (feature := cluster_of(row.variable)):
            structures.setdefault(f"{feature.structure}, {DOSES[row.dose]}", []).append((feature, row))
    structures = {title: own for title, own in structures.items() if len(own) >= MIN_THRESHOLDS}
    rows = [(feature, row) for own in structures.values() for feature, row in own]
    absent = by_reason({row.variable: row.reasons.get("spearman") for _, row in rows if row.spearman is None}, cut=True)
    known = {
        title: [(f, row.spearman) for f, row in own if row.spearman is not None] for title, own in structures.items()
    }
    if not any(known.values()):
        yield from (Text(f"Correlation of cluster size with the outcome. {line}") for line in absent)
        return
    y = Axis.covering("Spearman's ρ", (0, *(rho for own in known.values() for _, rho in own)))
    records = [
        {
            "structure": feature.structure,
            "dose": row.dose,
            "connectivity": feature.metric.connectivity,
            "threshold_gy": feature.metric.level,
            "spearman": row.spearman,
            "reasons": row.reasons.get("spearman"),
        }
        for feature, row in rows
    ]
    yield Figure(
        "cluster-correlation",
        "Correlation of the largest cluster's size with the outcome, by dose threshold, over all sites.",
        annotated(flow(_by_threshold(title, y, own, FULL_WIDTH / 2) for title, own in known.items() if own), absent),
        data=[Data("cluster_correlation", records)],
    )


def _aucs(views: Sequence[View]) -> Figure:
    def mark(view: View | None) -> Mark:
        if view is None:
            return Mark(footnotes.inline(missing("The model has no such stage.")))
        pooled = view.stage.pooled
        return Mark(footnotes.inline(metric_cell(pooled, "auc")), pooled.auc, pooled.auc_ci)

    footnotes = Footnotes()
    found = {(view.name, view.stage_name): view for view in views}
    stages = [stage for stage in STAGES if any(view.stage_name == stage and view.model.learns for view in views)]
    stages = stages or ["external"]
    rows = []
    for heading, own in by_connectivity(views).items():
        rows.append(Row(heading, kind="heading"))
        for name in dict.fromkeys(view.name for view in own):
            rows.append(Row(name, marks=[mark(found.get((name, stage))) for stage in stages]))
    panels = [Panel(STAGE_TITLES[stage], 0.5, (0, 1)) for stage in stages]
    return Figure(
        "cluster-auc",
        "AUC by model and connectivity, pooled over sites.",
        annotated(forest(rows, panels), footnotes.lines()),
        "Lines are 95% confidence intervals. The dashes mark chance. Paired tests are under Comparisons.",
    )


def _rocs(views: Sequence[View]) -> Iterator[Figure]:
    def panel(heading: str, group: Sequence[View], width: float) -> tuple[Drawing, Drawing]:
        drawn = [view for view in group if view.stage.pooled.roc]
        names = {f"{view.name}: {number(view.stage.pooled.auc or 0)}": view.style for view in drawn}
        plot = roc_panel(heading, [(view.stage.pooled, view.style) for view in drawn], width)
        return plot, legend(names, width)

    for title, own in by_stage(views).items():
        groups = [(heading, part) for heading, alike in by_connectivity(own).items() for part in by_overlay(alike)]
        absent = {view.name: view.stage.pooled.reasons.get("roc") for view in own if not view.stage.pooled.roc}
        if any(view.model.connectivity for view in own) and len(absent) < len(own):
            width = FULL_WIDTH / (4 if len(groups) > 3 else 3)
            panels = [panel(heading, group, width) for heading, group in groups]
            yield Figure(
                f"cluster-roc-{own[0].stage_name}",
                f"ROC curves by model and connectivity, pooled over sites: {title.lower()}.",
                annotated(flow((column(own) for own in panels), hanging=True), by_reason(absent)),
                "The curves are smoothed. The number after each model is its AUC.",
            )
