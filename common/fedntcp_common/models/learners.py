"""What the models share that give a score, which then has to be calibrated."""

from collections import Counter
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, ValidationInfo, model_validator

from fedntcp_common.io.settings import AnyCase
from fedntcp_common.io.wire import is_description
from fedntcp_common.models.base import Equation, PredictorSpec
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.newton import MAX_STEPS
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Inputs, Patients


class LearnerSpec(PredictorSpec):
    """Tuning and Platt scaling share one inner cross-validation."""

    recalibrate: Annotated[Literal["platt"], AnyCase] = "platt"

    @property
    def ends_in_recalibration(self) -> bool:
        return False

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        return Counter(moments=1, score_moments=inner_folds, score=1, recalibration_totals=1, likelihood=MAX_STEPS)


class PredictorEquation(Equation):
    predictors: tuple[str, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _has_fitting_arrays(self, info: ValidationInfo) -> Self:
        if not is_description(info):
            self.check_arrays()
        return self

    def check_arrays(self) -> None:
        """Raises ValueError for arrays that do not fit the rest, as in a damaged file or message."""

    def terms(self) -> tuple[str, ...]:
        return self.predictors

    def inputs(self, dose: DoseConvention) -> Inputs:
        return Inputs(terms=self.predictors, dose=dose)

    def matrix(self, patients: Patients, dose: DoseConvention) -> Floats:
        return patients.matrix(self.inputs(dose))


class StandardisedEquation(PredictorEquation):
    centres: tuple[float, ...]
    scales: tuple[PositiveFloat, ...]

    @model_validator(mode="after")
    def _one_for_each_predictor(self) -> Self:
        if not len(self.predictors) == len(self.centres) == len(self.scales):
            raise ValueError("'centres' and 'scales' must have one value for each predictor")
        return self

    def standardised(self, patients: Patients, dose: DoseConvention) -> Floats:
        return np.asarray((self.matrix(patients, dose) - self.centres) / np.array(self.scales))
