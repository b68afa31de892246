"""The maximum of the LKB likelihood, and the ends of its profile-likelihood intervals.

A point is (a, b, log n), with risk = Phi(a + b gEUD). So m = -1 / a and TD50 = -a / b. At a fixed n the likelihood is
concave, but over n it is flat and can have several peaks, so a fit first tries n on a grid.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import numpy as np

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.parametric import LKB_STEPS, N_RANGE, LkbSpec
from fedntcp_common.procedures.fit import unpacked
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.starts import random_slopes
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.likelihood import LkbStart
from fedntcp_common.statistics import exact
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.newton import Likelihood, NoMaximumError
from fedntcp_common.statistics.penalised import updated_curvature

T = TypeVar("T")
_Steps = Generator[Floats, Likelihood, T]

Z_95 = 1.959963984540054
_LOWEST, _HIGHEST = (exact.log(n) for n in N_RANGE)
_GRID = 7
_REACH = exact.log(100)
"""An interval of TD50 or m that goes beyond a hundred times the estimate, or a hundredth of it, counts as open."""
_AXES = np.eye(3)


class Peak(NamedTuple):
    point: Floats
    at: Likelihood
    curvature: Floats

    @property
    def parameters(self) -> dict[str, float]:
        a, b, log_n = self.point.tolist()
        ends = {_LOWEST: N_RANGE[0], _HIGHEST: N_RANGE[1]}
        return {"td50_gy": -a / b, "m": -1 / a, "n": ends.get(log_n) or exact.exp(log_n)}


@dataclass
class LkbSearch:
    """It goes from one total to the next, as a `Fit` does."""

    _steps: _Steps[Peak | None]
    with_information: bool
    coefficients: Floats
    step: int = 0
    converged: bool = False
    failure: NoMaximumError | None = None
    found: Peak | None = None
    """None for an interval that is open at this end."""

    @classmethod
    def of(cls, start: LkbStart, spec: LkbSpec, scaling: Scaling, final: Peak | None) -> Self:
        """`final` is the fit to all training patients, which every other search starts from."""
        directions = _AXES[: 2 if spec.n else 3]
        steps: _Steps[Peak | None]
        if final is None:
            steps = _from_grid(scaling, spec.n)
        elif start.limit:
            steps = _limit(final, *start.limit, directions)
        else:
            point = final.point * np.r_[1 + random_slopes(start.part, scaling.inputs, 0, 2) / 4, 1]
            steps = _climb(point, directions, final.curvature, 1e-9)
        return cls(steps, final is None or start.limit is not None, next(steps))

    @property
    def finished(self) -> bool:
        return self.converged or self.failure is not None

    @property
    def length(self) -> int:
        return 14 if self.with_information else 4

    def after(self, total: Floats) -> Self:
        self.step += 1
        try:
            self.coefficients = self._steps.send(unpacked(total, 3))
            if self.step >= LKB_STEPS:
                raise NoMaximumError(np.zeros(0, np.int64))
        except StopIteration as end:
            self.converged, self.found = True, end.value
        except NoMaximumError as error:
            self.failure = error
        return self


def lkb_model(spec: LkbSpec, peak: Peak) -> Fitted:
    a, b, _ = peak.point
    if not b > 0:
        raise FitError("there is no dose response: the risk does not rise with the gEUD. Use other predictors")
    if not a < 0:
        raise FitError("the fitted risk is over 50% with no dose, so TD50 has no meaning. Use a logistic model")
    return Fitted(dose=spec.dose, equation=spec.equation(**peak.parameters))


def _from_grid(scaling: Scaling, n: float | None) -> _Steps[Peak]:
    mean, sd = float(scaling.means[0]), float(scaling.scales[0])
    point = np.array([exact.log_odds(scaling.events, scaling.patients) / 1.6, 0, 0])
    curvature = np.array([[1, mean, 0], [mean, mean * mean + sd * sd, 0], [0, 0, 0.01]]) * (scaling.patients / 2)
    if n:
        return (yield from _climb(np.r_[point[:2], exact.log(n)], _AXES[:2], curvature, 1e-14))
    peaks = []
    for log_n in [*(_HIGHEST + (_LOWEST - _HIGHEST) * at / (_GRID - 1) for at in range(_GRID - 1)), _LOWEST]:
        peaks.append((yield from _climb(np.r_[point[:2], log_n], _AXES[:2], curvature, 1e-3)))
        point, _, curvature = peaks[-1]
    best = max(peaks, key=lambda peak: (peak.point[1] > 0, peak.at.value))
    return (yield from _climb(best.point, _AXES, best.curvature, 1e-14))


def _limit(best: Peak, parameter: str, end: str, directions: Floats) -> _Steps[Peak | None]:
    """Where the signed root of the likelihood ratio, which is nearly straight, reaches 1.96."""
    sign, (a, b, log_n) = (1 if end == "upper" else -1), best.point.tolist()
    bound = _HIGHEST if end == "upper" else _LOWEST
    reach = abs(bound - log_n) if parameter == "n" else _REACH

    def at_distance(distance: float, near: Peak) -> _Steps[Peak]:
        point, free = near.point.copy(), directions[1:]
        if parameter == "n":
            point[2], free = (bound if distance == reach else log_n + sign * distance), directions[:2]
        elif parameter == "m":
            point[0] = a * exact.exp(-sign * distance)
            point[1] *= point[0] / near.point[0]
        else:
            td50_gy = -a / b * exact.exp(sign * distance)
            point[1], free = -point[0] / td50_gy, np.vstack([[-td50_gy, 1, 0], directions[2:]])
        return (yield from _climb(point, free, near.curvature, 1e-7))

    inside, near, was_outside = (0.0, -Z_95), best, False
    outside: tuple[float, float] | None = None
    distance = min(0.5 if parameter == "n" else 0.05, reach)
    while True:
        peak = yield from at_distance(distance, near)
        gap = math.sqrt(2 * max(best.at.value - peak.at.value, 0)) - Z_95
        if abs(gap) < 1e-5:
            return peak
        if gap > 0:  # the end that stays counts for half, or it would hold the search back
            inside, outside = (inside[0], inside[1] / 2) if outside and was_outside else inside, (distance, gap)
        elif distance == reach:
            return None
        else:
            inside, near = (distance, gap), peak
            outside = (outside[0], outside[1] / 2) if outside and not was_outside else outside
        was_outside = gap > 0
        if outside is None:
            distance = min(distance * min(1.1 * Z_95 / max(gap + Z_95, 1e-9), 3), reach)
        elif outside[0] - inside[0] < 1e-6:
            return peak
        else:
            distance = inside[0] + (outside[0] - inside[0]) * inside[1] / (inside[1] - outside[1])


def _climb(point: Floats, directions: Floats, curvature: Floats, tolerance: float) -> _Steps[Peak]:
    """Along the rows of `directions`. Only the last can change n, which stays within its range."""
    at = yield point
    while True:
        curvature = curvature if at.information is None else at.information
        step = _step(directions, curvature, at.score)
        if step[2] and point[2] == (_HIGHEST if step[2] > 0 else _LOWEST):
            step = _step(directions[:-1], curvature, at.score)
        if exact.dot(step, at.score) < tolerance:
            return Peak(point, at, curvature)
        bound = _HIGHEST if step[2] > 0 else _LOWEST
        room = min(abs(bound - point[2]), 1)
        trial = point + step * (room / abs(step[2]) if abs(step[2]) > room else 1)
        if step[2] and abs(step[2]) >= room < 1:
            trial[2] = bound
        while (found := (yield trial)).value < at.value - 1e-11 * (1 + abs(at.value)):
            trial = (point + trial) / 2
        if found.information is None:
            curvature = updated_curvature(_positive(curvature), trial - point, at.score - found.score)
        point, at = trial, found


def _step(directions: Floats, curvature: Floats, score: Floats) -> Floats:
    along = np.array([exact.times(directions, exact.times(curvature, own)) for own in directions])
    inverse = exact.inverse(_positive((along + along.T) / 2), 0)
    return exact.times(directions.T, exact.times(inverse, exact.times(directions, score)))


def _positive(curvature: Floats) -> Floats:
    """With as little added to the diagonal as makes it positive definite."""
    scales = np.sqrt(np.maximum(np.abs(curvature.diagonal()), 1e-12))
    added = 0.0
    while added < 1e12:
        try:
            exact.inverse(curvature / (scales[:, None] * scales) + added * np.eye(len(scales)), 1e-9)
            return curvature + np.diag(added * scales * scales)
        except exact.SingularError:
            added = max(3 * added, 1e-6)
    raise NoMaximumError(np.zeros(0, np.int64))
