"""Time-to-event models: Cox and Weibull. With a competing event, each cause has a model of its own."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from fedntcp_common.models.notation import TO_LOGIT, exact
from fedntcp_common.models.regression import FALLBACK_RIDGE, LinearEquation, RegressionSpec
from fedntcp_common.outcomes.endpoint import Endpoint, Family
from fedntcp_common.outcomes.observed import COMPETING
from fedntcp_common.outcomes.time_units import MONTHS_IN, months_in, time_in_words
from fedntcp_common.statistics import exact as exactly
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.newton import MAX_STEPS
from fedntcp_common.variables.declarations import DoseConvention, Variable
from fedntcp_common.variables.inputs import Patients

_SAME_HORIZON = 0.015
"""So that 1,095 days and 156 weeks are both three years."""
_WEIBULL_STEPS = (np.arange(1, 129) / 128) ** 4
"""Shares of the horizon. They are close together early on, where a falling hazard is steep."""

_TimeUnit = Annotated[str, AfterValidator(lambda unit: months_in(unit) and unit)]


def _absent(value: object) -> bool:
    return value is None


class SurvivalSpec(RegressionSpec):
    families: ClassVar[tuple[Family, ...]] = ("time to event",)

    def shared_ridges(self, cause: int) -> tuple[float, ...]:
        """The penalties to try, in order, for the shape of the baseline or for the model of the competing event."""
        plain = cause == COMPETING and not (self.selects or any(self.ridge))
        return (*((0.0,) if plain else ()), max(FALLBACK_RIDGE, *self.ridge))

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        return super().requests_per_fit(terms, inner_folds) + Counter(exposure=2 + inner_folds * len(self.ridge))

    def requests_per_study(self, terms: int) -> Counter[str]:
        return super().requests_per_study(terms) + Counter(likelihood=3 * MAX_STEPS, events_are_few=2, exposure=2)


class CoxSpec(SurvivalSpec):
    kind: Literal["cox"]

    def description(self) -> str:
        return "Cox regression, stratified by site, with Efron's rule for tied times"

    def method(self) -> Iterator[str]:
        yield from super().method()
        yield "Risks use one baseline hazard for all sites, from pooled events and exposure in fixed intervals."


class WeibullSpec(SurvivalSpec):
    kind: Literal["weibull"]

    def description(self) -> str:
        return "Weibull regression (accelerated failure time), with one scale and shape for all sites"


class SurvivalEquation(LinearEquation):
    """The risk is the cumulative incidence at the horizon. The fields are the subclasses', to keep their order."""

    @model_validator(mode="before")
    @classmethod
    def _competing_model_shares_the_horizon(cls, table: Any) -> Any:
        if isinstance(table, dict) and isinstance(competing := table.get("competing"), dict):
            if "competing" in competing:
                raise ValueError("the model of the competing event cannot have a competing event itself")
            shared = {key: table[key] for key in ("horizon", "horizon_months", "time_unit") if key in table}
            return table | {"competing": shared | competing}
        return table

    def clock(self) -> tuple[float, str | None]:
        """The horizon and its unit."""
        raise NotImplementedError

    def causes(self) -> tuple[Self, ...]:
        """This model, and that of the competing event."""
        raise NotImplementedError

    def steps(self) -> Floats:
        """Times between which the hazards count as constant."""
        raise NotImplementedError

    def hazard_parts(self, linear: Floats, times: Floats) -> tuple[Floats, Floats]:
        """The cumulative hazard is the product of a factor for each patient and one for each time."""
        raise NotImplementedError

    def at_horizon(self, horizon: float) -> Self:
        """In the model's own unit. Raises ValueError beyond what the model knows."""
        raise NotImplementedError

    def terms(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(term for cause in self.causes() for term in cause.coefficients))

    def logit(self, patients: Patients, dose: DoseConvention) -> Floats:
        causes, horizon = self.causes(), self.clock()[0]
        steps = np.concatenate([own.steps() for own in causes]) if causes[1:] else np.zeros(0)
        times = np.unique(np.r_[0, steps[steps < horizon], horizon])
        ratios, baselines = zip(
            *(c.hazard_parts(c.linear_predictor(patients, dose), times) for c in causes), strict=True
        )
        if len(causes) == 1:
            return np.asarray(np.log(np.expm1(np.clip(ratios[0] * baselines[0][-1], math.exp(-50), math.exp(5)))))
        risks, free = np.zeros(len(ratios[0])), np.ones(len(ratios[0]))
        for own, other in np.diff(baselines).T:
            leaving = -free * np.expm1(-(both := ratios[0] * own + ratios[1] * other))
            risks += leaving * (ratios[0] * own / np.maximum(both, 1e-300))
            free -= leaving
        risks = risks.clip(1e-22, 1 - 1e-15)
        return np.asarray(np.log(risks) - np.log1p(-risks))

    def formula(self) -> Iterator[str]:
        (horizon, unit), (own, *competing) = self.clock(), self.causes()
        yield from own.hazard_formula("")
        if competing:
            yield "# The competing event:"
            yield from competing[0].hazard_formula("2")
            yield f"p = integral from 0 to {exact(horizon)} of exp(-H(t) - H2(t)) dH(t)"
        else:
            yield f"p = 1 - exp(-H({exact(horizon)}))  # by {time_in_words(horizon, unit)}"
        yield TO_LOGIT

    def hazard_formula(self, suffix: str) -> Iterator[str]:
        raise NotImplementedError

    def endpoint_in_words(self, endpoint: str) -> str:
        words = time_in_words(*self.clock())
        return endpoint if words in endpoint else f"{endpoint}, within {words}"

    def for_endpoint(self, endpoint: Endpoint, variables: Mapping[str, Variable]) -> Self:
        if not endpoint.horizon:
            return self
        (own, unit), study_unit = self.clock(), endpoint.time_unit(variables)
        months = [months_in(study_unit)] if study_unit else MONTHS_IN.values()
        horizons = [endpoint.horizon * each / months_in(unit) for each in months] if unit else [endpoint.horizon]
        if any(math.isclose(horizon, own, rel_tol=_SAME_HORIZON) for horizon in horizons):
            return self
        if len(horizons) > 1 or not unit:
            raise ValueError(
                f"it gives the risk by {time_in_words(own, unit)}, and the study's horizon is {endpoint.horizon:g}. "
                f"Give the unit of '{endpoint.time}' under [variables], and time_unit in the model file"
            )
        return self.at_horizon(horizons[0])


class WeibullEquation(SurvivalEquation):
    """Accelerated failure time: H(t) = (t / exp(linear predictor)) ^ exp(log_shape)."""

    kind: Literal["weibull"] = "weibull"
    log_shape: float
    horizon_months: PositiveFloat | None = Field(default=None, exclude_if=_absent)
    horizon: PositiveFloat | None = Field(default=None, exclude_if=_absent)
    time_unit: _TimeUnit | None = Field(default=None, exclude_if=_absent)
    """These two stand in place of `horizon_months`, where the model counts time in another unit."""
    competing: "WeibullEquation | None" = Field(default=None, exclude_if=_absent)

    @model_validator(mode="after")
    def _has_one_horizon(self) -> Self:
        if bool(self.horizon_months) == bool(self.horizon) or (self.horizon_months and self.time_unit):
            raise ValueError("give either horizon_months, or horizon and time_unit")
        return self

    def clock(self) -> tuple[float, str | None]:
        return (self.horizon, self.time_unit) if self.horizon else (self.horizon_months or 0, "months")

    def causes(self) -> tuple["WeibullEquation", ...]:
        return (self, self.competing) if self.competing else (self,)

    def steps(self) -> Floats:
        return self.clock()[0] * _WEIBULL_STEPS

    def hazard_parts(self, linear: Floats, times: Floats) -> tuple[Floats, Floats]:
        shape = np.exp(self.log_shape)
        return np.exp(np.minimum(shape * (np.log(times[-1]) - linear), 50)), (times / times[-1]) ** shape

    def at_horizon(self, horizon: float) -> Self:
        return self.model_copy(update={"horizon" if self.horizon else "horizon_months": horizon})

    def hazard_formula(self, suffix: str) -> Iterator[str]:
        yield from self.linear_formula(f"L{suffix}")
        yield f"H{suffix}(t) = (t / exp(L{suffix}))^exp({exact(self.log_shape)})"

    def reported_coefficients(self) -> dict[str, float]:
        return {"intercept": self.intercept} | self.coefficients | {"log_shape": self.log_shape}


class CoxEquation(SurvivalEquation):
    """H(t) = exp(linear predictor) times the baseline, which runs in straight lines from zero through its points."""

    intercept: float = 0.0
    """Less the linear predictor of the patient whom the baseline is for."""
    kind: Literal["cox"] = "cox"
    horizon: PositiveFloat
    time_unit: _TimeUnit | None = Field(default=None, exclude_if=_absent)
    times: tuple[PositiveFloat, ...] = Field(min_length=1, max_length=1000)
    cumulative_hazard: tuple[NonNegativeFloat, ...]
    competing: "CoxEquation | None" = Field(default=None, exclude_if=_absent)

    @model_validator(mode="wrap")
    @classmethod
    def _as_papers_print_it(cls, table: Any, validate: Any) -> Any:
        """One number, for the horizon, will do. So will `baseline_survival` in place of the hazard."""
        if isinstance(table, dict):
            table = {"times": table.get("horizon")} | table
            for key in table.keys() & {"times", "cumulative_hazard", "baseline_survival"}:
                table[key] = table[key] if isinstance(table[key], list | tuple) else [table[key]]
            if survival := table.pop("baseline_survival", None):
                if "cumulative_hazard" in table or not all(
                    isinstance(own, int | float) and 0 < own <= 1 for own in survival
                ):
                    raise ValueError("baseline_survival lies between 0 and 1, and stands in place of cumulative_hazard")
                table["cumulative_hazard"] = [0.0 - exactly.log(own) for own in survival]
        return validate(table)

    @model_validator(mode="after")
    def _baseline_rises(self) -> Self:
        if len(self.times) != len(self.cumulative_hazard) or min(np.diff(self.times), default=1) <= 0:
            raise ValueError("times must rise, and the baseline needs one value for each")
        if min(np.diff(self.cumulative_hazard), default=0) < 0 or not self.cumulative_hazard[-1]:
            raise ValueError("the baseline's cumulative hazard must rise with time, or its survival fall")
        if any(self.horizon > cause.times[-1] for cause in self.causes()):
            raise ValueError("the baseline ends before the horizon. Add its value there")
        return self

    def clock(self) -> tuple[float, str | None]:
        return self.horizon, self.time_unit

    def causes(self) -> tuple["CoxEquation", ...]:
        return (self, self.competing) if self.competing else (self,)

    def steps(self) -> Floats:
        return np.array(self.times)

    def hazard_parts(self, linear: Floats, times: Floats) -> tuple[Floats, Floats]:
        return np.exp(np.minimum(linear, 300)), np.interp(times, (0, *self.times), (0, *self.cumulative_hazard))

    def at_horizon(self, horizon: float) -> Self:
        """Only a time of the baseline will do: a straight line between two far points would be a guess."""
        for time in self.times:
            if math.isclose(horizon, time, rel_tol=_SAME_HORIZON):
                return self.model_copy(update={"horizon": time})
        raise ValueError(
            f"its baseline has no value at {time_in_words(horizon, self.time_unit)}. Give the study a horizon that it "
            f"has, such as {time_in_words(self.horizon, self.time_unit)}"
        )

    def hazard_formula(self, suffix: str) -> Iterator[str]:
        yield from self.linear_formula(f"L{suffix}")
        yield f"H{suffix}(t) = exp(L{suffix}) * interpolate(t, ["
        points = zip((0, *self.times), (0, *self.cumulative_hazard), strict=True)
        yield from (f"    ({exact(time)}, {exact(hazard)})," for time, hazard in points)
        yield "])"

    def reported_coefficients(self) -> dict[str, float]:
        return self.coefficients
