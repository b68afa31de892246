"""Restricted cubic splines, as in Harrell's Regression Modeling Strategies, and knots that are no patient's value."""

import math

import numpy as np

from fedntcp_common.statistics import exact
from fedntcp_common.statistics.arrays import Floats

QUANTILES = {
    count: np.linspace(outer, 1 - outer, count)
    for count, outer in {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05, 7: 0.025}.items()
}
"""Where so many knots usually lie."""


def spline_column(values: Floats, knots: tuple[float, ...], column: int) -> Floats:
    """A non-linear term, counted from 1. It is zero up to its own knot, and straight beyond the last."""
    own, before, last = knots[column - 1], knots[-2], knots[-1]
    cubes = [np.maximum(values - knot, 0) ** 3 for knot in (own, before, last)]
    tail = (cubes[2] * (before - own) - cubes[1] * (last - own)) / (last - before)
    return np.asarray((cubes[0] + tail) / (last - knots[0]) ** 2)


def knot_decimals(sd: float) -> int:
    """The last digit of a knot is between a fortieth and a quarter of the standard deviation."""
    return -math.floor(exact.log(sd / 4) / exact.log(10))


def knots_at_quantiles(rising: Floats, counts: Floats, count: int, sd: float, min_count: int) -> tuple[float, ...]:
    """Each is the rounded mean of the `min_count` values around it. Empty if they do not all differ.

    >>> knots_at_quantiles(np.arange(1.0, 200), np.ones(199), 3, 57.0, 5)
    (20.0, 100.0, 180.0)
    """
    if (patients := counts.sum()) < (count + 2) * min_count or np.count_nonzero(counts) < count:
        return ()
    # A value that many patients share, such as a V70 of zero, would take several knots. It then counts for less.
    for weights in (counts, np.minimum(counts, max((patients - counts.max()) / count, min_count))):
        ends = np.r_[0, np.cumsum(weights)]
        places = (QUANTILES[count] * ends[-1]).clip(1.5 * min_count, ends[-1] - 1.5 * min_count)[:, None]
        means = np.diff(ends.clip(places - min_count / 2, places + min_count / 2)) @ rising / min_count
        knots = tuple(round(mean, knot_decimals(sd)) + 0.0 for mean in means.tolist())
        if (np.diff(knots) > 0).all():
            return knots
    return ()
