"""The lasso and Firth's correction. Like `Newton`, they give the same bits on every machine."""

import numpy as np

from fedntcp_common.statistics import exact
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.newton import FULL_GAIN, Likelihood, Newton, NoMaximumError

_DAMPING = 1e-7
"""Of the largest curvature. It lets the lasso step among collinear terms, and does not move its maximum."""
_MOST_WITHHELD = 5


class WithheldError(NoMaximumError):
    """The fit needs the information matrix, and a site's share of it rests on too few patients."""


def updated_curvature(curvature: Floats, moved: Floats, change: Floats) -> Floats:
    """By the BFGS rule. `change` is by how much the gradient fell."""
    along = exact.times(curvature, moved)
    bend, expected = exact.dot(change, moved), exact.dot(along, moved)
    if not (expected > 0 and bend > 1e-8 * expected):
        return curvature
    return curvature + change[:, None] * change / bend - along[:, None] * along / expected


class Lasso(Newton):
    """`penalty` weighs each absolute coefficient. A step goes to the maximum of the penalised quadratic model."""

    def __init__(self, start: Floats, curvature: Floats, penalty: Floats, least_gain: float = FULL_GAIN) -> None:
        super().__init__(start, curvature, least_gain=least_gain)
        self._weights, self._curvature = penalty, curvature

    def _cost(self) -> float:
        return exact.dot(self._weights, np.abs(self.coefficients))

    def _advance(self, at: Likelihood, objective: float, moved: Floats) -> None:
        if at.information is not None:
            self._curvature = at.information
        elif self._steps > 1:
            self._curvature = updated_curvature(self._curvature, moved, self._gradient - at.score)
        damped = self._curvature + np.eye(len(moved)) * (_DAMPING * self._curvature.diagonal().max())
        self._base, self._gradient, self._objective = self.coefficients, at.score, objective
        target = _quadratic_lasso(damped, at.score + exact.times(damped, self._base), self._weights, self._base)
        step, self.log_likelihood = target - self._base, at.value
        longest, reach = np.abs(step).max(), 5 * (1 + np.abs(self._base).max())
        self.coefficients = target if longest <= reach else self._base + step * (reach / longest)
        least_gain = max(self._least_gain, 1e-12 if at.information is None else 1e-16)
        self.converged = exact.dot(step, exact.times(damped, step)) < least_gain


def _quadratic_lasso(curvature: Floats, linear: Floats, weights: Floats, point: Floats) -> Floats:
    """Minimises x'Cx / 2 - linear'x + weights'|x|, by adding and dropping one non-zero coefficient at a time."""
    signs, active = np.sign(point), (point != 0) | (weights == 0)
    for _ in range(20 + 5 * len(point)):
        target = np.zeros_like(point)
        if active.any():
            try:
                inverse = exact.inverse(curvature[np.ix_(active, active)], 0)
            except exact.SingularError:
                raise NoMaximumError(np.flatnonzero(active)) from None
            target[active] = exact.times(inverse, (linear - weights * signs)[active])
        if (crossing := np.flatnonzero((weights > 0) & (target * signs < 0))).size:
            shares = point[crossing] / (point[crossing] - target[crossing])
            point, first = point + shares.min() * (target - point), crossing[shares.argmin()]
            point[first], signs[first], active[first] = 0, 0, False
            continue
        point, slopes = target, linear - exact.times(curvature, target)
        excess = np.where(active, 0, np.abs(slopes) - weights * (1 + 1e-10))
        if not excess.max() > 0:
            break
        first = excess.argmax()
        signs[first], active[first] = np.sign(slopes[first]), True
    return point


class Firth(Newton):
    """Each point is evaluated twice: for its information, and then with each patient's leverage under that.

    The second information counts each patient 1 + leverage times. It gives the covariance, as in R's logistf.
    """

    leverage: Floats | None = None
    """The inverse information at `coefficients`, once it is known."""
    _bonus = 0.0
    _withheld = 0

    def update(self, at: Likelihood) -> None:
        if self.leverage is not None:
            self.leverage = None
            return super().update(at)
        self._bonus, self._withheld = -np.inf, self._withheld + (at.information is None)
        if at.information is None and (not self._steps or self._withheld > _MOST_WITHHELD):
            raise WithheldError(np.zeros(0, np.int64))
        if at.information is not None:
            try:
                self.leverage = exact.inverse(at.information, 1e-11 * at.information.diagonal().max())
                self._bonus = exact.log_determinant(at.information) / 2
                return None
            except exact.SingularError:
                self._bonus = -np.inf if self._steps else 0  # at the start, Newton names the collinear terms
        return super().update(at)

    def _cost(self) -> float:
        return -self._bonus
