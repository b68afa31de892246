"""Feature weighting by NCA: the choice of its penalty, the weights, and how often each predictor was selected."""

from collections.abc import Iterator, Mapping
from typing import Any

from fedntcp_common.io.lists import some
from fedntcp_common.io.words import quoted
from fedntcp_server.report.blocks import Block, Figure, Table, Text
from fedntcp_server.report.charts import REFERENCE, STYLES, Axis, Grid, Plot, Series, Style
from fedntcp_server.report.labels import cluster_of
from fedntcp_server.report.sections.clusters import MIN_THRESHOLDS
from fedntcp_server.report.views import Overview
from fedntcp_server.report.wording import capitalised, number
from fedntcp_server.results import ModelResult, NcaDetails

_MOST_TERMS = 25


def losses(model: ModelResult) -> Iterator[dict[str, Any]]:
    if nca := model.nca:
        for index, (penalty, loss) in enumerate(zip(nca.penalties, nca.loss, strict=False)):
            yield {"lambda": penalty, "mean_squared_error": loss, "chosen": index == nca.chosen}


def weights(model: ModelResult) -> Iterator[dict[str, Any]]:
    if nca := model.nca:
        shares = _shares(model, nca)
        for term, weight in nca.weights.items():
            yield {"term": term, "weight": weight, "selected": term in nca.selected, "share_of_fits": shares.get(term)}


def _shares(model: ModelResult, nca: NcaDetails) -> dict[str, float]:
    """Empty if it is not known which terms the validation fits used."""
    return {term: model.selected_share.get(term, 0) for term in nca.weights} if model.selected_share else {}


def of_model(overview: Overview, name: str) -> Iterator[Block]:
    """Models with the same predictors share one NCA, which stands with the first of them."""
    model = overview.results.models[name]
    if not (nca := model.nca):
        return
    shares = _shares(model, nca)
    first = next(view for view in overview.primary if view.model.nca == nca and _shares(view.model, nca) == shares)
    if first.name != name:
        yield Text(f"Its predictors were weighted and selected as those of {quoted(first.name)}.")
        return
    yield Text(
        f"Neighbourhood component analysis, with λ = {nca.penalties[nca.chosen]:g}, gave {len(nca.selected)} of "
        f"{len(nca.weights)} predictors at least {nca.tolerance:g} of the largest weight. These were kept: "
        f"{some(nca.selected)}."
    )
    by_threshold = _by_threshold(nca, shares)
    if plots := [*([_loss(nca)] if nca.loss else []), *by_threshold]:
        note = "The loss and the weights are those of the final model. The large point is the chosen λ."
        if by_threshold:
            note += " Weights above the dashed line were kept."
        yield Figure(f"nca-{name}", "Feature weighting.", Grid(plots, 0.75), note, ["nca_loss", "nca_weights"])
    if not by_threshold:
        rows = [
            [
                capitalised(overview.labels.term(term)),
                number(nca.weights[term]),
                f"{shares[term]:.0%}" if shares else "",
            ]
            for term in sorted(nca.weights, key=lambda term: -nca.weights[term])[:_MOST_TERMS]
        ]
        header = ["Predictor", "Weight", "Share of the validation fits that kept it" if shares else ""]
        yield Table("The predictors with the largest weights.", header, rows, "nca_weights")


def _loss(nca: NcaDetails) -> Plot:
    order = sorted(range(len(nca.loss)), key=nca.penalties.__getitem__)
    ticks = {float(at): f"{nca.penalties[order[at]]:g}" for at in range(0, len(order), -(-len(order) // 5))}
    x, y = range(len(order)), [nca.loss[index] for index in order]
    chosen = Series([order.index(nca.chosen)], [nca.loss[nca.chosen]], Style(STYLES[1].colour, width=2), kind="points")
    series = [Series(x, y), Series(x, y, kind="points"), chosen]
    return Plot("Cross-validated loss", Axis("Penalty λ", ticks=ticks), Axis("Mean squared error"), series)


def _by_threshold(nca: NcaDetails, shares: Mapping[str, float]) -> list[Plot]:
    """None unless the terms differ in nothing but their threshold."""
    clusters = [feature for term in nca.weights if (feature := cluster_of(term))]
    families = {(feature.structure, feature.metric.connectivity) for feature in clusters}
    if not (len(clusters) == len(nca.weights) >= MIN_THRESHOLDS and len(families) == 1):
        return []
    at, own = [feature.metric.level for feature in clusters], list(nca.weights.values())
    x = Axis("Dose threshold of the cluster, Gy", 0, max(at) + 1)
    cut = Series((0, max(at) + 1), [nca.tolerance * max(own)] * 2, REFERENCE)
    plots = [Plot("Weights", x, Axis("Weight", 0), [Series(at, own, kind="bars"), cut])]
    if shares:
        frequency = [Series(at, list(shares.values()), kind="bars")]
        plots.append(Plot("Selection frequency", x, Axis("Share of validation fits", 0, 1), frequency))
    return plots
