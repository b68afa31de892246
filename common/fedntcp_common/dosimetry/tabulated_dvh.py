"""DVHs that come as a list of points, from a table or from a planning system's export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh
from fedntcp_common.dosimetry.dose import eqd2_gy
from fedntcp_common.dosimetry.dvh import Dvh
from fedntcp_common.dosimetry.features import Metric
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Floats

WIDEST_STEP_GY = 10
_ROUNDING = 0.005
"""Of the volume, or of the mean dose."""
_FINE_STEP_GY = 1
_NO_VOLUME = "its DVH is in percent, and its volume is not given. Add the volume in cc, or export absolute volumes"


@dataclass(frozen=True)
class DvhPoints:
    """A cumulative DVH from 100% at 0 Gy to 0%. Each step's volume lies at the middle of its interval."""

    dose_gy: Floats
    shares: Floats
    volume_cc: float | None
    known_to_gy: float = np.inf
    """Where the given points end, if they leave part of the volume."""

    @classmethod
    def of(cls, dose_gy: Floats, shares: Floats, volume_cc: float | None) -> "DvhPoints":
        """`shares` of the volume get each dose or more. What is left at the last point ends one step later."""
        if len(dose_gy) < 2 or dose_gy[0] < 0 or (np.diff(dose_gy) < 0).any():
            raise NotComputable("its DVH needs two or more doses, in rising order. Export it again")
        if shares.min() < -1e-9 or shares.max() > 1 + _ROUNDING or (dose_gy[0] == 0 and shares[0] < 1 - _ROUNDING):
            raise NotComputable(
                f"its DVH starts at {shares[0]:.1%} and runs from {shares.max():.1%} to {shares.min():.1%} of the "
                "volume. A cumulative DVH falls from 100% to 0%. Check its unit, and that the dose grid covers it"
            )
        if dose_gy[0] == 0:
            shares = shares / shares[0]
        step_gy, left = dose_gy[-1] - dose_gy[-2], shares[-1]
        ends = left <= _ROUNDING or (step_gy <= _FINE_STEP_GY and left <= shares[-2] - left)
        points = cls(
            np.concatenate([[0], dose_gy, [dose_gy[-1] + step_gy]]),
            np.concatenate([[1], shares.clip(0, 1), [0]]),
            volume_cc,
            np.inf if ends else float(dose_gy[-1]),
        )
        points._check_shape()
        return points

    def _check_shape(self) -> None:
        falling = np.minimum.accumulate(self.shares)
        excess_gy, mean_gy = np.trapezoid([self.shares - falling, falling], self.dose_gy)
        if excess_gy > _ROUNDING * mean_gy:
            raise NotComputable(f"its DVH rises at {self.rises_at_gy:g} Gy, which a cumulative DVH cannot. Correct it")
        wide = (np.diff(self.dose_gy) > WIDEST_STEP_GY + 1e-9) & (np.diff(falling) < -_ROUNDING)
        for at in np.flatnonzero(wide[:-1]):
            raise NotComputable(
                f"its DVH has no point between {self.dose_gy[at]:g} and {self.dose_gy[at + 1]:g} Gy. "
                f"Give it in steps of at most {WIDEST_STEP_GY} Gy, and better of 1 Gy"
            )

    @property
    def rises_at_gy(self) -> float | None:
        rises = np.diff(self.shares)
        return float(self.dose_gy[rises.argmax() + 1]) if rises.max() > 1e-6 else None

    @classmethod
    def joined(cls, parts: Sequence["DvhPoints"]) -> "DvhPoints":
        """Of organs that do not overlap, such as both parotids."""
        if len(parts) == 1:
            return parts[0]
        volumes_cc = [part.whole_cc() for part in parts]
        dose_gy = np.unique(np.concatenate([part.dose_gy for part in parts]))
        shares = np.average([np.interp(dose_gy, own.dose_gy, own.shares) for own in parts], 0, volumes_cc)
        known_to_gy = min(part.known_to_gy for part in parts)
        return cls(np.append(0, dose_gy), np.append(1, shares), sum(volumes_cc), known_to_gy)

    def whole_cc(self) -> float:
        if not self.volume_cc:
            raise NotComputable(_NO_VOLUME)
        return self.volume_cc

    def scaled(self, factor: float) -> "DvhPoints":
        return replace(self, dose_gy=self.dose_gy * factor, known_to_gy=self.known_to_gy * factor)

    def dvh(self, fractions: int | None = None, alpha_beta_gy: float | None = None) -> "TabulatedDvh":
        """In physical dose where `alpha_beta_gy` is None, and otherwise as EQD2."""

        def converted(dose_gy: Floats) -> Floats:
            if alpha_beta_gy is None:
                return dose_gy
            if fractions is None:
                raise NotComputable("EQD2 needs the number of fractions")
            return eqd2_gy(dose_gy, fractions, alpha_beta_gy)

        shares = -np.diff(self.shares)
        middles_gy = (self.dose_gy[:-1] + self.dose_gy[1:]) / 2
        steps = DifferentialDvh(converted(middles_gy[shares != 0]), shares[shares != 0])
        falling = np.minimum.accumulate(self.shares)
        span = slice(np.flatnonzero(falling == 1)[-1], np.flatnonzero(falling == 0)[0] + 1)
        return TabulatedDvh(
            converted(self.dose_gy[span]),
            falling[span] * (self.volume_cc or 1),
            float(steps.dose_gy @ steps.shares),
            steps=steps,
            points=self,
            known_to_gy=float(converted(np.array(self.known_to_gy))),
        )


@dataclass(frozen=True, kw_only=True)
class TabulatedDvh(Dvh):
    """Straight between its points. If the organ's volume is not known, `volume_cc` runs from 1."""

    steps: DifferentialDvh
    points: DvhPoints
    known_to_gy: float

    def value(self, metric: Metric) -> float:
        if metric.kind in ("volume", "dose_at_cc", "cc_at_dose"):
            self.points.whole_cc()
        value = super().value(metric)
        highest_gy = {"volume": 0, "percent_at_dose": metric.level, "cc_at_dose": metric.level, "mean": np.inf}
        self._require_up_to(highest_gy.get(metric.kind, value))
        return value

    @cached_property
    def differential(self) -> DifferentialDvh:
        self._require_up_to(np.inf)
        return self.steps

    def dose_at_cc(self, volume_cc: float) -> float:
        return super().dose_at_cc(volume_cc * (1 - 1e-14))  # on a flat stretch, the dose at its end

    def percent_at_dose(self, dose_gy: float) -> float:
        if dose_gy <= self.dose_gy[0]:
            return 100.0
        return float(100 * np.interp(dose_gy, self.dose_gy, self.volume_cc) / self.volume_cc[0])

    def _require_up_to(self, dose_gy: float) -> None:
        if dose_gy > self.known_to_gy:
            last_gy = self.points.known_to_gy
            left = np.interp(last_gy, self.points.dose_gy, self.points.shares)
            raise NotComputable(f"its DVH stops at {last_gy:g} Gy, with {left:.1%} of the volume left. Add the rest")
