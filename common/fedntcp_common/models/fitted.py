"""A model that is ready to predict."""

from typing import Annotated, Self

from pydantic import Field

from fedntcp_common.io.settings import AnyCase, Settings
from fedntcp_common.models.kinds import Equations
from fedntcp_common.models.recalibration import Recalibration
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.links import MAX_LOGIT
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Inputs, Patients


class Fitted(Settings):
    dose: Annotated[DoseConvention, AnyCase]
    equation: Annotated[Equations, Field(discriminator="kind")]
    recalibration: tuple[Recalibration, ...] = ()
    """Applied to the equation's logit, in order."""

    def inputs(self) -> Inputs:
        return Inputs(terms=self.equation.terms(), dose=self.dose, maps=self.equation.maps())

    def logit(self, patients: Patients) -> Floats:
        """One for each patient: with a row for each gland, the mean of the two."""
        by_gland = self.equation.logit(patients, self.dose).reshape(self.inputs().glands, -1)
        logits: Floats = by_gland.mean(axis=0).clip(-MAX_LOGIT, MAX_LOGIT)
        for step in self.recalibration:
            logits = step.apply(logits).clip(-MAX_LOGIT, MAX_LOGIT)
        return logits

    def at_grade(self, grade: int | None) -> Self | None:
        """None stands for the model's own grade, and comes back for one that the model does not give."""
        equation = self.equation if grade is None else self.equation.at_grade(grade)
        return self.model_copy(update={"equation": equation}) if equation else None

    def recalibrated(self, step: Recalibration) -> Self:
        return self.model_copy(update={"recalibration": (*self.recalibration, step)})
