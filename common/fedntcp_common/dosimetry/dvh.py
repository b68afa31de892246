"""Cumulative dose-volume histograms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh
from fedntcp_common.dosimetry.features import Metric
from fedntcp_common.dosimetry.geometry import Voxels
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Floats

_BIN_GY = 0.005
_MAX_BINS = 100_000
ROUNDING_GY = 5e-5
"""A plateau at exactly 20 Gy stays at 20 Gy, whichever way single precision rounds it."""


@dataclass(frozen=True)
class Dvh:
    dose_gy: Floats
    """Ascending, from the organ's lowest dose to its highest."""
    volume_cc: Floats
    """The volume that gets each dose or more."""
    mean_gy: float
    unirradiated_cc: float = 0.0
    """The volume at exactly 0 Gy, which a gEUD with a small or negative exponent tells from the lowest bin."""

    @classmethod
    def of(cls, parts: Sequence[tuple[Occupancy, Voxels]]) -> "Dvh":
        """From each part of an organ, with the dose on that part's grid.

        A cell's volume is spread over the doses that its gradient spans, so that the tails of the histogram are
        finer than the cells.
        """
        volumes = np.concatenate([occupancy.cell_volumes_cc for occupancy, _ in parts])
        centre, low, high = np.concatenate([_dose_spans(*part) for part in parts], axis=1)
        lowest, highest = float(low.min()), float(high.max())
        bin_gy = _BIN_GY * max(1, int(np.ceil(highest / _BIN_GY / _MAX_BINS)))
        first, last = (((dose + ROUNDING_GY) / bin_gy).astype(np.int64) for dose in (low, high))
        size = int(last.max()) + 2
        density = volumes / (last - first + 1)
        in_bin = (np.bincount(first, density, size) - np.bincount(last + 1, density, size)).cumsum()
        start = int(first.min())
        at_least = np.append(np.maximum(in_bin[start:-1], 0)[::-1].cumsum()[::-1], 0)
        dose_gy = np.clip(np.arange(start, size) * bin_gy, lowest, highest)
        dose_gy[0] = lowest
        return cls(dose_gy, at_least, float((centre * volumes).sum() / volumes.sum()), float(volumes[high == 0].sum()))

    def value(self, metric: Metric) -> float:
        match metric.kind:
            case "volume":
                return float(self.volume_cc[0])
            case "mean":
                return self.mean_gy
            case "min":
                return float(self.dose_gy[0])
            case "max":
                return float(self.dose_gy[-1])
            case "dose_at_percent":
                return self.dose_at_percent(metric.level)
            case "dose_at_cc":
                return self.dose_at_cc(metric.level)
            case "percent_at_dose":
                return self.percent_at_dose(metric.level)
            case "cc_at_dose":
                return self.percent_at_dose(metric.level) / 100 * float(self.volume_cc[0])
            case "geud":
                return float(self.differential.geud_gy(metric.level))
            case "cluster":
                raise NotComputable("clusters need the dose grid, which a DVH lacks. Supply DICOM, NIfTI or NRRD")

    @cached_property
    def differential(self) -> DifferentialDvh:
        dose_gy = np.append(0, (self.dose_gy[:-1] + self.dose_gy[1:]) / 2)
        volumes_cc = np.append(self.unirradiated_cc, -np.diff(self.volume_cc))
        volumes_cc[1] -= self.unirradiated_cc
        filled = volumes_cc > 1e-12 * self.volume_cc[0]
        return DifferentialDvh(dose_gy[filled], volumes_cc[filled] / volumes_cc[filled].sum()).merged()

    def dose_at_percent(self, percent: float) -> float:
        """The lowest dose in the hottest `percent` of the organ."""
        return self.dose_at_cc(self.volume_cc[0] * (percent / 100))

    def dose_at_cc(self, volume_cc: float) -> float:
        if volume_cc > self.volume_cc[0]:
            raise NotComputable(f"its volume of {self.volume_cc[0]:.2f} cc is less than {volume_cc:g} cc")
        return float(np.interp(volume_cc, *self._by_rising_volume))

    @cached_property
    def _by_rising_volume(self) -> tuple[Floats, Floats]:
        """Interpolation would copy a reversed view for each metric."""
        return self.volume_cc[::-1].copy(), self.dose_gy[::-1].copy()

    def percent_at_dose(self, dose_gy: float) -> float:
        """The share of the organ that gets this dose or more."""
        reached = int(np.searchsorted(self.dose_gy, dose_gy - ROUNDING_GY))
        return float(100 * self.volume_cc[min(reached, len(self.dose_gy) - 1)] / self.volume_cc[0])


def _dose_spans(occupancy: Occupancy, dose_gy: Voxels) -> Voxels:
    """(3, cells): the dose at each cell's centre, and the least and the most within it."""
    cells, flat = occupancy.cells, dose_gy.ravel()
    centre = flat.take(cells)
    thickness, distance = np.diff(occupancy.edges_mm[0]), np.diff(occupancy.grid.positions_mm[0])
    below, above = (
        occupancy.by_cell(thickness / distances).astype(np.float32)
        for distances in (np.append(1, distance), np.append(distance, 1))
    )
    span_squared = np.zeros_like(centre)
    for stride in (dose_gy[0].size, dose_gy.shape[2], 1):
        rise_to, rise_from = centre - flat.take(cells - stride), flat.take(cells + stride) - centre
        if stride == dose_gy[0].size:
            rise_to *= below
            rise_from *= above
        # The gentler side's slope, and none at a peak or on a plateau, so that no span overshoots the real dose.
        span_squared += np.maximum(np.minimum(rise_to * rise_from, np.minimum(rise_to**2, rise_from**2)), 0)
    half = np.sqrt(span_squared) / 2
    return np.array([centre, np.maximum(centre - half, 0), centre + half])
