"""The Lyman-Kutcher-Burman model."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from fedntcp_common.dosimetry.differential_dvh import WholeDvh
from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.io.settings import AnyCase
from fedntcp_common.models.base import TERM_CHECK_REQUESTS, Equation, ModelSpec, screening_requests
from fedntcp_common.models.notation import TO_LOGIT, exact, printed
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import DoseConvention, Variable
from fedntcp_common.variables.inputs import Inputs, Patients
from fedntcp_common.variables.terms import EACH_GLAND, parse_term

N_RANGE = (0.01, 10.0)
LKB_STEPS = 400
"""A fit takes about 30, and the end of an interval about 20."""


class LkbSpec(ModelSpec):
    kind: Literal["lkb"]
    structure: str = Field(min_length=1, max_length=150)
    n: float | None = Field(default=None, ge=N_RANGE[0], le=N_RANGE[1])
    """The volume exponent. It is fitted unless it is given."""
    dose: Annotated[DoseConvention, AnyCase] = "eqd2"

    @model_validator(mode="after")
    def _names_one_structure(self) -> Self:
        if EACH_GLAND in self.geud(1) or not parse_term(self.geud(1)).is_plain or parse_feature(self.structure):
            raise ValueError("structure must name one structure and no metric, such as 'Rectum' or 'Parotid_Ipsi'")
        return self

    @property
    def is_checked(self) -> bool:
        return True

    @property
    def inner_splits(self) -> int:
        return int(self.ends_in_recalibration)

    def geud(self, n: float) -> str:
        return f"{self.structure.strip()}.gEUD{np.format_float_positional(1 / n, 8, trim='-')}"

    def equation(self, td50_gy: float, m: float, n: float) -> "LkbEquation":
        n = self.n or n
        return LkbEquation(kind="lkb", predictor=self.geud(n), td50_gy=td50_gy, m=m, n=n)

    def inputs(self, variables: Mapping[str, Variable]) -> Inputs:
        """Where n is fitted, the mean dose stands for the DVH in the checks and in the cohort table."""
        return Inputs(terms=(self.geud(self.n or 1),), dose=self.dose)

    def whole_dvhs(self) -> tuple[WholeDvh, ...]:
        return () if self.n else (WholeDvh(self.structure.strip(), self.dose),)

    def method(self) -> Iterator[str]:
        fitted = f"TD50 and m, with n = {self.n:g}," if self.n else "TD50, m and n"
        yield "A Lyman-Kutcher-Burman model."
        yield f"{fitted} were fitted by maximum likelihood, from the sites' summed derivatives."
        if not self.n:
            yield f"The search for n went from {N_RANGE[0]:g} to {N_RANGE[1]:g}."
        yield "The intervals of its parameters are profile-likelihood intervals."

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        return screening_requests(1) + Counter(likelihood=LKB_STEPS, moments=1)

    def requests_per_study(self, terms: int) -> Counter[str]:
        return TERM_CHECK_REQUESTS + screening_requests(1) + Counter(likelihood=6 * LKB_STEPS, moments=1)


class LkbEquation(Equation):
    """Lyman-Kutcher-Burman: risk = Phi((D - TD50) / (m TD50)). With a mean dose as D, the volume exponent is 1."""

    kind: Literal["lkb"]
    predictor: str
    td50_gy: PositiveFloat
    m: PositiveFloat
    n: PositiveFloat | None = Field(default=None, exclude_if=lambda n: n is None)
    """For the reader: the predictor settles it."""

    @model_validator(mode="after")
    def _n_is_the_predictors(self) -> Self:
        if self.n and (feature := parse_feature(self.predictor)):
            exponent = {"mean": 1, "geud": feature.metric.level}.get(feature.metric.kind, 0)
            if not math.isclose(exponent * self.n, 1, rel_tol=1e-3):
                raise ValueError(f"n = {self.n:g} needs the predictor '{feature.structure}.gEUD{1 / self.n:g}'")
        return self

    def reported_coefficients(self) -> dict[str, float] | None:
        return {"td50_gy": self.td50_gy, "m": self.m, "n": self.n} if self.n else None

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
