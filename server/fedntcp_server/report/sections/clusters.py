"""Dose clusters: their correlation with the outcome by threshold, and the models by connectivity."""

import math
from collections.abc import Iterator, Sequence

from fedntcp_server.report.blocks import Block, Figure, Text
from fedntcp_server.report.charts import REFERENCE, STYLES, Axis, Forest, ForestRow, Grid, Mark, Panel, Plot, Series
from fedntcp_server.report.labels import cluster_of, structure_label
from fedntcp_server.report.sections.curves import has_roc_by_connectivity, roc_plot
from fedntcp_server.report.sections.forests import mark
from fedntcp_server.report.views import STAGE_TITLES, Overview, View, batches, by_stage
from fedntcp_server.report.wording import DOSES, by_reason, capitalised, sentences
from fedntcp_server.results import STAGES

MIN_THRESHOLDS = 4
"""Fewer make no curve."""


def dose_clusters(overview: Overview) -> Iterator[Block]:
    yield from _spearman(overview)
    if has_roc_by_connectivity(overview):
        views = [view for name in overview.by_model for view in overview.shown(name)]
        yield _aucs(views)
        yield from _rocs(views)


def _spearman(overview: Overview) -> Iterator[Block]:
    structures: dict[str, dict[int, dict[float, float]]] = {}
    reasons = {}
    for row in overview.results.cohort.rows:
        if row.dose and (feature := cluster_of(row.variable)):
            title = f"{capitalised(structure_label(feature.structure))} ({DOSES[row.dose]})"
            if row.spearman is None:
                reasons[row.variable] = row.reasons.get("spearman")
            else:
                line = structures.setdefault(title, {}).setdefault(feature.metric.connectivity, {})
                line[feature.metric.level] = row.spearman
    plots = []
    for title, lines in structures.items():
        series = [
            Series(sorted(line), [line[at] for at in sorted(line)], STYLES[key - 1], f"Connectivity {key}")
            for key, line in sorted(lines.items())
            if len(line) >= MIN_THRESHOLDS
        ]
        if series:
            x = Axis("Dose threshold of the cluster, Gy", 0, max(own.x[-1] for own in series))
            plots.append(Plot(title, x, Axis("Spearman's ρ"), [Series((0, 60), (0, 0), REFERENCE), *series]))
    caption = "Correlation of the largest cluster's size with the outcome, over all sites."
    if plots:
        yield Figure("cluster-correlation", caption, Grid(plots, 0.7, 2), by_reason(reasons), ["cluster_correlation"])
    elif len(reasons) >= MIN_THRESHOLDS:
        yield Text(f"{caption} {by_reason(reasons)}")


def _by_connectivity(views: Sequence[View]) -> dict[str, list[View]]:
    groups: dict[str, list[View]] = {}
    for view in sorted(views, key=lambda view: view.model.connectivity or math.inf):
        heading = f"Connectivity {view.model.connectivity}" if view.model.connectivity else "Other models"
        groups.setdefault(heading, []).append(view)
    return groups


def _aucs(views: Sequence[View]) -> Figure:
    marks = {(view.name, view.stage_name): mark(view.stage.pooled, "auc") for view in views}
    stages = [stage for stage in STAGES if any(view.stage_name == stage for view in views)]
    rows = []
    for heading, own in _by_connectivity(views).items():
        rows.append(ForestRow(heading))
        for name in dict.fromkeys(view.name for view in own):
            rows.append(ForestRow(name, [marks.get((name, stage), Mark("")) for stage in stages]))
    reasons = {view.name: view.stage.pooled.reasons.get("auc") for view in views if view.stage.pooled.auc is None}
    note = sentences("Lines are 95% confidence intervals. The dashed line marks chance.", by_reason(reasons))
    chart = Forest(rows, [Panel(STAGE_TITLES[stage], 0.5, (0, 1)) for stage in stages])
    return Figure("cluster-auc", "AUC by model and connectivity, pooled over sites.", chart, note, ["performance"])


def _rocs(views: Sequence[View]) -> Iterator[Figure]:
    for title, own in by_stage(views).items():
        plots = []
        for heading, alike in _by_connectivity(own).items():
            for part in batches(alike, len(STYLES)):
                lines = {view.name: (view.stage.pooled, style) for view, style in zip(part, STYLES, strict=False)}
                plots += roc_plot(heading, lines, own_legend=True)
        if plots:
            absent = {view.name: view.stage.pooled.reasons.get("roc") for view in own if not view.stage.pooled.roc}
            caption = f"Smoothed ROC curves by connectivity in {title.lower()}, pooled over sites."
            yield Figure(f"cluster-roc-{own[0].stage_name}", caption, Grid(plots), by_reason(absent), ["roc_curves"])
