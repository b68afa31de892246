"""Calibration models: logistic regressions of the outcome on a model's logit."""

import math
from typing import Literal, Self

import numpy as np

from fedntcp_common.io.wire import Message
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.rounding import rounded, rounded_covariance

Shape = Literal["intercept", "line", "spline"]

SPLINE_MIN_EVENTS = 50
"""With fewer events or non-events, a spline draws more noise than miscalibration."""
_KNOTS_SD = (-1.28, 0.0, 1.28)
"""The usual 10th, 50th and 90th percentiles, of a normal curve: true percentiles would be patients' values."""


class CalibrationBasis(Message):
    shape: Shape
    centre: float
    scale: float

    def design(self, logits: Floats) -> Floats:
        z = (logits - self.centre) / self.scale
        columns = [np.ones_like(z)]
        if self.shape != "intercept":
            columns.append(z)
        if self.shape == "spline":  # restricted cubic: straight beyond the outer knots
            low, middle, high = (np.maximum(z - knot, 0) ** 3 for knot in _KNOTS_SD)
            columns.append((low - 2 * middle + high) / (_KNOTS_SD[2] - _KNOTS_SD[0]) ** 2)
        return np.column_stack(columns)

    def offset(self, logits: Floats) -> Floats:
        """The intercept model keeps the logit, with a slope of one. Centring it starts the fit near its end."""
        return logits - self.centre if self.shape == "intercept" else np.zeros_like(logits)

    @property
    def columns(self) -> int:
        return {"intercept": 1, "line": 2, "spline": 3}[self.shape]


class CalibrationFit(Message):
    basis: CalibrationBasis
    coefficients: tuple[float, ...]
    covariance: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, basis: CalibrationBasis, coefficients: Floats, covariance: Floats | None) -> Self:
        assert covariance is not None
        return cls(basis=basis, coefficients=tuple(coefficients.tolist()), covariance=tuple(covariance.tolist()))

    def rounded(self, patients: float) -> Self:
        """Each coefficient by its error when the others are known, so that the curve keeps its precision too."""
        covariance = np.array(self.covariance)
        coefficients = rounded(self.coefficients, np.diag(np.linalg.inv(covariance)) ** -0.5)
        return self.of(self.basis, coefficients, rounded_covariance(covariance, patients))

    def logit(self, logits: Floats) -> Floats:
        return np.asarray(self.basis.offset(logits) + self.basis.design(logits) @ np.array(self.coefficients))

    def logit_se(self, logits: Floats) -> Floats:
        design = self.basis.design(logits)
        return np.asarray(np.sqrt(np.sum(design @ np.array(self.covariance) * design, axis=1)))


def bases(patients: float, events: float, logit_sum: float, logit_squares: float) -> list[CalibrationBasis]:
    """The calibration models that these patients can support."""
    centre = logit_sum / patients
    variance = logit_squares / patients - centre * centre
    if variance <= 1e-12 * max(1, centre * centre):
        return [CalibrationBasis(shape="intercept", centre=centre, scale=1)]
    shapes: list[Shape] = ["intercept", "line"]
    if min(events, patients - events) >= SPLINE_MIN_EVENTS:
        shapes.append("spline")
    return [CalibrationBasis(shape=shape, centre=centre, scale=math.sqrt(variance)) for shape in shapes]
