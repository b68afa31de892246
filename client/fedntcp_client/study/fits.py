"""The fits of a run, as the site follows them. It works out every coefficient itself, from verified totals."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter

from fedntcp_client.study.replay import NOT_POSSIBLE, KnownTotals, replayed
from fedntcp_client.study.run import Run, key_of
from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.offset import Offset
from fedntcp_common.models.parametric import LkbSpec
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.models.regression import FALLBACK_RIDGE, NO_PENALTY, Penalty, RegressionSpec
from fedntcp_common.models.survival import CoxEquation, CoxSpec, SurvivalSpec
from fedntcp_common.outcomes.observed import COMPETING, EVENT
from fedntcp_common.procedures.comparisons import alone, reductions
from fedntcp_common.procedures.fit import Fit
from fedntcp_common.procedures.forms import Form, form_of
from fedntcp_common.procedures.hazards import Hazards, baseline_times, with_own_baseline
from fedntcp_common.procedures.lkb import LkbSearch, lkb_model
from fedntcp_common.procedures.recalibration import Recalibrating, recalibrating_of
from fedntcp_common.procedures.regression import Design, RegressionFit, correlations_fit, design_of
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.term_checks import TermChecks, check_terms
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.procedures.updating import update_fit
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import (
    AnyStart,
    LkbStart,
    RecalibrationStart,
    RegressionStart,
    UpdateStart,
    place_of,
    step_key,
)
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Floats, Ints
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import Term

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
    offset: Offset | None = None
    leverage: Floats | None = None
    """For Firth's correction, in a fit that has no information matrix."""

    def ended(self) -> RegressionFit:
        return RegressionFit(self.start, self.form, self.scaling, self.fit, self.offset)


@dataclass
class FollowedRecalibration:
    start: RecalibrationStart
    fit: Fit
    recalibrating: Recalibrating


@dataclass
class FollowedUpdate:
    start: UpdateStart
    fit: Fit
    offset: Offset


@dataclass
class FollowedLkb:
    start: LkbStart
    fit: LkbSearch
    spec: LkbSpec
    scaling: Scaling

    def model(self) -> Fitted | None:
        with suppress(FitError):
            return lkb_model(self.spec, self.fit.found) if self.fit.found else None
        return None


Followed = FollowedRegression | FollowedRecalibration | FollowedUpdate | FollowedLkb


class Fits:
    """Only starts and totals are stored. After a restart, a fit is replayed from them when it is next needed."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.totals = KnownTotals(run.totals, run.min_count)
        self._followed: dict[str, Followed] = {}
        self._regressions: dict[str, RegressionSpec] = {}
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
        return followed if followed and followed.fit.converged else None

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

    def place_knots(self, spline: Term, dose: DoseConvention, knots: tuple[float, ...]) -> None:
        self._run.once(key_of("knots", spline.text, dose), json.dumps(knots), "it placed a spline's knots twice")

    def _knots(self, spline: Term, dose: DoseConvention) -> tuple[float, ...]:
        if not (knots := json.loads(self._run.recall(key_of("knots", spline.text, dose)) or "[]")):
            raise DepartureError("it used a spline before it had placed the knots")
        return tuple(knots)

    def regression(self, model: str) -> RegressionSpec:
        """With its knots placed. That of a published model is the closed test's revision."""
        if model not in self._regressions:
            own = self.spec(model, ModelSpec)
            spec = (own.revision if isinstance(own, PublishedSpec) else None) or self.spec(model, RegressionSpec)
            self._regressions[model] = spec.placed(lambda spline: self._knots(spline, spec.dose))
        return self._regressions[model]

    def inputs(self, model: str) -> Inputs:
        if model not in self._inputs:
            own = self.spec(model, ModelSpec)
            spec = own if isinstance(own, LkbSpec) else self.regression(model)
            self._inputs[model] = spec.inputs(self._run.study.all_variables)
        return self._inputs[model]

    def checked_inputs(self) -> Iterator[Inputs]:
        """All that may be checked for rare terms by now: each model's, and each variable that is to get knots."""
        for model, spec in self._run.study.models.items():
            with suppress(DepartureError):
                yield self.inputs(model)
            if isinstance(spec, RegressionSpec):
                yield from (Inputs(terms=(own.linear.text,), dose=spec.dose) for own in spec.unplaced_splines)

    def checks_of(self, inputs: Inputs) -> TermChecks:
        if inputs not in self._term_checks:
            self._term_checks[inputs] = replayed(check_terms(self.totals, self._run.parts.all_training, inputs))
        return self._term_checks[inputs]

    def term_checks(self, model: str) -> TermChecks:
        return self.checks_of(self.inputs(model))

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
        if isinstance(start, UpdateStart):
            return self._update(start)
        if isinstance(start, LkbStart):
            return self._lkb(start)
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

    def _update(self, start: UpdateStart) -> FollowedUpdate:
        original, offset = self.spec(start.model, PublishedSpec).model.fitted(), self.regression(start.model).offset
        if not (offset and self._run.parts.trains(start.part, 0)):
            raise DepartureError(_NOT_NEEDED)
        self.screened(start.model, start.part, self.inputs(start.model).terms)  # it has enough of both outcomes
        self._once(start, "update", start.method)
        return FollowedUpdate(start, update_fit(start, original), offset)

    def _lkb(self, start: LkbStart) -> FollowedLkb:
        spec, everyone = self.spec(start.model, LkbSpec), self._run.parts.all_training
        terms, final = self.inputs(start.model).terms, None
        if start.limit and (start.part != everyone or (spec.n and start.limit[0] == "n")):
            raise DepartureError(_NOT_NEEDED)
        if start.limit or start.part != everyone:
            if not (isinstance(own := self.at_maximum(start.model, everyone, "final"), FollowedLkb) and own.model()):
                raise DepartureError(_NOT_NEEDED)
            final = own.fit.found
        scaling = self.scaling(start.model, start.part, terms, terms)
        self._once(start, *(start.limit or ("final",)))
        return FollowedLkb(start, LkbSearch.of(start, spec, scaling, final), spec, scaling)

    def _regression(self, start: RegressionStart) -> FollowedRegression:
        model, spec = start.model, self.regression(start.model)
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
            variables = self._run.study.all_variables
            self._designs[model] = replayed(design_of(model, spec, variables, self.term_checks(model)))
        design = self._designs[model]
        fit = design.begin(start, form, scaling, earlier.fit.coefficients if earlier else None)
        approximates = spec.firth and not (fit.with_information or start.ridge)
        leverage = design.leverage(start.terms, scaling.patients) if approximates else None
        predictors = 1 + (earlier.predictors if earlier else 0)
        return FollowedRegression(start, form, fit, scaling, columns, predictors, design.offset_of(start), leverage)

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
        spec, parts = self.regression(start.model), self._run.parts
        if start.role in ("baseline", "competing"):
            return self._admit_shared(start)
        if start.role in ("univariable", "test"):
            return self._admit_smaller(start, spec)
        added = start.terms[len(earlier.start.terms) if earlier else 0 :]
        tuning = start.role == "tuning"
        needed = {
            "selection": bool(spec.stepwise and (added or not earlier)),
            "tuning": len(spec.penalties) > 1 and bool(start.part.folds) and not earlier,
            "final": not (earlier and added),
            "fallback": NO_PENALTY in spec.penalties and start.part != parts.all_training and not earlier,
        }[start.role]
        penalties = (Penalty(FALLBACK_RIDGE),) if start.role == "fallback" else spec.penalties
        splits = spec.inner_splits if tuning else spec.ends_in_recalibration
        if not (needed and (start.ridge, start.lasso) in penalties and parts.trains(start.part, splits)):
            raise DepartureError(_NOT_NEEDED)
        self._run.once(key_of("screened", start.place, tuning), repr(start.screened), _TWICE)
        if start.role == "selection" and added:
            return self._admit_selection(start, spec, added, earlier.predictors if earlier else 0)
        return self._once(start, *(("tuning", start.ridge, start.lasso) if tuning else (start.role,)))

    def _admit_shared(self, start: RegressionStart) -> None:
        """The fits that all of a time-to-event model's fits share have all usable terms and all training patients."""
        cause, usable = COMPETING if start.role == "competing" else EVENT, self.term_checks(start.model).usable
        own = start.part, start.terms, start.after, start.lasso
        whole = own == (self._run.parts.all_training, usable.inputs.terms, None, 0)
        if not (whole and start.ridge in self.spec(start.model, SurvivalSpec).shared_ridges(cause)):
            raise DepartureError(_NOT_NEEDED)
        if not self._baseline_times(cause):
            raise DepartureError(NOT_POSSIBLE)
        self._once(start, start.role, start.ridge)

    def _admit_smaller(self, start: RegressionStart, spec: RegressionSpec) -> None:
        """A predictor by itself, or the final fit without the terms that are tested."""
        everyone, variables = self._run.parts.all_training, self._run.study.all_variables
        listed: list[tuple[str, ...]] = []
        if start.role == "univariable" and spec.univariable:
            listed = [(), *replayed(alone(spec, variables, self.term_checks(start.model))).values()]
        final = self.at_maximum(start.model, everyone, "final")
        if start.role == "test" and isinstance(final, FollowedRegression):
            inputs = final.scaling.inputs
            listed = [inputs.without(own.dropped).terms for own in reductions(spec, variables, inputs.terms)]
        if start.terms not in listed or start.part != everyone or start.after or start.ridge or start.lasso:
            raise DepartureError(_NOT_NEEDED)
        self._once(start, start.role, *start.terms)

    def _admit_selection(self, start: RegressionStart, spec: RegressionSpec, added: tuple[str, ...], step: int) -> None:
        """Each step builds on one fit, and tries each predictor once. Those that are kept count as one."""
        if start.model not in self._predictor_of:
            variables = self._run.study.all_variables
            self._predictor_of[start.model] = {
                term: "" if name in spec.kept else name
                for name, terms in spec.terms_by_predictor(variables).items()
                for term in terms
            }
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
