"""Pooled, outcome-free histograms, and the mid-ranks that follow from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.ranks import Column, Histogram
from fedntcp_common.protocol.requests.scoring import Scores
from fedntcp_common.statistics.arrays import Floats, Ints
from fedntcp_common.statistics.quartiles import Quartiles, smoothed_quartiles
from fedntcp_common.statistics.ranks import HISTOGRAM_CENTRES, MAX_ZOOMS
from fedntcp_server.federation.federation import Federation

_ENOUGH_BINS = 64
"""For the middle four fifths of the patients. A normal distribution gets about 500."""


@dataclass(frozen=True)
class Distribution:
    request: Histogram
    counts: Floats
    min_count: int

    @property
    def centres(self) -> Floats:
        return np.asarray(self.request.centre + self.request.scale * HISTOGRAM_CENTRES)

    @cached_property
    def starts(self) -> Ints:
        """The first fine bin of each merged one. With `min_count` patients each, ranks tell no site of one patient."""
        starts, held, left = [0], 0.0, self.counts.sum()
        for index in np.flatnonzero(self.counts).tolist():
            if min(held, left) >= self.min_count:
                starts.append(index)
                held = 0
            held += self.counts[index]
            left -= self.counts[index]
        return np.array(starts)

    @property
    def lost_order(self) -> float:
        """The share of all pairs of patients that only the merging ties."""
        merged = np.add.reduceat(self.counts, self.starts)
        return float((merged @ merged - self.counts @ self.counts) / self.counts.sum() ** 2)

    @property
    def edges(self) -> Floats:
        """Between the merged bins."""
        return np.asarray(self.request.edges()[self.starts[1:] - 1])

    @property
    def quartiles(self) -> Quartiles | None:
        """A bin stands for the number with the fewest digits in it, so that tied whole numbers stay whole."""
        bins = np.flatnonzero(self.counts)
        edges, values = np.r_[-np.inf, self.request.edges(), np.inf], self.centres[bins]
        if max(self.counts[[0, -1]]) > self.counts.sum() / 8:  # off the grid
            return None
        finest = 5 - int(np.floor(np.log10(self.request.scale)))
        for decimals in range(finest, finest - 7, -1):
            shorter = self.centres[bins].round(decimals)
            values = np.where((edges[bins] <= shorter) & (shorter < edges[bins + 1]), shorter, values)
        return smoothed_quartiles(values, self.counts[bins], self.min_count)


async def distribution(
    federation: Federation, part: Part, of: Scores | Column, mean: float, sd: float, min_count: int
) -> Distribution:
    """An outlier inflates the deviation and crowds the rest into a few bins. The grid then closes in on them."""

    async def on_grid(centre: float, scale: float) -> Distribution:
        request = Histogram(part=part, of=of, centre=centre, scale=scale)
        return Distribution(request, (await federation.total(request)).counts, min_count)

    best = await on_grid(mean, sd)
    for _ in range(MAX_ZOOMS):
        low, high = np.searchsorted(np.cumsum(best.counts), np.array([0.1, 0.9]) * best.counts.sum())
        if high - low >= _ENOUGH_BINS:
            break
        start, end = best.centres[[max(low - 1, 0), min(high + 1, len(best.counts) - 1)]]
        closer = await on_grid((start + end) / 2, max((end - start) / 2, 1e-12 * abs(start)))
        # Where patients are truly tied, closing in parts none of them, and pushes the others off the grid.
        if closer.counts @ closer.counts > best.counts @ best.counts:
            break
        best = closer
    return best
