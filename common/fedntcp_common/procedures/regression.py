"""Where the fit of a regression starts, and the equation at its end."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from fedntcp_common.io.wire import digest
from fedntcp_common.models.offset import Offset
from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.outcomes.observed import COMPETING, EVENT
from fedntcp_common.procedures.fit import Fit, next_step, unpacked, worked_out_once
from fedntcp_common.procedures.forms import Form, RegressionEquation
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.starts import random_slopes
from fedntcp_common.procedures.term_checks import TermChecks
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.likelihood import WITH_INFORMATION, RegressionStart
from fedntcp_common.statistics import exact
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.newton import FULL_GAIN, SUFFICIENT_GAIN, Newton
from fedntcp_common.statistics.penalised import Firth, Lasso
from fedntcp_common.study.privacy import PATIENTS_PER_COLUMN, may_sum_products
from fedntcp_common.variables.declarations import Variable
from fedntcp_common.variables.inputs import Inputs


@dataclass(frozen=True)
class RegressionFit:
    """A fit at its maximum."""

    start: RegressionStart
    form: Form
    scaling: Scaling
    fit: Fit
    offset: Offset | None = None

    @property
    def log_likelihood(self) -> float:
        return self.fit.newton.log_likelihood

    @property
    def cause(self) -> int:
        return COMPETING if self.start.role == "competing" else EVENT

    @cached_property
    def inputs(self) -> Inputs:
        """The fitted terms, and then those that only the offset has."""
        fitted = self.scaling.inputs
        return fitted.only(dict.fromkeys((*fitted.terms, *self.offset.coefficients))) if self.offset else fitted

    @cached_property
    def _fitted_slopes(self) -> Floats:
        return self.fit.coefficients[self.form.own :] / self.scaling.scales

    @cached_property
    def slopes(self) -> Floats:
        """Of `inputs` as they are, with the offset's."""
        if not self.offset:
            return self._fitted_slopes
        slopes = np.array([self.offset.coefficients.get(term, 0.0) for term in self.inputs.terms])
        slopes[: len(self._fitted_slopes)] += self._fitted_slopes
        return slopes

    @property
    def centre(self) -> float:
        """What the fit takes from each linear predictor: without an offset, their mean."""
        return exact.dot(self._fitted_slopes, self.scaling.means) - (self.offset.intercept if self.offset else 0)

    @cached_property
    def own(self) -> Floats:
        own = self.fit.coefficients[: self.form.own].copy()
        own[: self.form.intercepts] -= self.centre
        return own

    def equation(self) -> RegressionEquation:
        return self.form.equation(self.own.tolist(), dict(zip(self.inputs.terms, self.slopes.tolist(), strict=True)))

    def fixed_coefficients(self) -> dict[str, float]:
        """The offset's share of the equation's."""
        return self.form.equation(self.own.tolist(), self.offset.coefficients).coefficients if self.offset else {}

    def reporting(self) -> tuple[list[str], Floats]:
        """The names of the reported parameters that the fit moves, and their derivatives by its coefficients."""
        form, scaling = self.form, self.scaling
        names, derivatives = form.reporting(self.own, self.slopes)
        transform = np.diag(np.r_[np.ones(form.own), 1 / scaling.scales])
        transform[: form.intercepts, form.own :] = -scaling.means / scaling.scales
        derivatives = derivatives[:, : len(transform)] @ transform
        moved = derivatives.any(axis=1)
        return list(compress([*names, *self.inputs.terms], moved)), derivatives[moved]


@dataclass(frozen=True)
class Design:
    """What all fits of a model share."""

    model: str
    term_checks: TermChecks
    correlations: Floats
    """Over all training patients, with the intercept first. They speed up every fit, and change none."""
    spec: RegressionSpec
    kept: frozenset[str]
    """The terms that the lasso does not shrink."""

    def offset_of(self, start: RegressionStart) -> Offset | None:
        return None if start.role in ("competing", "univariable") else self.spec.offset

    def leverage(self, terms: tuple[str, ...], patients: int) -> Floats:
        """It stands in for the inverse of the unweighted information of a fit that may not sum its own."""
        moments = np.eye(1 + len(terms))
        moments[1:, 1:] = self.correlations_of(terms)
        return np.linalg.pinv(moments, 1e-10, hermitian=True) / patients

    @cached_property
    def _column(self) -> dict[str, int]:
        return {term: index for index, term in enumerate(self.term_checks.usable.inputs.terms, 1)}

    def correlations_of(self, terms: tuple[str, ...]) -> Floats:
        index = np.array([self._column[term] for term in terms], np.int64)
        return self.correlations[index[:, None], index]

    def begin(self, start: RegressionStart, form: Form, scaling: Scaling, earlier: Floats | None) -> Fit:
        """`earlier` are the coefficients of the fit that it comes after. Only the final model gets a covariance."""
        numbers = (scaling.sds, np.zeros(0) if earlier is None else earlier)
        causes = (
            f"{self._digest}{start.name}{form}{scaling.patients} {scaling.events}".encode()
            + np.concatenate(numbers).tobytes()
        )
        return worked_out_once(causes, lambda _: self._begin(start, form, scaling, earlier))

    @cached_property
    def _digest(self) -> str:
        return digest(
            repr((self.term_checks.all_training, self._column, self.spec)).encode() + self.correlations.tobytes()
        )

    def _begin(self, start: RegressionStart, form: Form, scaling: Scaling, earlier: Floats | None) -> Fit:
        terms, columns = start.terms, form.own + len(start.terms)
        enough = may_sum_products(scaling.patients, len(terms))
        penalised = start.lasso or start.ridge
        if not penalised and not enough:
            count = 1 + len(terms)
            raise FitError(
                f"{count} coefficients need at least {PATIENTS_PER_COLUMN * count} training patients. "
                "Remove predictors, or tune a penalty by giving ridge a list of values"
            )
        if not penalised and not scaling.sds.all():
            constant = terms[int(scaling.sds.argmin())]
            raise FitError(
                f"'{constant}' is the same for all training patients, so it is collinear with the intercept. Remove it"
            )
        with_information = enough and start.role in WITH_INFORMATION and start.part == self.term_checks.all_training
        point, penalty = np.zeros(columns), np.full(columns, start.ridge)
        if start.lasso:
            penalty[form.own :] = [0 if term in self.kept else start.lasso * scaling.patients for term in terms]
        penalty[: form.own] = 0
        if earlier is None:
            point[: form.own] = form.start(scaling)
            if self.offset_of(start):
                point[: form.intercepts] -= exact.log_odds(scaling.events, scaling.patients)
            if not with_information:
                point[form.own :] = random_slopes(start.part, scaling.inputs, penalised, len(terms))
        else:
            point[: len(earlier)] = earlier
        curvature = np.eye(columns)
        curvature[form.own :, form.own :] = self.correlations_of(terms)
        method = Lasso if start.lasso else Firth if self.spec.firth and with_information else Newton
        if start.lasso:  # its terms can be collinear, or more than its patients
            curvature += np.eye(columns) / 1024
        is_reported = start.part == self.term_checks.all_training and start.role != "selection"
        gain = FULL_GAIN if is_reported else SUFFICIENT_GAIN
        return Fit.starting_at(point, curvature * form.weight(scaling), penalty, with_information, method, gain)


def correlations_fit(model: str, term_checks: TermChecks) -> tuple[RegressionStart, Fit] | None:
    """At zero the information is the matrix of correlations. None where the sites may not sum products."""
    terms = term_checks.usable.inputs.terms
    if not may_sum_products(term_checks.overall.patients, len(terms)):
        return None
    zeros = np.zeros(1 + len(terms))
    start = RegressionStart(
        model=model, part=term_checks.all_training, role="correlations", screened=terms, terms=terms
    )
    return start, Fit.starting_at(zeros, np.eye(len(zeros)), zeros, with_information=True)


async def design_of(
    model: str, spec: RegressionSpec, variables: Mapping[str, Variable], term_checks: TermChecks
) -> Design:
    """Without the correlations, the terms count as uncorrelated."""
    columns, information = 1 + len(term_checks.usable.inputs.terms), None
    if first := correlations_fit(model, term_checks):
        total = await term_checks.totals.total(next_step(term_checks.all_training, *first))
        information = unpacked(total.sums, columns).information
    correlations = np.eye(columns) if information is None else 4 * information / term_checks.overall.patients
    return Design(model, term_checks, correlations, spec, spec.kept_terms(variables))
