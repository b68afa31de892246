"""Quartiles that are no patient's value."""

import numpy as np

from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.rounding import decimals_for, rounded

Quartiles = tuple[float, float, float]
"""The lower quartile, the median and the upper quartile."""

_SHARES = np.array([0.25, 0.5, 0.75])


def smoothed_quartiles(rising: Floats, counts: Floats, min_count: int) -> Quartiles | None:
    """Each is the rounded mean of the `min_count` values around it. None unless as many again lie beyond those.

    >>> smoothed_quartiles(np.arange(1.0, 101), np.ones(100), 5)
    (26.0, 50.0, 76.0)
    """
    patients = counts.sum()
    if patients < 6 * min_count:
        return None
    ends, places = np.cumsum(counts), _SHARES * patients
    reach = np.maximum(np.sqrt(places * (1 - _SHARES)), min_count / 2)
    low, high = rising[np.searchsorted(ends, [places - reach, places + reach])]
    inside = np.diff(np.r_[0, ends].clip(places[:, None] - min_count / 2, places[:, None] + min_count / 2))
    errors = (high - low) / 2
    means = np.where(errors > 0, rounded(inside @ rising / min_count, errors), low)
    shown = (round(mean, decimals_for(error)) + 0.0 for mean, error in zip(means.tolist(), errors, strict=True))
    lower, median, upper = sorted(shown)
    return lower, median, upper
