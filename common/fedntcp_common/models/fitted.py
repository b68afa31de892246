"""A model that is ready to predict."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field

from fedntcp_common.arrays import Floats
from fedntcp_common.models.base import Inputs, Patients
from fedntcp_common.models.logistic import LogisticEquation
from fedntcp_common.models.network import NetworkEquation
from fedntcp_common.models.parametric import LkbEquation, WeibullEquation
from fedntcp_common.models.recalibration import Recalibration
from fedntcp_common.settings import AnyCase, Settings
from fedntcp_common.statistics.links import MAX_LOGIT
from fedntcp_common.variables import DoseConvention

AnyEquation = Annotated[LogisticEquation | LkbEquation | WeibullEquation | NetworkEquation, Field(discriminator="kind")]


class Fitted(Settings):
    dose: Annotated[DoseConvention, AnyCase]
    equation: AnyEquation
    recalibration: tuple[Recalibration, ...] = ()
    """Applied to the equation's logit, in order."""

    def inputs(self) -> Inputs:
        return Inputs(terms=self.equation.terms(), dose=self.dose, maps=self.equation.maps())

    def logit(self, patients: Patients) -> Floats:
        logits = self.equation.logit(patients, self.dose)
        for step in self.recalibration:
            logits = step.apply(logits)
        return np.clip(logits, -MAX_LOGIT, MAX_LOGIT)

    def recalibrated(self, step: Recalibration) -> Self:
        return self.model_copy(update={"recalibration": (*self.recalibration, step)})
