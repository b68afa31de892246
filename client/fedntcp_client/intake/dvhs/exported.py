"""What a planning system's text export says of one structure, whatever its layout, and the DVH that follows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fedntcp_client.intake.tables.numbers import AmbiguousNumber, parse_numbers, readings
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.tabulated_dvh import DvhPoints
from fedntcp_common.io.errors import shortened
from fedntcp_common.statistics.arrays import Floats

CUT_SHORT = "the file seems to be cut short within its DVH. Export it again"
_HIGHEST_GY = 300
_MOST_OUTSIDE_PERCENT = 0.1
_MEAN_TOLERANCE = 0.03
_LARGEST_CC, _LARGEST_NUMBER = 500_000, 1e12


@dataclass(frozen=True)
class Plan:
    name: str = ""
    course: str = ""
    fractions: tuple[int | None, ...] = (None,)
    """One count for each plan or prescription that the dose is the sum of."""


@dataclass
class ExportedDvh:
    """Its numbers stay text until they are needed, so a fault costs only this structure."""

    roi: str
    plan: Plan = field(default_factory=Plan)
    cells: list[tuple[str, str]] = field(default_factory=list)
    """Dose and volume."""
    gy_per_unit: float = 1.0
    in_percent: bool = True
    is_differential: bool = False
    gy_per_density_unit: float | None = None
    """Where a differential volume is given for each unit of dose, and that is not the unit of the doses."""
    volume_cc: float | None = None
    mean_gy: float | None = None
    outside_percent: float = 0.0
    """These three are what the file states beside the DVH."""
    ends_the_file: bool = False
    """Not even a line break follows its last number, which may have lost some digits."""
    problem: str = ""

    @property
    def is_empty(self) -> bool:
        return not self.problem and all(set(volume) <= set("0.,") for _, volume in self.cells)

    def numbers(self) -> Floats:
        """(2, points)."""
        texts = {text for pair in self.cells for text in pair}
        # A thousands mark that is taken for the decimal one puts the doses or the volumes out of order.
        values = parse_numbers(texts, "", None, (), lambda: "." if any("." in text for text in texts) else ",")
        if isinstance(values, AmbiguousNumber):
            raise NotComputable(
                f"'{values.text}' could be {values.smaller:g} or {values.larger:g}. Export it without thousands marks"
            )
        for text in sorted(text for text in texts if abs(values.get(text, np.inf)) > _LARGEST_NUMBER):
            raise NotComputable(f"its DVH holds '{shortened(text, 30)}' in place of a number. Export it again")
        return np.array([(values[dose], values[volume]) for dose, volume in self.cells]).reshape(-1, 2).T

    def points(self) -> DvhPoints:
        if self.problem:
            raise NotComputable(self.problem)
        for name, value, most in (("volume", self.volume_cc, _LARGEST_CC), ("dose unit", self.gy_per_unit, 100)):
            if not 0 <= (value or 0) <= most:
                raise NotComputable(f"the number that it states for its {name} is not possible. Export it again")
        if self.outside_percent > _MOST_OUTSIDE_PERCENT + 1e-9:
            raise NotComputable(
                f"{self.outside_percent:.3g}% of it lies outside the dose grid. Calculate the dose on a larger grid"
            )
        dose_gy, volumes = self.numbers() * [[self.gy_per_unit], [1]]
        if len(dose_gy) < 2 or (np.diff(dose_gy) < 0).any() or volumes.max() <= 0:
            raise NotComputable("its DVH needs two or more doses, in rising order. Export it again")
        if (highest_gy := dose_gy[volumes > 0][-1]) > _HIGHEST_GY:
            raise NotComputable(f"its DVH reaches {highest_gy:.0f} Gy, so its unit is wrong. Export it again")
        points = (self._summed if self.is_differential else self._cumulative)(dose_gy, volumes)
        if (points.volume_cc or 0) > _LARGEST_CC:
            raise NotComputable(f"its DVH adds up to {points.volume_cc:.3g} cc, so its unit is wrong. Export it again")
        dvh = points.dvh()
        leeway_gy = _MEAN_TOLERANCE * dvh.mean_gy + float(np.median(np.diff(dose_gy))) + 0.05
        if self.mean_gy is not None and points.known_to_gy == np.inf and abs(dvh.mean_gy - self.mean_gy) > leeway_gy:
            raise NotComputable(
                f"its DVH has a mean of {dvh.mean_gy:.2f} Gy, but the file states {self.mean_gy:.2f} Gy. "
                "Export it again"
            )
        return points

    def _cumulative(self, dose_gy: Floats, volumes: Floats) -> DvhPoints:
        if self.ends_the_file and 0 < volumes[-1] < volumes[-2] / 5 and volumes[-2] > 0.005 * volumes[0]:
            raise NotComputable(CUT_SHORT)
        if self.in_percent:
            return DvhPoints.of(dose_gy, volumes / 100, self.volume_cc)
        if dose_gy[0] > min(dose_gy[1] - dose_gy[0], 0.1) + 1e-9 or volumes[0] <= 0:
            raise NotComputable("its DVH does not start with the whole volume at 0 Gy. Export it again")
        return DvhPoints.of(dose_gy, volumes / volumes[0], float(volumes[0]))

    def _summed(self, dose_gy: Floats, volumes: Floats) -> DvhPoints:
        """A dose is its bin's lower edge if the first is 0, and otherwise its middle."""
        step_gy = (dose_gy[-1] - dose_gy[0]) / (len(dose_gy) - 1)
        # A volume may be that of its bin, or be given for each unit of dose.
        totals = volumes.sum() * step_gy / np.array([step_gy, 1, self.gy_per_density_unit or self.gy_per_unit])
        whole = 100 if self.in_percent else self.volume_cc
        is_whole = whole is None or np.isclose(totals, whole, rtol=0.03, atol=0.1).any()
        if not (is_whole and volumes.min() >= 0 and np.allclose(np.diff(dose_gy), step_gy, rtol=0.2)):
            raise NotComputable(
                "its DVH is not cumulative, and as a differential one it has uneven bins or does not add up to the "
                "organ's volume. Export a cumulative DVH"
            )
        edges_gy = np.append(dose_gy, dose_gy[-1] + step_gy) - (step_gy / 2 if dose_gy[0] else 0)
        shares = np.append(volumes[::-1].cumsum()[::-1] / volumes.sum(), 0)
        volume_cc = self.volume_cc if self.in_percent or whole else float(totals[0])
        return DvhPoints.of(edges_gy.clip(0), shares, volume_cc)


@dataclass(frozen=True)
class DvhExport:
    patient_id: str
    """Empty where the file has none."""
    dvhs: list[ExportedDvh]


def infer_differential(dvhs: Sequence[ExportedDvh]) -> None:
    """For a file that does not say. A low-dose organ's DVH falls either way, so all its structures are asked."""
    votes = 0
    for dvh in dvhs:
        volumes = [min(found.values()) for _, text in dvh.cells if (found := readings(text))]
        if len(volumes) > 2 and max(volumes) > 0:
            starts_low = volumes[0] < max(volumes) / 2 or (dvh.in_percent and volumes[0] < 90)
            votes += starts_low - (volumes[0] == volumes[1] == max(volumes))
    for dvh in dvhs:
        dvh.is_differential = votes > 0


def gy_per(unit: str) -> float:
    if not (match := re.fullmatch(r"(c?)gy(?:e|\s*\(?rbe\)?)?|cge", unit.strip().casefold())):
        raise NotComputable(f"its dose is in '{shortened(unit, 20)}', and not in Gy or cGy. Export absolute dose")
    return 0.01 if match[1] else 1.0


def is_percent(unit: str) -> bool:
    if "%" not in unit and not re.search(r"cc|cm|ml", unit, re.IGNORECASE):
        raise NotComputable(f"its volume is in '{shortened(unit, 20)}', and not in % or cc. Export it again")
    return "%" in unit


def stated(text: str) -> float | None:
    """A number of a header, which has no thousands marks. None for the likes of N/A."""
    return min(readings(text.strip(' \t%"')).values(), key=abs, default=None)
