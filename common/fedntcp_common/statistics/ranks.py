"""Exact rank statistics at one site, and the fixed grid on which pooled ranks are counted."""

import numpy as np

from fedntcp_common.arrays import Bools, Floats, Ints

HISTOGRAM_BINS = 2048
MAX_ZOOMS = 3
"""How often a histogram may be asked for again, on a finer grid."""
_REACH = 40
HISTOGRAM_EDGES = np.sinh(np.linspace(-1, 1, HISTOGRAM_BINS - 1) * np.arcsinh(_REACH))
"""In standard deviations from the mean. Finest near it, where most patients are."""
HISTOGRAM_CENTRES = np.concatenate([[-_REACH], (HISTOGRAM_EDGES[1:] + HISTOGRAM_EDGES[:-1]) / 2, [_REACH]])


def bin_of(values: Floats, edges: Floats) -> Ints:
    """A value equal to an edge belongs to the bin above."""
    return np.searchsorted(edges, values, side="right")


def share_below(values: Floats, others: Floats) -> Floats:
    """For each value, the share of `others` below it, with ties as halves."""
    others, order = np.sort(others), np.argsort(values)  # a search is several times faster for rising values
    below = np.empty(len(values))
    below[order] = np.searchsorted(others, values[order], "left") + np.searchsorted(others, values[order], "right")
    return below / (2 * len(others))


def placements(scores: Floats, outcome: Bools) -> tuple[Floats, Floats]:
    """DeLong's placement values of the non-events and of the events. The mean of either is the AUC."""
    return 1 - share_below(scores[~outcome], scores[outcome]), share_below(scores[outcome], scores[~outcome])


def delong_variance(counts: Floats, sums: Floats, squares: Floats) -> float:
    """From the count, sum and sum of squares of placement values (or of their differences), by outcome."""
    return float(np.sum(np.maximum(squares - sums**2 / counts, 0) / (counts - 1) / counts))


def placement_sums(by_outcome: tuple[Floats, Floats]) -> tuple[Floats, Floats, Floats]:
    """The arguments of `delong_variance`."""
    counts, sums, squares = np.array([[len(values), values.sum(), values @ values] for values in by_outcome]).T
    return counts, sums, squares
