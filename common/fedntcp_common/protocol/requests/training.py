"""Requests that fit and tune models."""

from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np
from pydantic import Field

from fedntcp_common.io.wire import Array
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.protocol.requests.base import MergeableRequest, Part, R, Reply, Shapes, SumRequest
from fedntcp_common.variables.inputs import Inputs


class MomentSums(Reply):
    """Counts, and the sums behind each predictor's mean and standard deviation."""

    patients: float
    """The number of patients."""
    events: float
    """How many had the outcome."""
    sums: Array
    """The sum of each predictor."""
    squares: Array
    """The sum of each predictor's squares."""


class Moments(SumRequest[MomentSums]):
    kind = "moments"
    reply = MomentSums
    returned = "to its pool"

    inputs: Inputs
    outcome: bool | None = None
    """Only the patients with this outcome."""

    def shapes(self) -> Shapes:
        return dict.fromkeys(("sums", "squares"), (len(self.inputs.terms),))


class LikelihoodSums(Reply):
    """How well some coefficients of a logistic regression fit, and how to improve them."""

    log_likelihood: float
    """The sum of the patients' log-likelihoods."""
    score: Array
    """Its gradient: one sum for each coefficient."""
    information: Array
    """A weighted sum of the products of each pair of predictors; zero if too few patients carry the weight."""
    withheld: float
    """One if the site withheld that matrix, else zero."""


def likelihood_shapes(columns: int) -> Shapes:
    return {"score": (columns,), "information": (columns, columns)}


class DesignRequest(SumRequest[R]):
    """About a design matrix: a column for the intercept, then one for each standardised term."""

    trains = True

    inputs: Inputs
    centres: Array
    scales: Array
    patients: int
    """In the part, over all its sites. No site can count them itself."""


class LogisticStep(DesignRequest[LikelihoodSums]):
    """Of all training patients. A fold's information, taken from theirs, could leave one patient's row."""

    kind = "logistic_step"
    reply = LikelihoodSums

    coefficients: Array

    def shapes(self) -> Shapes:
        return likelihood_shapes(1 + len(self.inputs.terms))


class GradientSums(Reply):
    """How well the coefficients of several logistic regressions fit, and how to improve them."""

    log_likelihoods: Array
    """For each fit, the sum of its patients' log-likelihoods."""
    scores: Array
    """Their gradients: one sum for each coefficient."""


class LogisticGradients(MergeableRequest[GradientSums]):
    """The steps of several fits of one model. The arrays have an entry for each coefficient, fit after fit."""

    kind = "logistic_gradients"
    reply = GradientSums
    trains = True

    inputs: Inputs
    parts: tuple[Part, ...] = Field(min_length=1)
    """One for each fit."""
    columns: Array
    """Zero for the intercept, with which each fit starts; otherwise the term, counted from one."""
    centres: Array
    scales: Array
    coefficients: Array

    @property
    def cost(self) -> int:
        return len(self.parts)

    def shapes(self) -> Shapes:
        return {"log_likelihoods": (len(self.parts),), "scores": self.columns.shape}

    def merge_key(self) -> Hashable:
        return self.part, self.inputs

    @classmethod
    def merged(cls, requests: Sequence[Self]) -> Self:
        arrays = ("columns", "centres", "scales", "coefficients")
        joined = {name: np.concatenate([getattr(request, name) for request in requests]) for name in arrays}
        return requests[0].model_copy(update=joined | {"parts": tuple(part for own in requests for part in own.parts)})


class LossSums(Reply):
    """How well each of some candidate models predicts a held-out fold."""

    patients: float
    """The number of patients."""
    log_loss: Array
    """The sum of the patients' log losses, for each candidate."""


class Loss(SumRequest[LossSums]):
    kind = "loss"
    reply = LossSums
    trains = True

    models: tuple[Fitted, ...]

    def shapes(self) -> Shapes:
        return {"log_loss": (len(self.models),)}
