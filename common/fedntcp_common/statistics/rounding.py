"""No number for validation or description leaves a site with more precision than it has meaning.

An exact sum is an equation in the patients' values, and a few such equations can be solved for them. Rounding to
about a fifth of the sampling error takes that away, and adds under 1% to the variance. Sums for fitting stay exact.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from fedntcp_common.arrays import Floats

LARGEST_STEP_SE = 0.25


def rounded(values: ArrayLike, standard_errors: ArrayLike) -> Floats:
    """To a step between an eighth and a quarter of the standard error.

    The step is a power of two, so that it is no exact equation itself. A value without sampling error stays.

    >>> rounded(0.7312, 0.04).item()
    0.734375
    """
    largest = np.maximum(LARGEST_STEP_SE * np.asarray(standard_errors), 1e-15 * np.abs(values) + 1e-300)
    step = np.exp2(np.floor(np.log2(largest)))
    return np.asarray(np.rint(values / step) * step + 0.0)


def rounded_total(values: Floats) -> float:
    """The sum of one value for each patient."""
    return float(rounded(values.sum(), total_se(values)))


def total_se(values: Floats) -> float:
    return math.sqrt(_squared_deviations(values).sum())


def rounded_moments(values: Floats) -> Floats:
    """The sum of the values and that of their squares. The variance that follows from the two is rounded too."""
    total = rounded_total(values)
    return np.array([total, rounded_total(_squared_deviations(values)) + total**2 / max(len(values), 1)])


def rounded_covariance(covariance: Floats, patients: float) -> Floats:
    """Of estimates from so many patients. Its Cholesky factor is rounded, so it stays positive definite."""
    factor = np.linalg.cholesky(covariance)
    factor = rounded(factor, np.diag(factor)[:, None] / math.sqrt(2 * patients))
    return np.asarray(factor @ factor.T)


def decimals_for(standard_error: float) -> int:
    """For showing an estimate. The last decimal is at most a tenth of its standard error."""
    return -math.floor(math.log10(max(0.4 * LARGEST_STEP_SE * standard_error, 1e-300)))


def _squared_deviations(values: Floats) -> Floats:
    return np.square(values - values.mean()) if len(values) else values
