"""No number for validation or description leaves a site with more precision than it has meaning.

An exact sum is an equation in the patients' values, and a few such equations can be solved for them. Rounding to
about a fifth of the sampling error takes that away, and adds under 1% to the variance. Sums for fitting stay exact.
"""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import ArrayLike

from fedntcp_common.statistics.arrays import Floats

LARGEST_STEP_SE = 0.25

_dither: ContextVar[bytes | None] = ContextVar("dither", default=None)


@contextmanager
def dithered(secret: bytes | None) -> Iterator[None]:
    """For a member of a group of sites: each rounded value moves by a secret amount, of up to half a step.

    The last digits of the group's total would else be those of the member with the finest step, which is the smallest.
    The amount follows from the rounded value, so asking again tells nothing new.
    """
    token = _dither.set(secret)
    try:
        yield
    finally:
        _dither.reset(token)


def rounded(values: ArrayLike, standard_errors: ArrayLike) -> Floats:
    """To a step between an eighth and a quarter of the standard error.

    The step is a power of two, so that it is no exact equation itself. A value without sampling error stays.

    >>> rounded(0.7312, 0.04).item()
    0.734375
    """
    largest = np.maximum(LARGEST_STEP_SE * np.asarray(standard_errors), 1e-15 * np.abs(values) + 1e-300)
    step = np.exp2(np.floor(np.log2(largest)))
    steps = np.asarray(np.rint(values / step) + 0.0)
    if secret := _dither.get():
        pairs = np.stack(np.broadcast_arrays(steps, step), axis=-1).reshape(-1, 2)
        words = [hashlib.blake2s(own.tobytes(), key=secret, digest_size=8).digest() for own in pairs]
        moved = np.frombuffer(b"".join(words), "<i8").reshape(steps.shape) / 2**64
        steps = steps + moved * np.where(steps == 0, np.sign(values) * np.sign(moved), 1)  # zero keeps its side
    return np.asarray(steps * step)


def rounded_total(values: Floats) -> float:
    """The sum of one value for each patient."""
    return float(rounded(values.sum(), total_se(values)))


def total_se(values: Floats) -> float:
    return math.sqrt(_squared_deviations(values).sum())


def rounded_moments(values: Floats) -> Floats:
    """The sum of the values and that of their squares. The variance that follows from the two is rounded too."""
    total = rounded_total(values)
    return np.array([total, rounded_total(_squared_deviations(values)) + total**2 / max(len(values), 1)])


def rounded_description(values: Floats, like: Floats | None = None) -> tuple[Floats, Floats]:
    """For each column, its sum and the sum of its squared deviations.

    A few values say little about their own sampling error, so it can be taken from those in `like`.
    """
    patients, like = len(values), values if like is None else like
    if not patients:
        return values.sum(axis=0), values.sum(axis=0)
    squares = np.square(like - like.mean(axis=0))
    # Readers judge a deviation by its error in normal data, so long tails do not widen its step.
    spread = np.minimum(squares.std(axis=0), math.sqrt(2) * squares.mean(axis=0))
    return (
        rounded(values.sum(axis=0), like.std(axis=0) * math.sqrt(patients)),
        rounded(values.var(axis=0) * patients, spread * math.sqrt(patients)),
    )


def rounded_mean_and_sd(values: Floats) -> tuple[float, float]:
    total, deviations = rounded_description(values)
    return float(total / len(values)), math.sqrt(deviations / (len(values) - 1))


def rounded_correlations(first: Floats, second: Floats) -> Floats:
    """Of each column of `first` with each of `second`; zero where one is constant."""
    patients = max(len(first), 1)
    first, second = (own - own.sum(axis=0) / patients for own in (first, second))
    lengths = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    correlations = first.T @ second / np.maximum(lengths, 1e-300)
    return rounded(correlations, (1 - correlations**2) / math.sqrt(patients))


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
