"""The fits of a run, as the site follows them. It works out every coefficient itself, from verified totals."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from pydantic import TypeAdapter

from fedntcp_client.study.replay import NOT_POSSIBLE, KnownTotals, replayed
from fedntcp_client.study.run import Run, key_of
from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.logistic import FALLBACK_RIDGE, LogisticSpec
from fedntcp_common.procedures.fit import Fit
from fedntcp_common.procedures.logistic import Design, correlations_fit, design_of
from fedntcp_common.procedures.recalibration import Recalibrating, recalibrating_of
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.term_checks import TermChecks, check_terms
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import AnyStart, LogisticStart, RecalibrationStart, place_of, step_key
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Floats, Ints
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import expand

Spec = TypeVar("Spec", bound=ModelSpec)

_NOT_NEEDED = "it started a fit that the study does not need"
_TWICE = "it started a fit twice"


@dataclass
class FollowedLogistic:
    start: LogisticStart
    fit: Fit
    scaling: Scaling
    columns: Ints
    """Zero for the intercept, then each term's place among the model's, counted from one."""
    predictors: int = 0
    """How many a stepwise selection has added."""

    @cached_property
    def centres_and_scales(self) -> Floats:
        return np.concatenate([[[0], [1]], [self.scaling.means, self.scaling.scales]], axis=1)


@dataclass
class FollowedRecalibration:
    start: RecalibrationStart
    fit: Fit
    recalibrating: Recalibrating


Followed = FollowedLogistic | FollowedRecalibration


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
        self._scalings: dict[tuple[str, tuple[str, ...]], Scaling] = {}

    def begin(self, start: AnyStart) -> None:
        """Two stages can share a fit, so one round may start it several times."""
        self._run.once(f"start {start.name}", f"{self._run.round} {start.model_dump_json()}", _TWICE)
        self._followed[start.name] = self._at_start(start)

    def at_step(self, name: str, step: int) -> Followed:
        followed = self._latest(name)
        if followed.fit.step != step or followed.fit.finished:
            raise DepartureError("it asked for another step of a fit than the one that the totals lead to")
        if step and isinstance(followed, FollowedLogistic) and followed.start.role == "correlations":
            raise DepartureError(_NOT_NEEDED)
        return followed

    def at_maximum(self, model: str, part: Part, *purpose: str | float) -> Followed | None:
        """The fit that was started for this purpose, if it has ended well."""
        name = self._run.recall(key_of("fit", place_of(model, part), *purpose))
        followed = self._latest(name) if name else None
        return followed if followed and followed.fit.newton.converged else None

    def spec(self, model: str, kind: type[Spec]) -> Spec:
        if not isinstance(spec := self._run.study.models.get(model), kind):
            raise DepartureError("it named a model that the study does not have")
        return spec

    def inputs(self, model: str) -> Inputs:
        if model not in self._inputs:
            self._inputs[model] = self.spec(model, LogisticSpec).inputs(self._run.study.all_variables)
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
            return self._logistic(start)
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

    def _logistic(self, start: LogisticStart) -> FollowedLogistic:
        model = start.model
        scaling = self.scaling(model, start.part, start.screened, start.terms)
        terms = self.inputs(model).terms
        columns = np.array([0, *(terms.index(term) + 1 for term in start.terms)])
        if start.role == "correlations":
            first = correlations_fit(model, self.term_checks(model))
            if not first or first[0].name != start.name:
                raise DepartureError(_NOT_NEEDED)
            return FollowedLogistic(start, first[1], scaling, columns)
        earlier = self._earlier(start)
        self._admit(start, earlier)
        if model not in self._designs:
            self._designs[model] = replayed(design_of(model, self.term_checks(model)))
        fit = self._designs[model].begin(start, scaling, earlier.fit.coefficients if earlier else None)
        return FollowedLogistic(start, fit, scaling, columns, 1 + (earlier.predictors if earlier else 0))

    def _earlier(self, start: LogisticStart) -> FollowedLogistic | None:
        if start.after is None:
            return None
        earlier = self._latest(start.after)
        if isinstance(earlier, FollowedLogistic) and earlier.fit.newton.converged:
            own = earlier.start
            same = (own.place, own.role, own.terms)
            if same == (start.place, "selection", start.terms[: len(own.terms)]):
                return earlier
        raise DepartureError(_NOT_NEEDED)

    def _admit(self, start: LogisticStart, earlier: FollowedLogistic | None) -> None:
        """Each purpose gets one fit, so that the coordinator's choices cannot multiply the gradients."""
        spec, parts = self.spec(start.model, LogisticSpec), self._run.parts
        added = start.terms[len(earlier.start.terms) if earlier else 0 :]
        tuning = start.role == "tuning"
        needed = {
            "selection": bool(spec.stepwise and added),
            "tuning": len(spec.ridge) > 1 and bool(start.part.folds) and not earlier,
            "final": not (earlier and added),
            "fallback": 0 in spec.ridge and start.part != parts.all_training and not earlier,
        }[start.role]
        ridges = (FALLBACK_RIDGE,) if start.role == "fallback" else spec.ridge
        splits = spec.inner_splits if tuning else spec.ends_in_recalibration
        if not (needed and start.ridge in ridges and parts.trains(start.part, splits)):
            raise DepartureError(_NOT_NEEDED)
        self._run.once(key_of("screened", start.place, tuning), repr(start.screened), _TWICE)
        if start.role == "selection":
            self._admit_selection(start, spec, added, earlier.predictors if earlier else 0)
        else:
            self._once(start, *(("tuning", start.ridge) if tuning else (start.role,)))

    def _admit_selection(self, start: LogisticStart, spec: LogisticSpec, added: tuple[str, ...], step: int) -> None:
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
