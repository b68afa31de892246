"""Maximum likelihood, one step at a time, so that the sums can come from anywhere.

The same sums give the same steps, bit for bit, on every machine: the sites repeat each step of the coordinator.
"""

from dataclasses import dataclass

import numpy as np

from fedntcp_common.statistics import exact
from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.statistics.links import expit

MAX_STEPS = 150
"""Newton's method takes about six, and a fit without the information matrix a dozen, or more if it has many terms."""
FULL_GAIN, SUFFICIENT_GAIN = 1e-18, 1e-9
"""A fit ends when a step promises less. The second leaves an error of under 1e-4 standard errors, in fewer rounds."""
_VANISHED = 1e-7
_WORST_CONDITION = 1e11
_LONGEST_STEP = 20
_WIDE_OFFSET = 30


@dataclass(frozen=True)
class Likelihood:
    """The log-likelihood and its derivatives at some coefficients."""

    value: float
    score: Floats
    information: Floats | None


class NoMaximumError(ArithmeticError):
    """`columns` are those whose coefficients cannot be estimated."""

    def __init__(self, columns: Ints) -> None:
        self.columns = columns


class CollinearityError(NoMaximumError):
    pass


class SeparationError(NoMaximumError):
    pass


def log_likelihoods(logits: Floats, risks: Floats, events: Bools | Floats, counts: Floats | float = 1.0) -> Floats:
    return np.asarray(events * logits - counts * (np.maximum(logits, 0) - np.log(np.maximum(risks, 1 - risks))))


def likelihood(design: Floats, logits: Floats, events: Bools | Floats, counts: Floats | float = 1.0) -> Likelihood:
    """Each row of `design` stands for `counts` patients, `events` of whom had the outcome."""
    risks = expit(logits)
    value = float(log_likelihoods(logits, risks, events, counts).sum())
    return Likelihood(value, (events - counts * risks) @ design, (design.T * (counts * risks * (1 - risks))) @ design)


class Newton:
    """Evaluate the likelihood at `coefficients` and call `update`, until `converged`.

    The columns should have about unit scale. Where the information is missing, BFGS updates stand in for it,
    starting from `curvature`. `penalty` is each coefficient's ridge weight. No array is changed in place, so a
    shallow copy can go on by itself.
    """

    def __init__(
        self, start: Floats, curvature: Floats, penalty: Floats | None = None, least_gain: float = FULL_GAIN
    ) -> None:
        self.coefficients = start
        self.converged = False
        self.log_likelihood = -np.inf
        self.covariance: Floats | None = None
        """The inverse information at the maximum, where it was given."""
        self._penalty = np.zeros_like(start) if penalty is None else penalty
        self._first_curvature = curvature + np.diag(self._penalty)
        self._inverse = np.zeros(0)
        self._base, self._gradient, self._objective = start, np.zeros_like(start), -np.inf
        self._steps, self._least_gain = 0, least_gain

    def update(self, at: Likelihood) -> None:
        self._steps += 1
        if not self.coefficients.size:  # a Cox model without terms
            self.converged, self.log_likelihood = True, at.value
            return
        moved = self.coefficients - self._base
        objective = at.value - self._cost()
        if objective < self._objective - 1e-10 * (1 + abs(self._objective)):
            self.coefficients = self._base + moved / 2
        else:
            self._advance(at, objective, moved)
        if self._steps >= MAX_STEPS and not self.converged:
            raise SeparationError(_largest(self.coefficients))

    def _cost(self) -> float:
        """The penalty at `coefficients`."""
        return exact.dot(self._penalty * self.coefficients, self.coefficients) / 2

    def _advance(self, at: Likelihood, objective: float, moved: Floats) -> None:
        gradient = at.score - self._penalty * self.coefficients
        self._inverse = self._next_inverse(at.information, moved, self._gradient - gradient)
        step = exact.times(self._inverse, gradient)
        # Under separation a step moves only patients whose risks are 0 or 1 already, so the curvature along it has
        # all but vanished. A step that is long because terms are correlated had little curvature from the start.
        gain = exact.dot(gradient, step)
        if not self._penalty.any() and gain < _VANISHED * exact.dot(step, exact.times(self._first_curvature, step)):
            raise SeparationError(_largest(step))
        self._base, self._gradient, self._objective = self.coefficients, gradient, objective
        # Far from the maximum the curvature can be next to nothing, and a whole step would overflow.
        longest, reach = np.abs(step).max(), _LONGEST_STEP * (1 + np.abs(self.coefficients).max())
        self.coefficients = self.coefficients + step / max(1, longest / reach)
        self.log_likelihood = at.value
        if longest < 1e-8 or gain < self._least_gain:
            self.converged = True
            self.covariance = None if at.information is None else self._inverse
            self._inverse = self._first_curvature = np.zeros(0)

    def _next_inverse(self, information: Floats | None, moved: Floats, change: Floats) -> Floats:
        """Of the curvature. `change` is by how much the gradient fell."""
        first, inverse = self._steps == 1, self._inverse
        singular = CollinearityError if first else SeparationError
        if information is not None or first:
            curvature = self._first_curvature if information is None else information + np.diag(self._penalty)
            if first:
                self._first_curvature = curvature
            largest = curvature.diagonal().max()
            try:
                inverse = exact.inverse(curvature, max(largest / _WORST_CONDITION, 1e-100))
            except exact.SingularError as error:
                raise singular(_largest(error.direction)) from None
        else:
            largest = self._first_curvature.diagonal().max()
            if (bend := exact.dot(change, moved)) > 0:
                along = exact.times(inverse, change)
                half = moved[:, None] * ((moved * ((1 + exact.dot(change, along) / bend) / 2) - along) / bend)
                inverse = inverse + (half + half.T)
        if not inverse.diagonal().max() * largest < _WORST_CONDITION:
            raise singular(_largest(inverse[inverse.diagonal().argmax()]))
        return inverse


def _largest(direction: Floats) -> Ints:
    return np.flatnonzero(np.abs(direction) >= 0.3 * np.abs(direction).max())


def fit_locally(
    design: Floats, events: Bools | Floats, offset: Floats | float = 0.0, counts: Floats | float = 1.0
) -> Newton:
    """The first column is the intercept. Raises NoMaximumError where the estimates are not finite or not unique."""
    start = np.zeros(design.shape[1])
    if np.ptp(offset) > _WIDE_OFFSET:  # at zero every risk could be 0 or 1, which leaves no curvature to go by
        weights = np.broadcast_to(counts, len(design))
        start[0] = -np.quantile(offset, 1 - events.sum() / weights.sum(), weights=weights, method="inverted_cdf")
    newton = Newton(start, np.eye(len(start)))
    while not newton.converged:
        newton.update(likelihood(design, offset + design @ newton.coefficients, events, counts))
    return newton
