"""Equations that published models use, and that fedntcp validates but does not fit."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from fedntcp_common.models.base import Equation
from fedntcp_common.models.notation import TO_LOGIT, exact, printed
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Inputs, Patients


class LkbEquation(Equation):
    """Lyman-Kutcher-Burman: risk = Phi((D - TD50) / (m TD50)). With a mean dose as D, the volume exponent is 1."""

    kind: Literal["lkb"]
    predictor: str
    td50_gy: PositiveFloat
    m: PositiveFloat

    def terms(self) -> tuple[str, ...]:
        return (self.predictor,)

    def logit(self, patients: Patients, dose: DoseConvention) -> Floats:
        from scipy.special import log_ndtr

        dose_gy = patients.matrix(Inputs(terms=self.terms(), dose=dose))[:, 0]
        t = (dose_gy - self.td50_gy) / (self.m * self.td50_gy)
        return np.asarray(log_ndtr(t) - log_ndtr(-t))

    def formula(self) -> Iterator[str]:
        td50, m = exact(self.td50_gy), exact(self.m)
        yield f"t = ({printed(self.predictor)} - {td50}) / ({m} * {td50})  # TD50 = {td50} Gy, m = {m}"
        yield "p = Phi(t)  # the standard normal distribution function"
        yield TO_LOGIT
