"""Arithmetic that gives the same bits on every processor.

Only + - * / and square roots are rounded alike everywhere. Matrix products, `sum`, `log` and powers are not: their
order or their method depends on the processor and the library.
"""

import math

import numpy as np

from fedntcp_common.statistics.arrays import Floats

_LOG_2 = 0.6931471805599453


class SingularError(ArithmeticError):
    """The matrix takes `direction` to next to nothing."""

    def __init__(self, direction: Floats) -> None:
        self.direction = direction


def dot(first: Floats, second: Floats) -> float:
    return math.fsum((first * second).tolist())


def times(matrix: Floats, vector: Floats) -> Floats:
    return np.add.accumulate(matrix * vector, axis=1)[:, -1]


def inverse(matrix: Floats, least_pivot: float) -> Floats:
    """Of a symmetric positive definite matrix, by sweeping its columns in order."""
    swept = matrix.astype(float)
    for index in range(len(swept)):
        column = swept[index].copy()
        if not (pivot := column[index]) > least_pivot:
            raise SingularError(np.concatenate([column[:index], [-1], np.zeros(len(swept) - index - 1)]))
        if np.count_nonzero(column) > 1:
            swept -= column[:, None] * column / pivot
            swept[index] = swept[:, index] = column / pivot
        swept[index, index] = -1 / pivot
    return -swept


def log(value: float) -> float:
    """To within a few units in the last place, from the series of the inverse hyperbolic tangent.

    >>> round(log(10), 14)
    2.30258509299405
    """
    fraction, exponent = math.frexp(value)
    if fraction < 0.7:
        fraction, exponent = 2 * fraction, exponent - 1
    ratio, series = (fraction - 1) / (fraction + 1), 0.0
    for odd in range(25, 0, -2):
        series = series * ratio * ratio + 1 / odd
    return 2 * ratio * series + exponent * _LOG_2


def exp(value: float) -> float:
    """To within about 1e-15 times its argument, from its series.

    >>> round(exp(1), 14)
    2.71828182845905
    """
    doublings = round(value / _LOG_2)
    rest, series = value - doublings * _LOG_2, 1.0
    for order in range(16, 0, -1):
        series = 1 + series * rest / order
    return math.ldexp(series, doublings)


def log_determinant(matrix: Floats) -> float:
    """Of a symmetric positive definite matrix."""
    total = 0.0
    while len(matrix):
        total += log(matrix[0, 0])
        matrix = matrix[1:, 1:] - matrix[1:, :1] * matrix[0, 1:] / matrix[0, 0]
    return total


def log_odds(events: float, total: float) -> float:
    return log(events / (total - events))
