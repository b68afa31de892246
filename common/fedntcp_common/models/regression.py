"""What the regressions share: plain, ridge or forward stepwise fits, and a linear predictor."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from fedntcp_common.io.settings import AnyCase, Candidates
from fedntcp_common.io.words import options
from fedntcp_common.models.base import Equation, PredictorSpec, screening_requests, times
from fedntcp_common.models.notation import exact, legend, plus, printed
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.newton import MAX_STEPS
from fedntcp_common.statistics.ranks import MAX_ZOOMS
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Inputs, Patients

FALLBACK_RIDGE = 1.0
"""For a validation fit without a maximum. It is a standard normal prior on each standardised coefficient."""


class RegressionSpec(PredictorSpec):
    kind: str
    ridge: Candidates[NonNegativeFloat] = (0.0,)
    """Penalises the log-likelihood by ridge / 2 times the squared coefficients of the standardised terms."""
    stepwise: Annotated[Literal["p", "aic"] | None, AnyCase] = None
    p_enter: float = Field(default=0.05, gt=0, lt=1)
    max_correlation: float | None = Field(default=None, gt=0, lt=1)
    """Of two predictors with a larger Spearman correlation, only the one closer to the outcome is a candidate."""

    @model_validator(mode="after")
    def _one_way_to_shrink(self) -> Self:
        if self.stepwise and any(self.ridge):
            raise ValueError("stepwise selection tests unpenalised fits. Remove either 'stepwise' or 'ridge'")
        if (self.stepwise or self.max_correlation) and Inputs(terms=self.predictors, dose=self.dose).glands > 1:
            raise ValueError("selection by tests needs one row a patient. In place of _Each, use _Ipsi and _Contra")
        if self.nca and (self.stepwise or self.max_correlation):
            raise ValueError("choose predictors either by 'nca', or by 'stepwise' and 'max_correlation'")
        return self

    @property
    def is_checked(self) -> bool:
        return not self.needs_centroids

    @property
    def inner_splits(self) -> int:
        return (len(self.ridge) > 1) + self.ends_in_recalibration

    @property
    def selects(self) -> bool:
        return bool(self.stepwise or self.max_correlation) or super().selects

    def description(self) -> str:
        raise NotImplementedError

    def method(self) -> Iterator[str]:
        yield f"{'Ridge' if any(self.ridge) else 'Unpenalised'} {self.description()}."
        yield "It was fitted by iterating on the sites' summed derivatives, which gives the fit to the pooled patients."
        if self.max_correlation:
            yield (
                f"Of any two candidates with an absolute Spearman correlation above {self.max_correlation:g}, only the "
                "one more correlated with the outcome was kept. Ranks, which use no outcome, came from all training "
                "sites."
            )
        if self.stepwise == "p":
            yield f"Predictors entered by forward selection while the likelihood-ratio test gave p < {self.p_enter:g}."
        elif self.stepwise:
            yield "Predictors entered by forward selection while the AIC fell."
        if any(self.ridge):
            yield (
                "The log-likelihood was penalised by λ/2 times the squared coefficients of the standardised terms, "
                f"with {options('λ =', self.ridge)}."
            )

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        tunings = inner_folds if len(self.ridge) > 1 else 0
        count = len(self.names)
        # The last fit may be made again, with a penalty.
        fits = 2 + (1 + count * (count + 1) // 2 if self.stepwise else tunings * len(self.ridge))
        requests = Counter(likelihood=fits * MAX_STEPS, loss=tunings)
        requests += times(1 + tunings, screening_requests(terms) + Counter(moments=1, sketch=1))
        if self.max_correlation:
            requests["rank_moments"] = 1 + terms
        return requests

    def requests_per_study(self, terms: int) -> Counter[str]:
        requests = super().requests_per_study(terms) + Counter(likelihood=1, trend=1)
        if self.max_correlation:
            requests += Counter(histogram=terms * (1 + MAX_ZOOMS), count_bins=terms)
        return requests


class LinearEquation(Equation):
    """Coefficients are on the terms' own scale."""

    intercept: float
    coefficients: dict[str, float]

    def terms(self) -> tuple[str, ...]:
        return tuple(self.coefficients)

    def shifted(self, parameter: str, change: float) -> Self:
        if parameter not in self.coefficients:
            return super().shifted(parameter, change)
        return self.model_copy(
            update={"coefficients": self.coefficients | {parameter: self.coefficients[parameter] + change}}
        )

    def linear_predictor(self, patients: Patients, dose: DoseConvention) -> Floats:
        matrix = patients.matrix(Inputs(terms=tuple(self.coefficients), dose=dose))
        # Not a matrix product: BLAS can round equal rows differently, which breaks ties in the AUC.
        return np.asarray(self.intercept + (matrix * np.fromiter(self.coefficients.values(), float)).sum(axis=1))

    def linear_formula(self, symbol: str) -> Iterator[str]:
        yield f"{symbol} = {exact(self.intercept)}"
        yield from (f"    {plus(value)} * {printed(term)}" for term, value in self.coefficients.items())
        yield from legend(self.coefficients)
