"""Models that exist before the study: shipped with fedntcp, written by a user, or saved by another study."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import PositiveFloat, ValidationInfo, field_validator, model_validator

from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.words import quoted
from fedntcp_common.models.base import Equation, ModelSpec
from fedntcp_common.models.logistic import LogisticEquation, LogisticSpec
from fedntcp_common.models.model_file import ModelFile, read_model
from fedntcp_common.models.offset import Offset
from fedntcp_common.models.ordinal import OrdinalEquation
from fedntcp_common.models.recalibration import LinearRecalibration
from fedntcp_common.models.survival import CoxEquation, WeibullEquation
from fedntcp_common.outcomes.endpoint import Endpoint, Family
from fedntcp_common.outcomes.time_units import months_in
from fedntcp_common.statistics import exact
from fedntcp_common.statistics.newton import MAX_STEPS
from fedntcp_common.variables.declarations import Variable
from fedntcp_common.variables.inputs import Inputs

CATALOGUE = Path(__file__).with_name("catalogue")
CLOSED_TEST_ALPHA = 0.05


def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CATALOGUE.glob("*.toml"))}


def find_model(name: str, folder: Path) -> ModelFile:
    """`name` is a path from `folder`, or the name of a shipped model."""
    shipped = shipped_models()
    if (folder / name).exists():
        return read_model(folder / name)
    if name in shipped:
        return read_model(shipped[name])
    raise InputError(f"'{name}' is neither a model's file or folder nor a shipped model. {suggest(name, shipped)}")


def _moved(model: ModelFile, equation: Equation) -> ModelFile:
    if model.recalibration and equation != model.equation and not isinstance(equation, OrdinalEquation):
        raise ValueError("it was recalibrated for its own horizon, so it gives no risk at another. Use that horizon")
    return model.model_copy(update={"equation": equation})


def as_offset(model: ModelFile) -> Offset:
    """Raises ValueError for a model that has no linear predictor."""
    equation, slope = model.equation, 1.0
    if isinstance(equation, LogisticEquation | OrdinalEquation):
        level = equation.intercept
        if isinstance(equation, OrdinalEquation):
            level -= equation.thresholds[equation.grades.index(equation.min_grade)]
        for step in model.recalibration:
            if not isinstance(step, LinearRecalibration):
                raise ValueError("its isotonic recalibration is no straight line. Use the model as it was before that")
            level, slope = step.intercept + step.slope * level, step.slope * slope
    elif not isinstance(equation, CoxEquation | WeibullEquation) or model.recalibration:
        raise ValueError(
            "it has no linear predictor. Use a logistic or ordinal model, or a Cox or Weibull model that was not "
            "recalibrated"
        )
    elif isinstance(equation, CoxEquation):
        level = equation.intercept + exact.log(equation.cumulative_hazard[-1])
    else:
        slope = -exact.exp(equation.log_shape)
        level = slope * (equation.intercept - exact.log(equation.clock()[0]))
    return Offset(
        **{key: getattr(model, key) for key in ("title", "source", "dose", "variables", "features")},
        scale="hazard" if isinstance(equation, CoxEquation | WeibullEquation) else "odds",
        intercept=level,
        coefficients={term: slope * value for term, value in equation.coefficients.items()},
    )


class PublishedSpec(ModelSpec):
    kind: Literal["published"]
    horizon_months: PositiveFloat | None = None
    """Replaces that of a time-to-event model."""
    model: ModelFile
    """The study holds the model itself, so its fingerprint covers every coefficient."""
    families: ClassVar[tuple[Family, ...]] = get_args(Family)

    @field_validator("model", mode="before")
    @classmethod
    def _read(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and info.context and "file" in info.context:
            value = find_model(value, info.context["file"].parent)
        if isinstance(value, ModelFile) and (horizon_months := info.data.get("horizon_months")):
            if not isinstance(value.equation, WeibullEquation):
                raise ValueError("only a Weibull model has a horizon. Remove 'horizon_months'")
            if (unit := value.equation.clock()[1]) is None:
                raise ValueError("the model does not say its unit of time. Add time_unit to its file")
            return _moved(value, value.equation.at_horizon(horizon_months / months_in(unit)))
        return value

    @model_validator(mode="after")
    def _can_be_revised(self) -> Self:
        if self.recalibrate == "closed test":
            steps = all(isinstance(step, LinearRecalibration) for step in self.model.recalibration)
            if not (isinstance(self.model.equation, LogisticEquation) and steps and self.model.inputs().glands == 1):
                raise ValueError(
                    "the closed test may refit the coefficients, so it needs a logistic model with one row a "
                    'patient. Use recalibrate = "platt"'
                )
        return self

    @property
    def revision(self) -> LogisticSpec | None:
        """For the closed test. With the model as its offset, a term that is too rare to refit keeps its coefficient."""
        if self.recalibrate != "closed test":
            return None
        offset = as_offset(self.model)
        return LogisticSpec(kind="logistic", predictors=tuple(offset.coefficients), offset=offset)

    def for_endpoint(self, endpoint: Endpoint, variables: Mapping[str, Variable]) -> Self:
        """With the model at the study's horizon or grade."""
        equation = self.model.equation.for_endpoint(endpoint, variables)
        if equation == self.model.equation:
            return self
        if self.horizon_months:
            raise ValueError("horizon_months is not the horizon of the study's outcome. Remove it")
        return self.model_copy(update={"model": _moved(self.model, equation)})

    @property
    def learns(self) -> bool:
        return self.recalibrate is not None

    @property
    def is_checked(self) -> bool:
        """An updated network is scored in pieces, a round for each fold, and those are not checked."""
        return not (self.learns and self.model.inputs().maps)

    @property
    def inner_splits(self) -> int:
        return 0

    def method(self) -> Iterator[str]:
        if self.revision:
            yield f"An existing model, {quoted(self.model.title)}, updated by a closed test in each training set."
            yield (
                "The original, a new intercept, and a new intercept and slope were tested in turn against refitting "
                f"all coefficients, and the first with p ≥ {CLOSED_TEST_ALPHA:g} was kept (Vergouwe et al. 2017)."
            )
        else:
            yield f"An existing model, {quoted(self.model.title)}, whose parameters were not refitted."
        yield f"Its source: {self.model.source}"

    def inputs(self, variables: Mapping[str, Variable]) -> Inputs:
        return self.model.inputs()

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        if not (revision := self.revision):
            return Counter()
        return revision.requests_per_fit(terms, inner_folds) + Counter(likelihood=3 * MAX_STEPS)

    def requests_per_study(self, terms: int) -> Counter[str]:
        return revision.requests_per_study(terms) if (revision := self.revision) else Counter()
