"""A model as a plain file: `model.toml`, with `parameters.safetensors` beside it where it has large arrays."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.numpy
import tomli_w
from pydantic import Field, ValidationInfo, model_validator

from fedntcp_common.dosimetry import FEATURE_VERSION
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.settings import Settings, read_toml, validate_settings
from fedntcp_common.io.wire import MAX_MESSAGE_BYTES, is_description
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.notation import FROM_LOGIT
from fedntcp_common.models.ordinal import OrdinalEquation
from fedntcp_common.segmentation.model import Contouring, Segmenter
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import Variable
from fedntcp_common.variables.imputation import ImputationModel
from fedntcp_common.variables.inputs import Patients
from fedntcp_common.variables.terms import expand

MODEL_FILE = "model.toml"
ARRAY_FILE = "parameters.safetensors"


class Covariance(Settings):
    """Of the equation's parameters."""

    parameters: tuple[str, ...] = Field(min_length=1)
    matrix: tuple[tuple[float, ...], ...]

    @model_validator(mode="after")
    def _is_a_covariance(self) -> Self:
        if {len(self.matrix), *map(len, self.matrix)} != {len(self.parameters)} or not np.diag(self.matrix).min() > 0:
            raise ValueError("matrix must have a row and a column for each parameter, and a positive diagonal")
        scales = np.sqrt(np.diag(self.matrix))
        with np.errstate(over="ignore"):
            correlations = (np.array(self.matrix) / scales / scales[:, None]).clip(-2, 2)
        # A published matrix is rounded, hence the leeway.
        if np.abs(correlations - correlations.T).max() > 0.01 or np.linalg.eigvalsh(correlations)[0] < -0.01:
            raise ValueError("matrix must be symmetric and positive semi-definite. Check each number and its sign")
        return self

    def standard_errors(self, gradients: Floats) -> Floats:
        """Of quantities with these derivatives by the parameters, a row for each."""
        return np.asarray(np.sqrt(np.vecdot(gradients @ np.array(self.matrix), gradients).clip(0)))


class TrainingValues(Settings):
    """A predictor among the training patients, as the cohort table released it. An extreme is one patient's value."""

    mean: float
    sd: float = Field(ge=0)


class ModelFile(Fitted):
    format: Literal[1] = 1
    title: str
    endpoint: str
    source: str
    evidence: str = ""
    """How well the numbers were checked against their source."""
    output: Literal["risk", "score"] = "risk"
    """A case-control sample without a stated prevalence gives scores, which rank patients but are not risks."""
    training_sites: tuple[str, ...] = ()
    variables: dict[str, Variable] = Field(default_factory=dict)
    features: FeatureDefinition | None = None
    """Unset where the source does not fix them; then the study's apply."""
    feature_version: int | None = None
    contours: Contouring | None = None
    """The segmentation network that its study used, which prediction then uses in the same way."""
    covariance: Covariance | None = Field(default=None, exclude_if=lambda covariance: covariance is None)
    imputation: ImputationModel | None = Field(default=None, exclude_if=lambda model: model is None)
    """With it, `predict` scores a patient who lacks a value."""
    training_data: dict[str, TrainingValues] = Field(default_factory=dict, exclude_if=lambda values: not values)
    """With it, `predict` flags a value that is far from those."""
    unfitted_levels: dict[str, tuple[str, ...]] = Field(default_factory=dict, exclude_if=lambda levels: not levels)
    """By variable. They count as its first level, since one of them was too rare. `predict` flags them."""

    @model_validator(mode="after")
    def _terms_have_a_meaning(self, info: ValidationInfo) -> Self:
        for term in self.equation.terms():
            if expand(term, self.variables) != (term,):
                raise ValueError(f"'{term}' has levels. Give each level but the first its own term: '{term}=<level>'")
        for parameter in self.covariance.parameters if self.covariance else ():
            try:
                self._shifted(parameter, 0)
            except KeyError:
                raise ValueError(f"covariance: the equation has no parameter '{parameter}'") from None
        if self.feature_version not in (None, FEATURE_VERSION) and not is_description(info):
            raise ValueError(
                f"the model's feature definitions (version {self.feature_version}) differ from this installation's "
                f"(version {FEATURE_VERSION}). Use the fedntcp release that trained it, or train it again"
            )
        return self

    @property
    def full_endpoint(self) -> str:
        return self.equation.endpoint_in_words(self.endpoint)

    def formula(self) -> list[str]:
        """Each step replaces the logit `S`, and the last line turns it into the model's output."""
        lines = list(self.equation.formula())
        if self.inputs().glands > 1:
            lines += "", "# Work out S for each gland, with _L and then _R in place of _Each.", "S = (S_L + S_R) / 2"
        for step in self.recalibration:
            lines += "", *step.formula()
        return [*lines, "", f"{self.output} = {FROM_LOGIT}"]

    def logit_gradients(self, patients: Patients) -> Floats:
        """Each patient's derivatives by the parameters of `covariance`."""
        assert self.covariance
        steps = 1e-4 * np.sqrt(np.diag(self.covariance.matrix))
        return np.column_stack(
            [
                (self._shifted(name, step).logit(patients) - self._shifted(name, -step).logit(patients)) / (2 * step)
                for name, step in zip(self.covariance.parameters, steps.tolist(), strict=True)
            ]
        )

    def logit_se(self, patients: Patients) -> Floats | None:
        return self.covariance.standard_errors(self.logit_gradients(patients)) if self.covariance else None

    def _shifted(self, parameter: str, change: float) -> Self:
        """An ordinal model's thresholds are named by their grades."""
        equation = self.equation
        if isinstance(equation, OrdinalEquation) and parameter in (
            names := [f"threshold {own}" for own in equation.grades]
        ):
            thresholds = (
                own + change * (name == parameter) for name, own in zip(names, equation.thresholds, strict=True)
            )
            return self.model_copy(update={"equation": equation.model_copy(update={"thresholds": tuple(thresholds)})})
        return self.model_copy(update={"equation": equation.shifted(parameter, change)})

    def fitted(self) -> Fitted:
        return Fitted(dose=self.dose, equation=self.equation, recalibration=self.recalibration)


def read_model(path: Path) -> ModelFile:
    if isinstance(model := _read(path), Segmenter):
        raise InputError(f"{path}: a segmentation network, which predicts no outcome. Name it under [contours].")
    return model


def read_segmenter(path: Path) -> Segmenter:
    """From a segmentation study's model, or from a model that was trained with one."""
    if isinstance(model := _read(path), Segmenter):
        return model
    if not model.contours:
        raise InputError(f"{path}: holds no segmentation network. Name the models/segmentation folder of a study.")
    return model.contours.model


def _read(path: Path) -> ModelFile | Segmenter:
    """`path` is a model's TOML file, or the folder that holds its `model.toml`."""
    if path.is_dir():
        if not (path / MODEL_FILE).exists():
            inside = sorted(
                str(file.parent) for depth in ("*", "models/*") for file in path.glob(f"{depth}/{MODEL_FILE}")
            )
            raise InputError(
                f"{path}: holds no {MODEL_FILE}. Name one model's folder"
                + (f": {', '.join(inside)}." if inside else ".")
            )
        path /= MODEL_FILE
    table, arrays = read_toml(path), _read_arrays(path.with_name(ARRAY_FILE))
    if table.get("kind") == "segmentation":
        return validate_settings(table, Segmenter, path, arrays=arrays)
    return validate_settings(table, ModelFile, path, arrays=arrays)


def write_model(model: ModelFile | Segmenter, folder: Path) -> None:
    arrays: dict[str, Any] = {}
    table = model.model_dump(mode="json", exclude_none=True, context={"arrays": arrays})
    if arrays:
        write_atomically(folder / ARRAY_FILE, safetensors.numpy.save(arrays))
    write_atomically(folder / MODEL_FILE, tomli_w.dumps(table))


def _read_arrays(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    if path.stat().st_size > MAX_MESSAGE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_MESSAGE_BYTES // 2**20} MiB for a model.")
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(f"{path}: damaged. Copy the model's folder again.") from None
