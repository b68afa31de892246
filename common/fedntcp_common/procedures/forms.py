"""What differs between the regressions: their own parameters, where those start, and the equation that they give."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedntcp_common.models.logistic import LogisticEquation
from fedntcp_common.models.ordinal import OrdinalEquation
from fedntcp_common.models.survival import CoxEquation, WeibullEquation
from fedntcp_common.outcomes import likelihoods
from fedntcp_common.outcomes.observed import COMPETING, EVENT, Grades, Outcomes, Times
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.totals import Totals
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import FitRole, GradesAreRare
from fedntcp_common.statistics import exact
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.study.toxicity import ToxicityStudy

RegressionEquation = LogisticEquation | OrdinalEquation | CoxEquation | WeibullEquation


@dataclass(frozen=True)
class Form:
    """Logistic regression. A fit's coefficients are its own parameters, and then the slopes of standardised terms."""

    assumption: ClassVar[str | None] = None
    """What a test of trend in the slopes checks."""

    @property
    def own(self) -> int:
        return self.intercepts

    @property
    def intercepts(self) -> int:
        """The first of the own parameters. Centring the terms moves them."""
        return 1

    def start(self, scaling: Scaling) -> Floats:
        return np.array([exact.log_odds(scaling.events, scaling.patients)])

    def weight(self, scaling: Scaling) -> float:
        """About the information of one standardised term."""
        return scaling.events * (1 - scaling.events / scaling.patients)

    def likelihood(self, outcomes: Outcomes) -> likelihoods.PatientLikelihood:
        return likelihoods.Logistic(outcomes.event)

    def equation(self, own: list[float], slopes: dict[str, float]) -> RegressionEquation:
        """Both are for the terms as they are."""
        return LogisticEquation(intercept=own[0], coefficients=slopes)

    def reporting(self, own: Floats, slopes: Floats) -> tuple[list[str], Floats]:
        """The names of the own parameters as they are reported, and the derivatives of all reported ones."""
        return ["intercept"], np.eye(1 + len(slopes))


@dataclass(frozen=True)
class OrdinalForm(Form):
    assumption: ClassVar[str | None] = "proportional odds"
    cuts: tuple[int, ...]
    min_grade: int

    @property
    def intercepts(self) -> int:
        return len(self.cuts)

    def start(self, scaling: Scaling) -> Floats:
        return super().start(scaling) + self.cuts.index(self.min_grade) - np.arange(len(self.cuts))

    def weight(self, scaling: Scaling) -> float:
        return scaling.patients / 4

    def likelihood(self, outcomes: Outcomes) -> likelihoods.PatientLikelihood:
        assert isinstance(outcomes, Grades)
        return likelihoods.ProportionalOdds(outcomes, self.cuts)

    def equation(self, own: list[float], slopes: dict[str, float]) -> RegressionEquation:
        thresholds = tuple(-intercept for intercept in own)
        return OrdinalEquation(coefficients=slopes, grades=self.cuts, thresholds=thresholds, min_grade=self.min_grade)

    def reporting(self, own: Floats, slopes: Floats) -> tuple[list[str], Floats]:
        return [f"threshold {cut}" for cut in self.cuts], np.diag(np.r_[-np.ones_like(own), np.ones_like(slopes)])


@dataclass(frozen=True)
class SurvivalForm(Form):
    assumption: ClassVar[str | None] = "proportional hazards"
    horizon: float
    time_unit: str | None
    cause: int = EVENT

    def weight(self, scaling: Scaling) -> float:
        return scaling.events


@dataclass(frozen=True)
class CoxForm(SurvivalForm):
    """Its equation still needs a baseline."""

    @property
    def intercepts(self) -> int:
        return 0

    def start(self, scaling: Scaling) -> Floats:
        return np.zeros(0)

    def likelihood(self, outcomes: Outcomes) -> likelihoods.PatientLikelihood:
        assert isinstance(outcomes, Times)
        return likelihoods.Cox(outcomes, self.cause)

    def equation(self, own: list[float], slopes: dict[str, float]) -> RegressionEquation:
        horizon, unit = self.horizon, self.time_unit
        return CoxEquation(
            coefficients=slopes, horizon=horizon, time_unit=unit, times=(horizon,), cumulative_hazard=(1,)
        )

    def reporting(self, own: Floats, slopes: Floats) -> tuple[list[str], Floats]:
        return [], np.eye(len(slopes))


@dataclass(frozen=True)
class WeibullForm(SurvivalForm):
    """It is fitted as a model of the hazard, and reported as one of the time."""

    @property
    def own(self) -> int:
        return 2

    def start(self, scaling: Scaling) -> Floats:
        return np.array([exact.log(scaling.events / scaling.patients), 1])

    def likelihood(self, outcomes: Outcomes) -> likelihoods.PatientLikelihood:
        assert isinstance(outcomes, Times)
        return likelihoods.Weibull(outcomes, self.cause)

    def equation(self, own: list[float], slopes: dict[str, float]) -> RegressionEquation:
        level, shape = own
        return WeibullEquation(
            intercept=exact.log(self.horizon) - level / shape,
            coefficients={term: -slope / shape for term, slope in slopes.items()},
            log_shape=exact.log(shape),
            horizon=self.horizon,
            time_unit=self.time_unit,
        )

    def reporting(self, own: Floats, slopes: Floats) -> tuple[list[str], Floats]:
        (level, shape), derivatives = own, -np.eye(2 + len(slopes))
        derivatives[:, 1] = np.r_[level / shape, 1, slopes / shape]
        return ["intercept", "log_shape"], derivatives / shape


async def form_of(totals: Totals, study: ToxicityStudy, model: str, part: Part, role: FitRole) -> Form:
    """For a fit to these patients."""
    kind, endpoint, variables = study.models[model].kind, study.endpoint, study.all_variables
    if kind in ("logistic", "published") or role == "correlations":
        return Form()
    if endpoint.horizon:
        cause = COMPETING if role == "competing" else EVENT
        return {"cox": CoxForm, "weibull": WeibullForm}[kind](endpoint.horizon, endpoint.time_unit(variables), cause)
    grades, min_grade = endpoint.grades(variables), endpoint.verdict_grade(variables)
    rare = await totals.check(GradesAreRare(part=part, grades=len(grades)))
    common = [grade for grade, is_rare in zip(grades, rare, strict=True) if not is_rare]
    # A rare grade joins the one below it, but never across `min_grade`.
    below, above = [own for own in common if own < min_grade], [own for own in common if own >= min_grade]
    return OrdinalForm((*below[1:], min_grade, *above[1:]), min_grade)
