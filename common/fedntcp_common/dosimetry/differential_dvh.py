"""Differential DVHs, and the gEUD that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fedntcp_common.statistics.arrays import Bools, Floats, Ints

_MERGED_STEP = 0.005
"""As a share of the dose. It moves a gEUD with an exponent of 100 by 0.01%."""
_NEAR_ZERO = 1e-7


class WholeDvh(NamedTuple):
    """Asks for a structure's DVH itself, and not for one of its metrics."""

    structure: str
    dose: Literal["eqd2", "physical"]


@dataclass(frozen=True)
class DifferentialDvh:
    """Shape (steps,) for one patient, or (patients, steps) for several."""

    dose_gy: Floats
    """Ascending, and perhaps from 0."""
    shares: Floats
    """Of the volume, at each dose. They add up to 1. One is negative where a tabulated DVH rises a little."""

    @classmethod
    def stacked(cls, patients: Sequence["DifferentialDvh"]) -> "DifferentialDvh":
        """A shorter DVH repeats its highest dose, with shares of 0."""
        dose_gy, shares = np.zeros((2, len(patients), max((len(own.shares) for own in patients), default=1)))
        for row, own in enumerate(patients):
            dose_gy[row] = own.dose_gy[-1]
            dose_gy[row, : len(own.shares)], shares[row, : len(own.shares)] = own.dose_gy, own.shares
        return cls(dose_gy, shares)

    def __getitem__(self, rows: int | Ints | Bools) -> "DifferentialDvh":
        return DifferentialDvh(self.dose_gy[rows], self.shares[rows])

    def merged(self) -> "DifferentialDvh":
        """One patient's, in fewer steps and with the same mean."""
        _, step = np.unique(np.log(np.maximum(self.dose_gy, 1e-30)) // _MERGED_STEP, return_inverse=True)
        shares = np.asarray(np.bincount(step, self.shares), float)
        return DifferentialDvh(np.bincount(step, self.shares * self.dose_gy) / shares, shares)

    def geud_gy(self, exponent: float) -> Floats:
        """(sum of share x dose^a)^(1/a), and for a = 0 its limit, the geometric mean. LKB's n is 1/a."""
        # Relative to the dose that weighs most, no power can overflow.
        ruling_gy = self.dose_gy[..., -1] if exponent > -_NEAR_ZERO else self.dose_gy[..., 0]
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log(self.dose_gy / ruling_gy[..., None])
            if abs(exponent) < _NEAR_ZERO:
                log_ratio = (self.shares * logs).sum(axis=-1)
            else:
                log_ratio = np.log((self.shares * np.exp(exponent * logs)).sum(axis=-1)) / exponent
            return np.where(ruling_gy > 0, ruling_gy * np.exp(log_ratio), 0.0)
