"""Risks and differences in risk, with their intervals, for complete and incomplete patients."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist

import numpy as np

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.columns import Columns
from fedntcp_common.io.errors import InputError
from fedntcp_common.models.model_file import ModelFile
from fedntcp_common.models.ordinal import OrdinalEquation
from fedntcp_common.models.survival import SurvivalEquation
from fedntcp_common.outcomes.time_units import time_in_words
from fedntcp_common.statistics.arrays import Floats, Ints
from fedntcp_common.statistics.links import expit
from fedntcp_common.variables.declarations import Predictor

_Z = NormalDist().inv_cdf(0.975)
_IMPUTATIONS, _IMPUTATIONS_OF_A_NETWORK = 400, 10
_PATIENTS_AT_ONCE = 250


@dataclass(frozen=True)
class Scores:
    """Each has shape (patients, 3): the estimate and its 95% interval, which is NaN without a covariance."""

    risks: Floats
    differences: Floats
    """From the risk of each row's reference. NaN where that is the row itself."""


def horizon_of(model: ModelFile) -> str:
    return time_in_words(*model.equation.clock()) if isinstance(model.equation, SurvivalEquation) else ""


def by_grade(model: ModelFile) -> dict[int, ModelFile]:
    """Of an ordinal model, the model of each grade or worse."""
    grades = model.equation.grades if isinstance(model.equation, OrdinalEquation) else ()
    return {grade: own for grade in grades if (own := model.at_grade(grade))}


def imputed_names(cohort: Cohort) -> list[str]:
    """For each row."""
    names: list[list[str]] = [[] for _ in cohort.patient_ids]
    for predictor, values in cohort.columns.items():
        for row in np.flatnonzero(np.isnan(values)).tolist():
            names[row].append(predictor.name)
    return [", ".join(own) for own in names]


def score(model: ModelFile, cohort: Cohort, source: Path, reference: Ints | None = None) -> Scores:
    """`reference` gives each row the one that it is compared with. The two get the same imputed values."""
    reference = np.arange(len(cohort.patient_ids)) if reference is None else reference
    risks, differences = np.full((2, len(reference), 3), np.nan)
    for rows, draws in _completions(model, cohort, reference):
        logits, gradients = _logits(model, cohort, rows, draws, source)
        risks[rows, 0] = expit(logits).mean(axis=0)
        if gradients is not None:
            risks[rows, 1:] = expit(_interval(model, logits, gradients))
        if (compared := reference[rows] != rows).any():
            own_draws = {predictor: values[:, compared] for predictor, values in draws.items()}
            others, other_gradients = _logits(model, cohort, reference[rows[compared]], own_draws, source)
            own, other = expit(logits[:, compared]), expit(others)
            differences[rows[compared], 0] = (own - other).mean(axis=0)
            if gradients is not None and other_gradients is not None:
                slopes = (own * (1 - own))[..., None] * gradients[:, compared]
                slopes -= (other * (1 - other))[..., None] * other_gradients
                differences[rows[compared], 1:] = _interval(model, own - other, slopes).clip(-1, 1)
    return Scores(risks, differences)


def _interval(model: ModelFile, estimates: Floats, gradients: Floats) -> Floats:
    """By the delta method, with the variance between imputations added."""
    assert model.covariance
    within = model.covariance.standard_errors(gradients) ** 2
    se = np.sqrt(within.mean(axis=0) + estimates.var(axis=0))
    return np.asarray(estimates.mean(axis=0)[:, None] + np.outer(se, [-_Z, _Z]))


def _completions(model: ModelFile, cohort: Cohort, reference: Ints) -> Iterator[tuple[Ints, dict[Predictor, Floats]]]:
    """Some rows, and what can stand in for their missing values, with shape (imputations, rows)."""
    variables = [own.predictor for own in model.imputation.variables] if model.imputation else []
    values = np.array([cohort.columns[own] for own in variables]).reshape(len(variables), len(reference)).T
    incomplete = np.isnan(values).any(axis=1)
    if not incomplete.all():
        yield np.flatnonzero(~incomplete), {}
    count = _IMPUTATIONS_OF_A_NETWORK if model.inputs().maps else _IMPUTATIONS
    for start in range(0, incomplete.sum(), _PATIENTS_AT_ONCE):
        assert model.imputation
        rows = np.flatnonzero(incomplete)[start : start + _PATIENTS_AT_ONCE]
        # Each patient starts from the same seed, so that no risk depends on the other rows.
        drawn = [
            model.imputation.completed(np.tile(values[row], (count, 1, 1)), np.random.default_rng(0))
            for row in reference[rows]
        ]
        yield rows, dict(zip(variables, np.moveaxis(np.concatenate(drawn, axis=1), 2, 0), strict=True))


def _logits(
    model: ModelFile, cohort: Cohort, rows: Ints, draws: dict[Predictor, Floats], source: Path
) -> tuple[Floats, Floats | None]:
    """With shape (imputations, rows), and their gradients on one more axis."""
    count = max(map(len, draws.values()), default=1)
    stacked = cohort_rows(cohort, np.tile(rows, count))
    for predictor, drawn in draws.items():
        np.copyto(stacked.columns[predictor], drawn.ravel(), where=np.isnan(stacked.columns[predictor]))
    columns = Columns(stacked, [model.inputs()], model.variables, source)
    with np.errstate(all="ignore"):
        logits = model.logit(columns).reshape(count, -1)
        if np.isnan(logits).any():
            raise InputError(f"'{model.title}' gives no number for some patients, so it is damaged. Copy it again.")
        return logits, model.logit_gradients(columns).reshape(*logits.shape, -1) if model.covariance else None


def cohort_rows(cohort: Cohort, rows: Ints) -> Cohort:
    """A copy of all that a model reads, in which rows may repeat."""
    index = rows.tolist()
    return replace(
        cohort,
        patient_ids=tuple(map(cohort.patient_ids.__getitem__, index)),
        columns={predictor: values[rows] for predictor, values in cohort.columns.items()},
        maps={definition: tuple(map(paths.__getitem__, index)) for definition, paths in cohort.maps.items()},
        dvhs={wanted: dvhs[rows] for wanted, dvhs in cohort.dvhs.items()},
    )
