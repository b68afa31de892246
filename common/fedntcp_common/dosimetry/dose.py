"""A treatment's dose, physical or as EQD2, on any grid."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fedntcp_common.dosimetry.geometry import Grid, Image, Voxels
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Bools

DOSE_MAP_SCALE_GY = 80.0

Precision = TypeVar("Precision", np.float32, np.float64)


def eqd2_gy(dose_gy: NDArray[Precision], fractions: int, alpha_beta_gy: float) -> NDArray[Precision]:
    """The dose in 2 Gy fractions that has the same effect, by the linear-quadratic model."""
    return np.asarray(dose_gy * (dose_gy / fractions + alpha_beta_gy) / (2 + alpha_beta_gy), dose_gy.dtype)


@dataclass(frozen=True)
class Phase:
    """Doses that were given together in every fraction, such as a plan's beams. Each is a total over the phase."""

    doses_gy: tuple[Image, ...]
    fractions: int | None

    @cached_property
    def peak_gy(self) -> float:
        """An upper bound where there are several doses."""
        return float(sum(image.extremes[1] for image in self.doses_gy))


@dataclass(frozen=True)
class Dose:
    phases: tuple[Phase, ...]

    def at(self, grid: Grid, alpha_beta_gy: float | None) -> Voxels:
        """Physical dose where `alpha_beta_gy` is None. Otherwise each phase becomes EQD2 before they are added."""
        total = np.zeros(grid.shape, np.float32)
        for phase in self.phases:
            dose_gy = phase.doses_gy[0].at(grid)
            for image in phase.doses_gy[1:]:
                dose_gy += image.at(grid)
            if alpha_beta_gy is not None:
                if phase.fractions is None:
                    raise NotComputable("EQD2 needs the number of fractions")
                dose_gy = eqd2_gy(dose_gy, phase.fractions, alpha_beta_gy)
            total += dose_gy
        return total

    def covers(self, grid: Grid) -> Bools:
        """Where every one of the doses was calculated."""
        return reduce(np.logical_and, (image.grid.covers(grid) for phase in self.phases for image in phase.doses_gy))

    def normalised_map(self, grid: Grid, alpha_beta_gy: float | None, scale_gy: float = DOSE_MAP_SCALE_GY) -> Voxels:
        """From 0 to 1 on a fixed scale, so that no patient's map depends on another's. 0 beyond the dose grid."""
        return np.asarray(np.clip(self.at(grid, alpha_beta_gy) / scale_gy, 0, 1) * self.covers(grid), np.float32)
