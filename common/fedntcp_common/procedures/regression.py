"""Where the fit of a regression starts, and the equation at its end."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedntcp_common.io.wire import digest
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
from fedntcp_common.study.privacy import PATIENTS_PER_COLUMN, may_sum_products


@dataclass(frozen=True)
class RegressionFit:
    """A fit at its maximum."""

    start: RegressionStart
    form: Form
    scaling: Scaling
    fit: Fit

    @property
    def log_likelihood(self) -> float:
        return self.fit.newton.log_likelihood

    @property
    def cause(self) -> int:
        return COMPETING if self.start.role == "competing" else EVENT

    @cached_property
    def slopes(self) -> Floats:
        """Of the terms as they are."""
        return self.fit.coefficients[self.form.own :] / self.scaling.scales

    @property
    def centre(self) -> float:
        """The mean linear predictor."""
        return exact.dot(self.slopes, self.scaling.means)

    @cached_property
    def own(self) -> Floats:
        own = self.fit.coefficients[: self.form.own].copy()
        own[: self.form.intercepts] -= self.centre
        return own

    def equation(self) -> RegressionEquation:
        return self.form.equation(
            self.own.tolist(), dict(zip(self.scaling.inputs.terms, self.slopes.tolist(), strict=True))
        )

    def reporting(self) -> tuple[list[str], Floats]:
        """The names of the reported parameters, and their derivatives by the fit's coefficients."""
        form, scaling = self.form, self.scaling
        names, derivatives = form.reporting(self.own, self.slopes)
        transform = np.diag(np.r_[np.ones(form.own), 1 / scaling.scales])
        transform[: form.intercepts, form.own :] = -scaling.means / scaling.scales
        return [*names, *scaling.inputs.terms], derivatives @ transform


@dataclass(frozen=True)
class Design:
    """What all fits of a model share."""

    model: str
    term_checks: TermChecks
    correlations: Floats
    """Over all training patients, with the intercept first. They speed up every fit, and change none."""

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
        return digest(repr((self.term_checks.all_training, self._column)).encode() + self.correlations.tobytes())

    def _begin(self, start: RegressionStart, form: Form, scaling: Scaling, earlier: Floats | None) -> Fit:
        terms, columns = start.terms, form.own + len(start.terms)
        enough = may_sum_products(scaling.patients, len(terms))
        if not start.ridge and not enough:
            count = 1 + len(terms)
            raise FitError(
                f"{count} coefficients need at least {PATIENTS_PER_COLUMN * count} training patients. "
                "Remove predictors, or tune a penalty by giving ridge a list of values"
            )
        if not start.ridge and not scaling.sds.all():
            constant = terms[int(scaling.sds.argmin())]
            raise FitError(
                f"'{constant}' is the same for all training patients, so it is collinear with the intercept. Remove it"
            )
        with_information = enough and start.role in WITH_INFORMATION and start.part == self.term_checks.all_training
        point, penalty = np.zeros(columns), np.full(columns, start.ridge)
        penalty[: form.own] = 0
        if earlier is None:
            point[: form.own] = form.start(scaling)
            if not with_information:
                point[form.own :] = random_slopes(start.part, scaling.inputs, start.ridge, len(terms))
        else:
            point[: len(earlier)] = earlier
        curvature = np.eye(columns)
        curvature[form.own :, form.own :] = self.correlations_of(terms)
        return Fit.starting_at(point, curvature * form.weight(scaling), penalty, with_information)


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


async def design_of(model: str, term_checks: TermChecks) -> Design:
    """Without the correlations, the terms count as uncorrelated."""
    columns, information = 1 + len(term_checks.usable.inputs.terms), None
    if first := correlations_fit(model, term_checks):
        total = await term_checks.totals.total(next_step(term_checks.all_training, *first))
        information = unpacked(total.sums, columns).information
    correlations = np.eye(columns) if information is None else 4 * information / term_checks.overall.patients
    return Design(model, term_checks, correlations)
