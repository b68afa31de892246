"""What the regressions share: plain, penalised or forward stepwise fits, and a linear predictor."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from fedntcp_common.io.errors import suggest
from fedntcp_common.io.settings import AnyCase, Candidates
from fedntcp_common.io.words import options, quoted
from fedntcp_common.models.base import TERM_CHECK_REQUESTS, Equation, PredictorSpec, screening_requests, times
from fedntcp_common.models.notation import exact, legend, plus, printed
from fedntcp_common.models.offset import Offset
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.newton import MAX_STEPS
from fedntcp_common.statistics.ranks import MAX_ZOOMS
from fedntcp_common.variables.declarations import DoseConvention, Variable
from fedntcp_common.variables.inputs import DistinctNames, Inputs, Patients
from fedntcp_common.variables.terms import (
    EACH_GLAND,
    Term,
    expand,
    expand_all,
    factors_of,
    with_knots,
    with_wildcards_expanded,
    written_factors,
)

FALLBACK_RIDGE = 1.0
"""For a validation fit without a maximum. It is a standard normal prior on each standardised coefficient."""


class Penalty(NamedTuple):
    ridge: float = 0.0
    lasso: float = 0.0


NO_PENALTY = Penalty()


def _unset(value: object) -> bool:
    return not value


class RegressionSpec(PredictorSpec):
    kind: str
    ridge: Candidates[NonNegativeFloat] = (0.0,)
    """Penalises the log-likelihood by ridge / 2 times the squared coefficients of the standardised terms."""
    stepwise: Annotated[Literal["p", "aic"] | None, AnyCase] = None
    p_enter: float = Field(default=0.05, gt=0, lt=1)
    max_correlation: float | None = Field(default=None, gt=0, lt=1)
    """Of two predictors with a larger Spearman correlation, only the one closer to the outcome is a candidate."""
    lasso: Candidates[PositiveFloat] | None = Field(default=None, exclude_if=_unset)
    """Penalises the mean log-likelihood by lasso times the absolute coefficients of the standardised terms."""
    firth: bool = Field(default=False, exclude_if=_unset)
    keep: DistinctNames = Field(default=(), exclude_if=_unset)
    """Predictors that no selection drops, and that the lasso does not shrink."""
    offset: Offset | None = Field(default=None, exclude_if=_unset)
    univariable: bool = Field(default=False, exclude_if=_unset)
    takes_composite_terms: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _dose_follows_the_offset(cls, table: Any) -> Any:
        if isinstance(table, dict) and isinstance(offset := table.get("offset"), Offset):
            return {"dose": offset.dose} | table
        return table

    @model_validator(mode="after")
    def _one_way_to_shrink(self) -> Self:
        if self.stepwise and any(self.ridge):
            raise ValueError("stepwise selection tests unpenalised fits. Remove either 'stepwise' or 'ridge'")
        if (self.stepwise or self.max_correlation) and Inputs(terms=self.predictors, dose=self.dose).glands > 1:
            raise ValueError("selection by tests needs one row a patient. In place of _Each, use _Ipsi and _Contra")
        if self.nca and (self.stepwise or self.max_correlation):
            raise ValueError("choose predictors either by 'nca', or by 'stepwise' and 'max_correlation'")
        ways = {"firth": self.firth, "lasso": self.lasso, "ridge": any(self.ridge), "stepwise": self.stepwise}
        if len(used := [key for key, value in ways.items() if value]) > 1:
            raise ValueError(f"'{used[0]}' and '{used[1]}' are two ways to shrink a model. Remove one")
        if self.firth and self.kind != "logistic":
            raise ValueError(
                "Firth's correction is for a logistic model. Remove 'firth', and use 'ridge' if you need to"
            )
        return self

    @model_validator(mode="after")
    def _options_fit_the_predictors(self) -> Self:
        for name in (name for name in self.kept if name not in self.names):
            raise ValueError(f"keep: '{name}' is not one of the predictors. {suggest(name, self.names)}")
        if self.keep and not (self.stepwise or self.max_correlation or self.lasso):
            raise ValueError("'keep' is for 'stepwise', 'max_correlation' and 'lasso'. Add one of them, or remove it")
        for name in self.names if self.lasso else ():
            if "rcs(" in name and name not in self.kept:
                raise ValueError(
                    f"the lasso would keep only a part of '{name}'. List it under 'keep', or use 'stepwise'"
                )
        offset_terms = tuple(self.offset.coefficients) if self.offset else ()
        if any(EACH_GLAND in name for name in (*self.names, *offset_terms)) and (
            self.firth or self.offset or self.univariable or self.unplaced_splines
        ):
            raise ValueError(
                "'firth', 'offset', 'univariable' and knots at quantiles need one row a patient. In place of _Each, "
                "use _Ipsi and _Contra"
            )
        if self.offset and self.offset.scale != ("hazard" if self._is_timed else "odds"):
            kinds = "Cox or Weibull" if self._is_timed else "logistic or ordinal"
            raise ValueError(f"offset: it must be on the same scale as this model, so choose a {kinds} model")
        if self.offset and self.offset.dose != self.dose and any(own.dose for own in self.offset.inputs.predictors):
            raise ValueError(f'offset: it uses dose = "{self.offset.dose}". Give this model the same')
        return self

    @property
    def _is_timed(self) -> bool:
        return "time to event" in self.families

    @property
    def kept(self) -> tuple[str, ...]:
        return with_wildcards_expanded(self.keep)

    @property
    def penalties(self) -> tuple[Penalty, ...]:
        """The candidates."""
        return tuple(Penalty(lasso=own) for own in self.lasso) if self.lasso else tuple(map(Penalty, self.ridge))

    @property
    def unplaced_splines(self) -> tuple[Term, ...]:
        """Those with knots at quantiles."""
        pieces = (piece for name in self.names if "rcs(" in name for piece in written_factors(name, {}))
        return tuple(dict.fromkeys(own for own in pieces if own.knot_count and not own.knots))

    def placed(self, knots_of: Callable[[Term], tuple[float, ...]]) -> Self:
        """As if the study had given these knots."""
        if not self.unplaced_splines:
            return self
        lists = {"predictors": self.predictors, "keep": self.keep}
        return self.model_copy(
            update={
                key: tuple(with_knots(name, lambda own: own.knots or knots_of(own)) for name in names)
                for key, names in lists.items()
            }
        )

    def terms_by_predictor(self, variables: Mapping[str, Variable]) -> dict[str, tuple[str, ...]]:
        return {name: expand(name, variables) for name in self.names}

    def kept_terms(self, variables: Mapping[str, Variable]) -> frozenset[str]:
        return frozenset(expand_all(self.kept, variables))

    def fixed_inputs(self) -> tuple[Inputs, ...]:
        return (self.offset.inputs,) if self.offset else ()

    @property
    def is_checked(self) -> bool:
        return not self.needs_centroids

    @property
    def inner_splits(self) -> int:
        return (len(self.penalties) > 1) + self.ends_in_recalibration

    @property
    def selects(self) -> bool:
        return bool(self.stepwise or self.max_correlation or self.lasso) or super().selects

    def description(self) -> str:
        raise NotImplementedError

    def method(self) -> Iterator[str]:
        penalty = "Ridge" if any(self.ridge) else "Lasso" if self.lasso else "Firth's" if self.firth else "Unpenalised"
        yield f"{penalty} {self.description()}."
        yield "It was fitted by iterating on the sites' summed derivatives, which gives the fit to the pooled patients."
        if self.offset:
            yield f"The linear predictor of {quoted(self.offset.title)} was an offset: its coefficients were fixed."
        if any("rcs(" in name for name in self.names):
            yield "Splines were restricted cubic splines."
        if self.unplaced_splines:
            yield "Knots that the study did not give lay at rounded quantiles of all training patients, in every fit."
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
        if self.lasso:
            yield (
                "The mean log-likelihood was penalised by λ times the absolute coefficients of the standardised terms, "
                f"with {options('λ =', self.lasso)}."
            )
        if self.keep:
            yield f"These predictors were always kept: {', '.join(self.keep)}."
        if self.firth:
            yield (
                "The fits for validation approximate Firth's correction, with each patient's leverage among all "
                "training patients, unweighted."
            )

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        tunings = inner_folds if len(self.penalties) > 1 else 0
        count = len(self.names)
        # The last fit may be made again, with a penalty.
        fits = 2 + (1 + count * (count + 1) // 2 if self.stepwise else tunings * len(self.penalties))
        requests = Counter(likelihood=fits * MAX_STEPS, loss=tunings)
        requests += times(1 + tunings, screening_requests(terms) + Counter(moments=1, sketch=1))
        requests += times(self._is_timed, {"exposure": tunings * len(self.lasso or ())})
        if self.max_correlation:
            requests["rank_moments"] = 1 + terms
        return requests

    def requests_per_study(self, terms: int) -> Counter[str]:
        requests = super().requests_per_study(terms) + Counter(likelihood=1, trend=1)
        requests += times(self.univariable, {"terms_are_sparse": 1})
        if self.max_correlation:
            requests += Counter(histogram=terms * (1 + MAX_ZOOMS), count_bins=terms)
        for_knots = TERM_CHECK_REQUESTS + screening_requests(1) + Counter(histogram=1 + MAX_ZOOMS, knots=1)
        alone = self.univariable * (1 + len(self.names))
        composite = sum("rcs(" in name or ":" in name for name in self.names)
        # Tests take a fit for each spline and interaction, and one for all splines. Firth's takes two rounds a step.
        fits = alone * (1 + self.firth) + self.firth + 3 * composite + bool(composite) + bool(self.offset)
        requests += times(len(self.unplaced_splines), for_knots) + times(fits, {"likelihood": MAX_STEPS})
        return requests


class LinearEquation(Equation):
    """Coefficients are on the terms' own scale."""

    intercept: float
    coefficients: dict[str, float]

    @model_validator(mode="after")
    def _splines_have_knots(self) -> Self:
        for own in factors_of(term for term in self.coefficients if "rcs(" in term):
            if own.knot_count and not (own.knots and own.column):
                raise ValueError(f"'{own.text}': a spline's terms hold its knots, as in 'rcs(age, 50, 65, 80)[1]'")
        return self

    def terms(self) -> tuple[str, ...]:
        return tuple(self.coefficients)

    def selected_terms(self) -> tuple[str, ...]:
        return tuple(term for term, value in self.coefficients.items() if value)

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
