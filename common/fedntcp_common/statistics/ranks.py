"""Exact rank statistics at one site, and the fixed grid on which pooled ranks are counted."""

import numpy as np

from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.statistics.rounding import rounded

HISTOGRAM_BINS = 2048
MAX_ZOOMS = 3
"""How often a histogram may be asked for again, on a finer grid."""
_MOST_GROUPS = 50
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
    return below / (2 * max(len(others), 1))


def placements(scores: Floats, outcome: Bools, weights: Floats) -> Floats:
    """Each patient's DeLong placement value. The mean over the events is the AUC, as is that over the non-events."""
    level = np.unique(scores, return_inverse=True)[1]
    non_events, events = (np.bincount(level, weights * side) for side in (~outcome, outcome))
    below = [(np.cumsum(own) - own / 2)[level] / own.sum() for own in (non_events, events)]
    return np.asarray(np.where(outcome, below[0], 1 - below[1]))


def percentiles(rows: Floats, edges: Floats, totals: Floats) -> Floats:
    """Each value's mid-rank among all sites' values, from 0 to 1.

    `totals` has, for each row, all sites' patients in each bin. Inside a bin, the site's own order decides.
    """
    ranks, below = np.zeros(rows.shape), np.pad(np.cumsum(totals, axis=1), ((0, 0), (1, 0)))
    shares = below / np.maximum(below[:, -1:], 1)
    for row, bins, limits, own in zip(rows, bin_of(rows, edges), shares, ranks, strict=True):
        counts = np.bincount(bins, minlength=len(edges) + 1)
        inside = (share_below(row, row) * len(row) - (np.cumsum(counts) - counts)[bins]) / counts[bins]
        own[:] = limits[bins] + inside * np.diff(limits)[bins]
    return ranks


def group_means(rising: Floats, counts: Floats, min_count: int) -> Floats:
    """The rounded means of equal groups of patients, each of at least `min_count`. They sketch a distribution."""
    patients = counts.sum()
    groups = int(max(1, min(patients**0.5, patients // min_count, _MOST_GROUPS)))
    ends = np.linspace(0, patients, groups + 1)
    means = np.diff(np.interp(ends, np.r_[0, np.cumsum(counts)], np.r_[0, np.cumsum(rising * counts)])) / ends[1]
    if groups == 1:
        return np.asarray(means)
    middles = (np.arange(groups) + 0.5) / groups
    errors = np.gradient(means, middles) * np.sqrt(middles * (1 - middles) / patients)
    return np.sort(rounded(means, 4 * errors))  # coarser than other sums, or they would count the patients of each risk
