"""Feature weighting by NCA: the choice of its penalty, the weights, and how often each predictor was selected."""

from collections.abc import Mapping

from fedntcp_common.io.lists import some
from fedntcp_common.io.words import quoted
from fedntcp_server.report.blocks import Block, Data, Figure, Section, Text
from fedntcp_server.report.charts.arrangement import annotated, flow
from fedntcp_server.report.charts.bars import bars
from fedntcp_server.report.charts.plot import UNIT, Axis, Plot
from fedntcp_server.report.charts.styles import CHOSEN, MAIN, REFERENCE, STEMS
from fedntcp_server.report.charts.svg import FULL_WIDTH, Drawing
from fedntcp_server.report.sections.clusters import MIN_THRESHOLDS
from fedntcp_server.report.views import cluster_of
from fedntcp_server.results import ModelResult, NcaDetails, Results

MAX_BARS = 25
_WIDTH = FULL_WIDTH / 3


def feature_weighting(results: Results) -> Section:
    """Models with the same predictors share one NCA, and so one figure."""
    fits = {name: (model.nca, _shares(model, model.nca)) for name, model in results.models.items() if model.nca}
    losses = Data(
        "nca_loss",
        [
            {"model": name, "lambda": penalty, "mean_squared_error": loss, "chosen": index == nca.chosen}
            for name, (nca, _) in fits.items()
            for index, (penalty, loss) in enumerate(zip(nca.penalties, nca.loss, strict=False))
        ],
    )
    weights = Data(
        "nca_weights",
        [
            {"model": name, "term": term, "weight": weight, "selected": term in nca.selected}
            | {"share_of_fits": shares.get(term)}
            for name, (nca, shares) in fits.items()
            for term, weight in nca.weights.items()
        ],
    )
    blocks: list[Block] = []
    for name, (nca, shares) in fits.items():
        names = [other for other in fits if fits[other] == (nca, shares)]
        if name != names[0]:
            continue
        panels = [*([_loss(nca)] if nca.loss else []), *_by_term(nca, shares)]
        absent = [] if nca.loss else ["No loss curve: the study gave one λ."]
        if not shares:
            absent.append("No selection frequency: no validation fit ran, or all kept the same predictors.")
        blocks += (
            Figure(
                f"nca-{name}",
                f"Feature weighting for {some(map(quoted, names))}.",
                annotated(flow(panels, hanging=True), absent),
                "The loss and the weights are those of the final model, and any dashes mark the tolerance. "
                "Selection frequency is the share of the "
                "validation fits that kept a predictor.",
                [losses, weights],
            ),
            Text(
                f"At λ = {nca.penalties[nca.chosen]:g}, {len(nca.selected)} of {len(nca.weights)} predictors had at "
                f"least {nca.tolerance:g} of the largest weight, and were kept: {some(nca.selected)}."
            ),
        )
    return Section("Feature weighting", blocks)


def _shares(model: ModelResult, nca: NcaDetails) -> dict[str, float]:
    """Empty if it is not known which terms the validation fits used."""
    return {term: model.selected_share.get(term, 0) for term in nca.weights} if model.selected_share else {}


def _loss(nca: NcaDetails) -> Drawing:
    order = sorted(range(len(nca.loss)), key=nca.penalties.__getitem__)
    losses = [nca.loss[index] for index in order]
    x = Axis.of_categories("λ (the square is the choice)", [f"{nca.penalties[index]:g}" for index in order])
    plot = Plot("Cross-validated loss", x, Axis.covering("Mean squared error", losses), _WIDTH, aspect=0.75)
    plot.line(range(len(order)), losses, MAIN)
    plot.markers(range(len(order)), losses, MAIN)
    plot.markers([order.index(nca.chosen)], [nca.loss[nca.chosen]], CHOSEN, scale=1.8)
    return plot.drawing()


def _by_term(nca: NcaDetails, shares: Mapping[str, float]) -> list[Drawing]:
    """Against the threshold where the terms differ in nothing else; otherwise as bars."""
    charts = [("Feature weights", Axis.covering("Weight", (0, max(nca.weights.values()) or 1)), nca.weights)]
    if shares:
        charts.append(("Selection frequency", UNIT.named("Share of fits"), dict(shares)))
    clusters = [feature for term in nca.weights if (feature := cluster_of(term))]
    families = {(feature.structure, feature.metric.connectivity) for feature in clusters}
    if len(clusters) == len(nca.weights) >= MIN_THRESHOLDS and len(families) == 1:
        thresholds = [feature.metric.level for feature in clusters]
        x = Axis.between(f"Threshold (Gy), connectivity {families.pop()[1]}", 0, max(thresholds) + 1, 7)
        plots = [Plot(title, x, y, _WIDTH, aspect=0.75) for title, y, _ in charts]
        for plot, (_, _, values) in zip(plots, charts, strict=True):
            plot.stems(thresholds, list(values.values()), STEMS)
        plots[0].line((x.low, x.high), [nca.tolerance * max(nca.weights.values())] * 2, REFERENCE)
        return [plot.drawing() for plot in plots]
    terms = sorted(nca.weights, key=lambda term: -nca.weights[term])[:MAX_BARS]
    heaviest = f", heaviest {MAX_BARS}" if len(terms) < len(nca.weights) else ""
    return [bars(title + heaviest, {term: own[term] for term in terms}, y.high) for title, y, own in charts]
