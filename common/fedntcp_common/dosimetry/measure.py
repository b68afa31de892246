"""An organ's metrics. Studies, `fedntcp extract` and the conformance phantom all come through here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh
from fedntcp_common.dosimetry.dose import Dose
from fedntcp_common.dosimetry.dvh import Dvh
from fedntcp_common.dosimetry.features import CONNECTIVITIES, Metric
from fedntcp_common.dosimetry.geometry import Grid
from fedntcp_common.dosimetry.occupancy import Occupancy, count_cells
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Floats

_MAX_UNCOVERED_SHARE = 0.001
_MAX_CLUSTER_VOXELS = 50_000_000


@dataclass(frozen=True)
class IrradiatedOrgan:
    """An organ of one or more parts, such as both parotids, which lies wholly in the dose grid."""

    parts: Sequence[Occupancy]
    dose: Dose
    alpha_beta_gy: float | None
    """None for physical dose."""
    cluster_grid_mm: float = 2.0

    def __post_init__(self) -> None:
        covered = [(part, self.dose.covers(part.grid)) for part in self.parts]
        outside_cc = sum(part.cell_volumes_cc[~own.take(part.cells)].sum() for part, own in covered if not own.all())
        if (share := outside_cc / total_volume_cc(self.parts)) > _MAX_UNCOVERED_SHARE:
            raise NotComputable(f"{share:.1%} of it lies outside the dose grid. Export the dose on a larger grid")

    def value(self, metric: Metric) -> float:
        match metric.kind:
            case "volume":
                return total_volume_cc(self.parts)
            case "cluster":
                return float(self.clusters[metric.connectivity - 1, int(metric.level) - 1])
            case _:
                return self.dvh.value(metric)

    @cached_property
    def dvh(self) -> Dvh:
        return Dvh.of([(part, self.dose.at(part.grid, self.alpha_beta_gy)) for part in self.parts])

    @property
    def differential(self) -> DifferentialDvh:
        return self.dvh.differential

    @cached_property
    def clusters(self) -> Floats:
        """(3, 60): the largest cluster's share of the organ, by connectivity and threshold."""
        from fedntcp_common.dosimetry.clusters import dose_levels, largest_clusters  # numba is slow to import

        voxels, sizes = 0, []
        for part in self.parts:
            low, high = part.bounds_mm
            shape = count_cells(high - low, self.cluster_grid_mm)[::-1]
            if shape.prod() > _MAX_CLUSTER_VOXELS:
                raise NotComputable(f"it is too large for clusters on a {self.cluster_grid_mm:g} mm grid")
            grid = Grid.centred((low + high) / 2, shape.tolist(), [self.cluster_grid_mm] * 3)
            inside = part.mask_on(grid)
            voxels += int(inside.sum())
            levels = dose_levels(self.dose.at(grid, self.alpha_beta_gy), inside)
            sizes.append([largest_clusters(levels, connectivity) for connectivity in CONNECTIVITIES])
        if not voxels:
            raise NotComputable(f"it is too small for clusters on a {self.cluster_grid_mm:g} mm grid")
        return np.asarray(np.max(sizes, axis=0) / voxels)


def total_volume_cc(parts: Sequence[Occupancy]) -> float:
    return sum(part.volume_cc for part in parts)
