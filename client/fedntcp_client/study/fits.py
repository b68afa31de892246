"""The fits of a run, as the site follows them. It works out every coefficient itself, from verified totals."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter

from fedntcp_client.study.replay import NOT_POSSIBLE, KnownTotals, replayed
from fedntcp_client.study.run import Run, key_of
from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.regression import FALLBACK_RIDGE, RegressionSpec
from fedntcp_common.models.survival import CoxEquation, CoxSpec, SurvivalSpec
from fedntcp_common.outcomes.observed import COMPETING, EVENT
from fedntcp_common.procedures.fit import Fit
from fedntcp_common.procedures.forms import Form, form_of
from fedntcp_common.procedures.hazards import Hazards, baseline_times, with_own_baseline
from fedntcp_common.procedures.recalibration import Recalibrating, recalibrating_of
from fedntcp_common.procedures.regression import Design, RegressionFit, correlations_fit, design_of
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.term_checks import TermChecks, check_terms
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import (
    AnyStart,
    RecalibrationStart,
    RegressionStart,
    place_of,
    step_key,
)
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Ints
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import expand

Spec = TypeVar("Spec", bound=ModelSpec)

_NOT_NEEDED = "it started a fit that the study does not need"
_TWICE = "it started a fit twice"


@dataclass
class FollowedRegression:
    start: RegressionStart
    form: Form
    fit: Fit
    scaling: Scaling
    columns: Ints
    """Each term's place among the model's."""
    predictors: int = 0
    """How many a stepwise selection has added."""

    def ended(self) -> RegressionFit:
        return RegressionFit(self.start, self.form, self.scaling, self.fit)


@dataclass
class FollowedRecalibration:
    start: RecalibrationStart
    fit: Fit
    recalibrating: Recalibrating


Followed = FollowedRegression | FollowedRecalibration


class Fits:
    """Only starts and totals are stored. After a restart, a fit is replayed from them when it is next needed."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.totals = KnownTotals(run.totals, run.min_count)
        self._followed: dict[str, Followed] = {}
        self._inputs: dict[str, Inputs] = {}
        self._term_checks: dict[Inputs, TermChecks] = {}
        self._predictor_of: dict[str, dict[str, str]] = {}
        self._designs: dict[str, Design] = {}
        self._hazards: dict[str, Hazards] = {}
        self._scalings: dict[tuple[str, tuple[str, ...]], Scaling] = {}

    def begin(self, start: AnyStart) -> None:
        """Two stages can share a fit, so one round may start it several times."""
        self._run.once(f"start {start.name}", f"{self._run.round} {start.model_dump_json()}", _TWICE)
        self._followed[start.name] = self._at_start(start)

    def at_step(self, name: str, step: int) -> Followed:
        followed = self._latest(name)
        if followed.fit.step != step or followed.fit.finished:
            raise DepartureError("it asked for another step of a fit than the one that the totals lead to")
        if step and isinstance(followed, FollowedRegression) and followed.start.role == "correlations":
            raise DepartureError(_NOT_NEEDED)
        return followed

    def at_maximum(self, model: str, part: Part, *purpose: str | float) -> Followed | None:
        """The fit that was started for this purpose, if it has ended well."""
        name = self._run.recall(key_of("fit", place_of(model, part), *purpose))
        followed = self._latest(name) if name else None
        return followed if followed and followed.fit.newton.converged else None

    def model(self, followed: FollowedRegression) -> Fitted:
        """Of a fit at its maximum."""
        return replayed(self._hazards_of(followed.start.model).model(self.totals, followed.ended()))

    def ended(self, name: str) -> RegressionFit:
        followed = self._latest(name)
        if not (isinstance(followed, FollowedRegression) and followed.fit.newton.converged):
            raise DepartureError(_NOT_NEEDED)
        return followed.ended()

    def for_exposure(self, name: str) -> tuple[RegressionFit, tuple[float, ...], CoxEquation | None]:
        """A Cox fit at its maximum, the ends of its intervals, and the baseline whose level it is to find."""
        fit = self.ended(name)
        self.spec(fit.start.model, CoxSpec)
        if fit.start.role in ("baseline", "competing"):
            return fit, self._baseline_times(fit.cause), None
        baseline = self._hazards_of(fit.start.model).baseline
        assert isinstance(baseline, CoxEquation)
        return fit, (baseline.horizon,), baseline

    def _baseline_times(self, cause: int) -> tuple[float, ...]:
        return replayed(baseline_times(self.totals, self._run.parts.all_training, self._run.study, cause))

    def _hazards_of(self, model: str) -> Hazards:
        def equation(role: str, cause: int) -> Any:
            if not (times := self._baseline_times(cause)):
                return None
            for ridge in self.spec(model, SurvivalSpec).shared_ridges(cause):
                if isinstance(
                    own := self.at_maximum(model, self._run.parts.all_training, role, ridge), FollowedRegression
                ):
                    return replayed(with_own_baseline(self.totals, own.ended(), times))[0]
            raise DepartureError(_NOT_NEEDED)

        if model not in self._hazards:
            spec = self._run.study.models[model]
            self._hazards[model] = Hazards(
                equation("baseline", EVENT) if isinstance(spec, CoxSpec) else None,
                equation("competing", COMPETING) if isinstance(spec, SurvivalSpec) else None,
            )
        return self._hazards[model]

    def spec(self, model: str, kind: type[Spec]) -> Spec:
        if not isinstance(spec := self._run.study.models.get(model), kind):
            raise DepartureError("it named a model that the study does not have")
        return spec

    def inputs(self, model: str) -> Inputs:
        if model not in self._inputs:
            self._inputs[model] = self.spec(model, RegressionSpec).inputs(self._run.study.all_variables)
        return self._inputs[model]

    def term_checks(self, model: str) -> TermChecks:
        if (inputs := self.inputs(model)) not in self._term_checks:
            self._term_checks[inputs] = replayed(check_terms(self.totals, self._run.parts.all_training, inputs))
        return self._term_checks[inputs]

    def screened(self, model: str, part: Part, terms: tuple[str, ...]) -> Scaling:
        """Those of the terms that passed the checks for rare terms in this part."""
        if (scaling := self._scalings.get(key := (place_of(model, part), terms))) is None:
            inputs = self.inputs(model)
            if not (_among(terms, inputs) and self._run.parts.trains(part, self.spec(model, ModelSpec).inner_splits)):
                raise DepartureError(_NOT_NEEDED)
            scaling = self._scalings[key] = replayed(self.term_checks(model).screened(part, inputs.only(terms)))
        return scaling

    def scaling(self, model: str, part: Part, screened: tuple[str, ...], terms: tuple[str, ...]) -> Scaling:
        scaling = self.screened(model, part, screened)
        if not _among(terms, scaling.inputs):
            raise DepartureError("it used a term that did not pass the checks for rare terms")
        return scaling.only(terms)

    def _latest(self, name: str) -> Followed:
        if (followed := self._followed.get(name)) is None:
            if (stored := self._run.recall(f"start {name}")) is None:
                raise DepartureError("it went on with a fit that it never started")
            start: AnyStart = TypeAdapter(AnyStart).validate_json(stored.partition(" ")[2])
            followed = self._followed[name] = self._at_start(start)
        while (total := self._run.totals.values(step_key(name, followed.fit.step))) is not None:
            followed.fit = followed.fit.after(total)
        return followed

    def _at_start(self, start: AnyStart) -> Followed:
        if isinstance(start, RecalibrationStart):
            return self._recalibration(start)
        try:
            return self._regression(start)
        except FitError:
            raise DepartureError(NOT_POSSIBLE) from None

    def _recalibration(self, start: RecalibrationStart) -> FollowedRecalibration:
        spec = self.spec(start.model, ModelSpec)
        if spec.recalibrate not in ("intercept", "platt") or not self._run.parts.trains(start.part, 0):
            raise DepartureError(_NOT_NEEDED)
        if spec.is_checked:  # a network that has lost its checkpoint is trained again, and gives other scores
            self._once(start, "recalibration")
        recalibrating = replayed(recalibrating_of(self.totals, start, spec))
        return FollowedRecalibration(start, recalibrating.begin(), recalibrating)

    def _regression(self, start: RegressionStart) -> FollowedRegression:
        model = start.model
        scaling = self.scaling(model, start.part, start.screened, start.terms)
        terms = self.inputs(model).terms
        columns = np.array([terms.index(term) for term in start.terms], np.int64)
        form = replayed(form_of(self.totals, self._run.study, model, start.part, start.role))
        if start.role == "correlations":
            first = correlations_fit(model, self.term_checks(model))
            if not first or first[0].name != start.name:
                raise DepartureError(_NOT_NEEDED)
            return FollowedRegression(start, form, first[1], scaling, columns)
        earlier = self._earlier(start)
        self._admit(start, earlier)
        if model not in self._designs:
            self._designs[model] = replayed(design_of(model, self.term_checks(model)))
        fit = self._designs[model].begin(start, form, scaling, earlier.fit.coefficients if earlier else None)
        return FollowedRegression(start, form, fit, scaling, columns, 1 + (earlier.predictors if earlier else 0))

    def _earlier(self, start: RegressionStart) -> FollowedRegression | None:
        if start.after is None:
            return None
        earlier = self._latest(start.after)
        if isinstance(earlier, FollowedRegression) and earlier.fit.newton.converged:
            own = earlier.start
            same = (own.place, own.role, own.terms)
            if same == (start.place, "selection", start.terms[: len(own.terms)]):
                return earlier
        raise DepartureError(_NOT_NEEDED)

    def _admit(self, start: RegressionStart, earlier: FollowedRegression | None) -> None:
        """Each purpose gets one fit, so that the coordinator's choices cannot multiply the gradients."""
        spec, parts = self.spec(start.model, RegressionSpec), self._run.parts
        if start.role in ("baseline", "competing"):
            return self._admit_shared(start)
        added = start.terms[len(earlier.start.terms) if earlier else 0 :]
        tuning = start.role == "tuning"
        needed = {
            "selection": bool(spec.stepwise and (added or not earlier)),
            "tuning": len(spec.ridge) > 1 and bool(start.part.folds) and not earlier,
            "final": not (earlier and added),
            "fallback": 0 in spec.ridge and start.part != parts.all_training and not earlier,
        }[start.role]
        ridges = (FALLBACK_RIDGE,) if start.role == "fallback" else spec.ridge
        splits = spec.inner_splits if tuning else spec.ends_in_recalibration
        if not (needed and start.ridge in ridges and parts.trains(start.part, splits)):
            raise DepartureError(_NOT_NEEDED)
        self._run.once(key_of("screened", start.place, tuning), repr(start.screened), _TWICE)
        if start.role == "selection" and added:
            return self._admit_selection(start, spec, added, earlier.predictors if earlier else 0)
        return self._once(start, *(("tuning", start.ridge) if tuning else (start.role,)))

    def _admit_shared(self, start: RegressionStart) -> None:
        """The fits that all of a time-to-event model's fits share have all usable terms and all training patients."""
        cause, usable = COMPETING if start.role == "competing" else EVENT, self.term_checks(start.model).usable
        whole = (start.part, start.terms, start.after) == (self._run.parts.all_training, usable.inputs.terms, None)
        if not (whole and start.ridge in self.spec(start.model, SurvivalSpec).shared_ridges(cause)):
            raise DepartureError(_NOT_NEEDED)
        if not self._baseline_times(cause):
            raise DepartureError(NOT_POSSIBLE)
        self._once(start, start.role, start.ridge)

    def _admit_selection(self, start: RegressionStart, spec: RegressionSpec, added: tuple[str, ...], step: int) -> None:
        """Each step builds on one fit, and tries each predictor once."""
        if start.model not in self._predictor_of:
            variables = self._run.study.all_variables
            self._predictor_of[start.model] = {term: name for name in spec.names for term in expand(name, variables)}
        predictor, *others = {self._predictor_of[start.model][term] for term in added}
        if others:
            raise DepartureError(_NOT_NEEDED)
        self._run.once(key_of("selected", start.place, step), start.after or "", _TWICE)
        self._once(start, "trial", step, predictor)
        self._once(start, "selection", *start.terms)

    def _once(self, start: AnyStart, *purpose: str | float) -> None:
        self._run.once(key_of("fit", start.place, *purpose), start.name, _TWICE)


def _among(terms: tuple[str, ...], inputs: Inputs) -> bool:
    return len(set(terms).intersection(inputs.terms)) == len(terms)
