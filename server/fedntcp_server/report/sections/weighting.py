"""Feature weighting by NCA: the choice of its penalty, the weights, and how often each predictor was selected."""

from collections.abc import Mapping

from fedntcp_server.report.blocks import Block, Data, Figure, Section, Text
from fedntcp_server.report.charts.bars import bars
from fedntcp_server.report.charts.layout import annotated, flow
from fedntcp_server.report.charts.plot import UNIT, Axis, Plot
from fedntcp_server.report.charts.styles import CHOSEN, MAIN
from fedntcp_server.report.charts.svg import FULL_WIDTH, Drawing
from fedntcp_server.report.sections.clusters import MIN_THRESHOLDS, by_threshold
from fedntcp_server.report.views import cluster_of
from fedntcp_server.report.wording import quoted, some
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
        absent = ["No loss curve: the study gave one λ."] * (not nca.loss)
        absent += ["No selection frequency: no validation fit ran, or all kept the same predictors."] * (not shares)
        blocks += (
            Figure(
                f"nca-{name}",
                f"Feature weighting for {some(map(quoted, names))}.",
                annotated(flow(panels, hanging=True), absent),
                "The loss and the weights are those of the final model. Selection frequency is the share of the "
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
    plot.markers([order.index(nca.chosen)], [nca.loss[nca.chosen]], CHOSEN)
    return plot.drawing()


def _by_term(nca: NcaDetails, shares: Mapping[str, float]) -> list[Drawing]:
    """Against the threshold for one structure's clusters; otherwise as bars."""
    largest = max(nca.weights.values()) or 1
    charts = [("Feature weights", Axis.covering("Weight", (0, largest)), nca.weights)]
    if shares:
        charts.append(("Selection frequency", UNIT.named("Share of fits"), dict(shares)))
    clusters = {term: feature for term in nca.weights if (feature := cluster_of(term))}
    if len(clusters) == len(nca.weights) >= MIN_THRESHOLDS and len({own.structure for own in clusters.values()}) == 1:
        return [by_threshold(title, y, [(clusters[t], own[t]) for t in own], _WIDTH) for title, y, own in charts]
    terms = sorted(nca.weights, key=lambda term: -nca.weights[term])[:MAX_BARS]
    heaviest = f", heaviest {MAX_BARS}" * (len(terms) < len(nca.weights))
    return [bars(title + heaviest, {term: own[term] for term in terms}, y.high) for title, y, own in charts]
