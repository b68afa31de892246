"""The learning curve of each network's final fit."""

from fedntcp_server.report.blocks import Data, Figure, Section
from fedntcp_server.report.charts.arrangement import annotated, column, flow
from fedntcp_server.report.charts.plot import Axis, Plot
from fedntcp_server.report.charts.styles import REFERENCE, SERIES, legend
from fedntcp_server.report.charts.svg import FULL_WIDTH, Drawing
from fedntcp_server.report.views import batches
from fedntcp_server.report.wording import by_reason
from fedntcp_server.results import NetworkFit, Results

_TRAINING, _VALIDATION = (style.unmarked() for style in SERIES[:2])
_NO_VALIDATION = "Without early stopping, no patients are set aside to measure it."
_PER_FIGURE, _MAX_MARKED = 6, 20


def learning_curves(results: Results) -> Section:
    networks = {name: model.network for name, model in results.models.items() if model.network}
    records = [
        {"model": name, "round": index, "epochs": epochs, "training_loss": training, "validation_loss": validation}
        | {"kept": index == fit.kept_round, "reasons": _NO_VALIDATION if validation is None else ""}
        for name, fit in networks.items()
        for index, (epochs, training, validation) in enumerate(
            zip(fit.epochs, fit.training_loss, fit.validation_loss, strict=True), 1
        )
    ]
    validation = {"Validation": _VALIDATION} if any(fit.validation_patients for fit in networks.values()) else {}
    key = legend({"Training": _TRAINING} | validation | {"The weights kept": REFERENCE}, FULL_WIDTH)
    figures = [
        Figure(
            "learning-curves",
            "Learning curves of the final fits.",
            annotated(
                column([flow(_panel(name, networks[name]) for name in names), key]),
                by_reason(
                    {name: _NO_VALIDATION for name in names if not networks[name].validation_patients},
                    "Validation loss is not shown",
                ),
            ),
            "The training loss is measured with any dropout, augmentation and oversampling, so it can lie above the "
            "validation loss. Validation patients come from the training sites.",
            [Data("learning_curves", records)],
        )
        for names in batches(list(networks), _PER_FIGURE)
    ]
    return Section("Learning curves", figures)


def _panel(name: str, fit: NetworkFit) -> Drawing:
    validated = {epoch: loss for epoch, loss in zip(fit.epochs, fit.validation_loss, strict=True) if loss is not None}
    y = Axis.covering("Log loss", (0, *fit.training_loss, *validated.values()))
    plot = Plot(name, Axis.covering("Epoch", (0, max(5, 1.02 * fit.epochs[-1]))), y, FULL_WIDTH / 2, aspect=0.6)
    plot.line([fit.epochs[fit.kept_round - 1]] * 2, (y.low, y.high), REFERENCE)
    for epochs, losses, style in (
        (fit.epochs, fit.training_loss, SERIES[0]),
        (validated, validated.values(), SERIES[1]),
    ):
        plot.line(epochs, losses, style)
        if len(epochs) <= _MAX_MARKED:
            plot.markers(epochs, losses, style)
    return plot.drawing()
