"""Maximum likelihood over the federation: Newton's method on summed score and information."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.logistic import LogisticEquation
from fedntcp_common.protocol.requests.base import Part, SumRequest
from fedntcp_common.protocol.requests.training import LikelihoodSums, LogisticGradients, LogisticStep
from fedntcp_common.statistics.arrays import Floats, Ints
from fedntcp_common.statistics.links import logit
from fedntcp_common.statistics.newton import CollinearityError, Likelihood, Newton, NoMaximumError
from fedntcp_common.study.privacy import PATIENTS_PER_COLUMN, may_sum_products
from fedntcp_common.variables.inputs import Inputs
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.federation import Federation
from fedntcp_server.training.scaling import Scaling
from fedntcp_server.training.starts import random_slopes
from fedntcp_server.training.trainer import FitError


async def maximise(
    federation: Federation, newton: Newton, step: Callable[[Floats], SumRequest[LikelihoodSums]]
) -> None:
    while not newton.converged:
        sums = await federation.total(step(newton.coefficients))
        newton.update(Likelihood(sums.log_likelihood, sums.score, None if sums.withheld else sums.information))


@dataclass(frozen=True)
class LogisticFit:
    scaling: Scaling
    coefficients: Floats
    """The intercept, then one for each standardised term."""
    covariance: Floats | None
    log_likelihood: float

    def model(self) -> Fitted:
        intercept, *slopes = (self.scaling.to_own_scale() @ self.coefficients).tolist()
        coefficients = dict(zip(self.scaling.inputs.terms, slopes, strict=True))
        return Fitted(
            dose=self.scaling.inputs.dose, equation=LogisticEquation(intercept=intercept, coefficients=coefficients)
        )

    def standard_errors(self) -> list[float] | None:
        if self.covariance is None:
            return None
        transform = self.scaling.to_own_scale()
        errors: list[float] = np.sqrt(np.diag(transform @ self.covariance @ transform.T)).tolist()
        return errors


def null_fit(scaling: Scaling) -> LogisticFit:
    """The intercept alone, which needs no round."""
    rate = scaling.events / scaling.patients
    log_likelihood = scaling.patients * (rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
    variance = 1 / (scaling.patients * rate * (1 - rate))
    return LogisticFit(scaling.only(()), logit([rate]), np.array([[variance]]), float(log_likelihood))


@dataclass(frozen=True)
class Design:
    """What all fits of a model share."""

    consortium: Consortium
    inputs: Inputs
    correlations: Floats
    """Over all training patients, with the intercept first. They speed up every fit, and change none."""

    @cached_property
    def _column(self) -> dict[str, int]:
        return {term: index for index, term in enumerate(self.inputs.terms, 1)}

    def columns(self, terms: tuple[str, ...]) -> Ints:
        return np.array([0, *map(self._column.get, terms)])


async def design_of(consortium: Consortium, scaling: Scaling) -> Design:
    """Where the sites may not sum products, the terms count as uncorrelated."""
    columns = 1 + len(scaling.inputs.terms)
    if not may_sum_products(scaling.patients, columns - 1):
        return Design(consortium, scaling.inputs, np.eye(columns))
    sums = await consortium.federation.total(_step(consortium.all_training, scaling, np.zeros(columns)))
    return Design(consortium, scaling.inputs, 4 * sums.information / scaling.patients)


def _step(part: Part, scaling: Scaling, coefficients: Floats) -> LogisticStep:
    return LogisticStep(
        part=part,
        inputs=scaling.inputs,
        centres=scaling.means,
        scales=scaling.scales,
        coefficients=coefficients,
        patients=scaling.patients,
    )


async def _maximise_by_gradients(design: Design, part: Part, scaling: Scaling, newton: Newton) -> None:
    request = LogisticGradients(
        part=design.consortium.all_training,
        inputs=design.inputs,
        parts=(part,),
        columns=design.columns(scaling.inputs.terms),
        centres=np.append(0, scaling.means),
        scales=np.append(1, scaling.scales),
        coefficients=newton.coefficients,
    )
    while not newton.converged:
        sums = await design.consortium.federation.total(
            request.model_copy(update={"coefficients": newton.coefficients})
        )
        newton.update(Likelihood(sums.log_likelihoods.item(), sums.scores, None))


async def fit_logistic(
    design: Design,
    part: Part,
    scaling: Scaling,
    *,
    ridge: float = 0,
    start: LogisticFit | None = None,
    information: bool = False,
) -> LogisticFit:
    """`start` is a fit of the first few terms. Without `information` the maximum is as exact, but has no covariance."""
    terms = scaling.inputs.terms
    columns = 1 + len(terms)
    if not ridge and not may_sum_products(scaling.patients, len(terms)):
        raise FitError(
            f"{columns} coefficients need at least {PATIENTS_PER_COLUMN * columns} training patients. "
            "Remove predictors, or tune a penalty by giving ridge a list of values"
        )
    if not ridge and not scaling.sds.all():
        constant = terms[int(scaling.sds.argmin())]
        raise FitError(
            f"'{constant}' is the same for all training patients, so it is collinear with the intercept. Remove it"
        )
    first = (start or null_fit(scaling)).coefficients
    if len(first) == 1 and not information:
        first = np.r_[first, random_slopes(part, scaling.inputs, ridge, len(terms))]
    index = design.columns(terms)
    curvature = design.correlations[index[:, None], index] * scaling.events * (1 - scaling.events / scaling.patients)
    newton = Newton(np.r_[first, np.zeros(columns - len(first))], curvature, np.r_[0, np.full(len(terms), ridge)])
    try:
        if information:
            await maximise(design.consortium.federation, newton, partial(_step, part, scaling))
        else:
            await _maximise_by_gradients(design, part, scaling, newton)
    except NoMaximumError as error:
        names = ", ".join(f"'{terms[column - 1]}'" for column in error.columns if column) or "the predictors"
        if isinstance(error, CollinearityError):
            raise FitError(f"{names} are collinear: one follows from the others. Remove one") from None
        raise FitError(
            f"separation: for some or all patients the outcome follows exactly from {names}, so the coefficients "
            "are infinite. Remove that predictor, merge its rare levels, or add patients"
        ) from None
    return LogisticFit(scaling, newton.coefficients, newton.covariance, newton.log_likelihood)
