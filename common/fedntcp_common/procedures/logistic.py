"""Where a logistic fit starts, and the model at its end."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedntcp_common.io.wire import digest
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.logistic import LogisticEquation
from fedntcp_common.procedures.fit import Fit, next_step, unpacked, worked_out_once
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.starts import random_slopes
from fedntcp_common.procedures.term_checks import TermChecks
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.likelihood import LogisticStart
from fedntcp_common.statistics import exact
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.study.privacy import PATIENTS_PER_COLUMN, may_sum_products


@dataclass(frozen=True)
class LogisticFit:
    scaling: Scaling
    coefficients: Floats
    """The intercept, then one for each standardised term."""
    covariance: Floats | None
    log_likelihood: float
    name: str | None = None

    @classmethod
    def of(cls, start: LogisticStart, scaling: Scaling, fit: Fit) -> "LogisticFit":
        return cls(scaling, fit.coefficients, fit.newton.covariance, fit.newton.log_likelihood, start.name)

    def model(self) -> Fitted:
        inputs, slopes = self.scaling.inputs, self.coefficients[1:] / self.scaling.scales
        equation = LogisticEquation(
            intercept=float(self.coefficients[0]) - exact.dot(slopes, self.scaling.means),
            coefficients=dict(zip(inputs.terms, slopes.tolist(), strict=True)),
        )
        return Fitted(dose=inputs.dose, equation=equation)

    def standard_errors(self) -> list[float] | None:
        if self.covariance is None:
            return None
        transform = self.scaling.to_own_scale()
        errors: list[float] = np.sqrt(np.diag(transform @ self.covariance @ transform.T)).tolist()
        return errors


def null_fit(scaling: Scaling) -> LogisticFit:
    """The intercept alone, which needs no round."""
    patients, events = scaling.patients, scaling.events
    log_likelihood = sum(count * exact.log(count / patients) for count in (events, patients - events))
    intercept, variance = exact.log_odds(events, patients), patients / (events * (patients - events))
    return LogisticFit(scaling.only(()), np.array([intercept]), np.array([[variance]]), log_likelihood)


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

    def begin(self, start: LogisticStart, scaling: Scaling, earlier: Floats | None) -> Fit:
        """`earlier` are the coefficients of the fit that it comes after. Only the final model gets a covariance."""
        numbers = (scaling.sds, np.zeros(0) if earlier is None else earlier)
        causes = (
            f"{self._digest}{start.name}{scaling.patients} {scaling.events}".encode()
            + np.concatenate(numbers).tobytes()
        )
        return worked_out_once(causes, lambda _: self._begin(start, scaling, earlier))

    @cached_property
    def _digest(self) -> str:
        return digest(repr((self.term_checks.all_training, self._column)).encode() + self.correlations.tobytes())

    def _begin(self, start: LogisticStart, scaling: Scaling, earlier: Floats | None) -> Fit:
        terms, columns = start.terms, 1 + len(start.terms)
        enough = may_sum_products(scaling.patients, len(terms))
        if not start.ridge and not enough:
            raise FitError(
                f"{columns} coefficients need at least {PATIENTS_PER_COLUMN * columns} training patients. "
                "Remove predictors, or tune a penalty by giving ridge a list of values"
            )
        if not start.ridge and not scaling.sds.all():
            constant = terms[int(scaling.sds.argmin())]
            raise FitError(
                f"'{constant}' is the same for all training patients, so it is collinear with the intercept. Remove it"
            )
        with_information = enough and start.role == "final" and start.part == self.term_checks.all_training
        point, penalty = np.zeros(columns), np.full(columns, start.ridge)
        penalty[0] = 0
        if earlier is None:
            point[0] = exact.log_odds(scaling.events, scaling.patients)
            point[1:] = 0 if with_information else random_slopes(start.part, scaling.inputs, start.ridge, len(terms))
        else:
            point[: len(earlier)] = earlier
        index = np.array([0, *map(self._column.get, terms)])
        variance = scaling.events * (1 - scaling.events / scaling.patients)
        return Fit.starting_at(point, self.correlations[index[:, None], index] * variance, penalty, with_information)


def correlations_fit(model: str, term_checks: TermChecks) -> tuple[LogisticStart, Fit] | None:
    """At zero the information is the matrix of correlations. None where the sites may not sum products."""
    terms = term_checks.usable.inputs.terms
    if not may_sum_products(term_checks.overall.patients, len(terms)):
        return None
    zeros = np.zeros(1 + len(terms))
    start = LogisticStart(model=model, part=term_checks.all_training, role="correlations", screened=terms, terms=terms)
    return start, Fit.starting_at(zeros, np.eye(len(zeros)), zeros, with_information=True)


async def design_of(model: str, term_checks: TermChecks) -> Design:
    """Without the correlations, the terms count as uncorrelated."""
    columns, information = 1 + len(term_checks.usable.inputs.terms), None
    if first := correlations_fit(model, term_checks):
        total = await term_checks.totals.total(next_step(term_checks.all_training, *first))
        information = unpacked(total.sums, columns).information
    correlations = np.eye(columns) if information is None else 4 * information / term_checks.overall.patients
    return Design(model, term_checks, correlations)
