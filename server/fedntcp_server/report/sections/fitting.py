"""How a model was fitted: its stepwise path, its tuning, how stable its selection was, and its learning curve."""

from collections.abc import Callable, Iterator
from typing import Any

from fedntcp_server.report.blocks import Block, Figure, Table
from fedntcp_server.report.charts import REFERENCE, STYLES, Axis, Grid, Plot, Series
from fedntcp_server.report.sections import weighting
from fedntcp_server.report.views import Overview
from fedntcp_server.report.wording import capitalised, number, number_cell, p_value, settings
from fedntcp_server.results import ModelResult, NetworkFit

_MOST_TERMS = 30
_NO_VALIDATION = "Without early stopping, no patients are set aside to measure a validation loss."
_Records = Iterator[dict[str, Any]]


def _steps(model: ModelResult) -> _Records:
    return ({"step": index} | dict(step) for index, step in enumerate(model.steps or (), 1))


def _candidates(model: ModelResult) -> _Records:
    if tuning := model.tuning:
        for index, (candidate, loss) in enumerate(zip(tuning.candidates, tuning.loss, strict=True)):
            reason = "This setting could not be fitted in an inner fold." if loss is None else ""
            row = {"setting": settings(candidate), "measure": tuning.measure, "loss": loss}
            yield row | {"chosen": index == tuning.chosen, "reasons": reason}


def _shares(model: ModelResult) -> _Records:
    shares = {} if model.nca else model.selected_share or {}  # with NCA, its figure has them
    return ({"term": term, "share_of_fits": shares[term]} for term in sorted(shares, key=lambda term: -shares[term]))


def losses(model: ModelResult) -> _Records:
    if fit := model.network:
        rounds = zip(fit.epochs, fit.training_loss, fit.validation_loss, strict=True)
        for index, (epochs, training, validation) in enumerate(rounds, 1):
            row = {"round": index, "epochs": epochs, "training_loss": training, "validation_loss": validation}
            yield row | {"kept": index == fit.kept_round, "reasons": _NO_VALIDATION if validation is None else ""}


RECORDS: dict[str, Callable[[ModelResult], _Records]] = {
    "stepwise": _steps,
    "tuning": _candidates,
    "selection": _shares,
    "nca_loss": weighting.losses,
    "nca_weights": weighting.weights,
}


def of_model(overview: Overview, name: str) -> Iterator[Block]:
    model, term = overview.results.models[name], overview.labels.term
    if model.steps:
        steps = enumerate(model.steps, 1)
        rows = [
            [f"{i}. {capitalised(term(own.predictor))}", p_value(own.p_value), number(own.aic, 1)] for i, own in steps
        ]
        yield Table("Stepwise selection.", ["Predictor entered", "p (likelihood ratio)", "AIC"], rows, "stepwise")
    if model.tuning:
        lines = [
            [own["setting"] + (" (chosen)" if own["chosen"] else ""), number_cell(own["loss"], own["reasons"], 4)]
            for own in _candidates(model)
        ]
        caption = "Tuning, by cross-validation within the training patients."
        yield Table(caption, ["Setting", f"Mean {model.tuning.measure}"], lines, "tuning")
    if rows := [[capitalised(term(own["term"])), f"{own['share_of_fits']:.0%}"] for own in _shares(model)]:
        caption = "Stability of the selection: the share of the validation fits that used each term."
        note = f"The CSV file has all {len(rows)} terms." if len(rows) > _MOST_TERMS else ""
        yield Table(caption, ["Term", "Share of fits"], rows[:_MOST_TERMS], "selection", note)
    if model.network:
        yield _learning_curve(name, model.network)


def _learning_curve(name: str, fit: NetworkFit) -> Figure:
    validated = {epoch: loss for epoch, loss in zip(fit.epochs, fit.validation_loss, strict=True) if loss is not None}
    top, kept = 1.1 * max(*fit.training_loss, *validated.values(), 0.01), fit.epochs[fit.kept_round - 1]
    series = [Series(fit.epochs, fit.training_loss, STYLES[0], "Training")]
    if validated:
        series.append(Series(list(validated), list(validated.values()), STYLES[1], "Validation"))
    series += [Series(own.x, own.y, own.style, kind="points") for own in series if len(own.x) <= 20]
    series.append(Series((kept, kept), (0, top), REFERENCE, "The weights that were kept"))
    return Figure(
        f"learning-curve-{name}",
        "Learning curve of the final fit.",
        Grid([Plot("", Axis("Epoch", 0), Axis("Log loss", 0, top), series)], aspect=0.6, most_columns=2),
        "The training loss is measured with any dropout, augmentation and oversampling. "
        + ("The validation patients come from the training sites." if validated else _NO_VALIDATION),
        ["learning_curves"],
    )
