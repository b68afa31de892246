"""Values for which a model's risk is an extrapolation."""

from collections.abc import Iterator

import numpy as np

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.predictor_columns import metric_of
from fedntcp_client.prediction.model_needs import unit_of
from fedntcp_common.io.errors import abridged
from fedntcp_common.models.model_file import ModelFile
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.variables.declarations import Predictor, Variable
from fedntcp_common.variables.terms import levels_of

_FAR_SDS, _USUAL_SDS = 4, 2
_HIGHEST_MEAN_GY, _HIGHEST_GY = 80, 100
_OLDEST_YEARS = 110
_MOST_SHOWN = 3


def flags_of(model: ModelFile, cohort: Cohort) -> list[str]:
    """For each row, a sentence on each such value."""
    found: dict[int, dict[str, str]] = {}
    for predictor, values in cohort.columns.items():
        unit = f" {unit_of(model, predictor)}".rstrip()
        levels = levels_of(predictor.name, model.variables)
        for unusual, why in _rules(model, predictor, values, unit):
            for row in np.flatnonzero(unusual).tolist():
                value = levels[int(values[row])] if levels else f"{values[row]:.4g}{unit}"
                sentence = f"{predictor.name} is {value}, {why}."
                found.setdefault(row, {}).setdefault(predictor.name, sentence)
    flags = [""] * len(cohort.patient_ids)
    for row, own in found.items():
        rest = [f"Also unusual: {abridged(list(own)[_MOST_SHOWN:])}."] if len(own) > _MOST_SHOWN else []
        flags[row] = " ".join([*list(own.values())[:_MOST_SHOWN], *rest])
    return flags


def _rules(model: ModelFile, predictor: Predictor, values: Floats, unit: str) -> Iterator[tuple[Bools, str]]:
    variable, training = model.variables.get(predictor.name, Variable()), model.training_data.get(predictor.name)
    if training:
        why = f"far outside the training data (mean {training.mean:.4g}, SD {training.sd:.3g})"
        yield np.abs(values - training.mean) > _FAR_SDS * training.sd + 1e-9, why
    if unfitted := model.unfitted_levels.get(predictor.name):
        indices = [index for index, level in enumerate(variable.levels or ()) if level in unfitted]
        yield np.isin(values, indices), "which the model does not tell from another level, as one of them was too rare"
    if variable.range:
        lowest, highest = variable.range
        slack = 1e-9 * (highest - lowest)
        yield (values < lowest - slack) | (values > highest + slack), f"outside the range {lowest:g} to {highest:g}"
    usual = training.mean + _USUAL_SDS * training.sd if training else 0
    if (metric := metric_of(predictor)) and metric.unit == "Gy":
        limit_gy = _HIGHEST_MEAN_GY if metric.kind == "mean" else _HIGHEST_GY
        yield values > max(limit_gy, usual), f"and an organ seldom gets over {limit_gy} Gy"
    elif (
        predictor.name.casefold() == "age"
        and unit.strip() in ("", "year", "years")
        and not (training or variable.levels)
    ):
        yield (values < 0) | (values > _OLDEST_YEARS), "which is no plausible age in years"
