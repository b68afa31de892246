"""The names of dose features, and the settings that fix their meaning."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field

from fedntcp_common.dosimetry.organs import OF_A_PAIR, ORGANS
from fedntcp_common.io.settings import AnyCase, Settings

CONNECTIVITIES = (1, 2, 3)
CLUSTER_THRESHOLDS_GY = range(1, 61)

ProtonDose = Literal["rbe", "physical"]
MetricKind = Literal[
    "volume", "mean", "min", "max", "dose_at_percent", "dose_at_cc", "percent_at_dose", "cc_at_dose", "geud", "cluster"
]

_DOT = re.compile(r"\.")
_NUMBER = r"(\d{1,5}(?:\.\d{1,4})?)"
_PATTERNS: dict[MetricKind, re.Pattern[str]] = {
    "volume": re.compile("volume_cc"),
    "mean": re.compile("Dmean"),
    "min": re.compile("Dmin"),
    "max": re.compile("Dmax"),
    "dose_at_percent": re.compile(rf"D{_NUMBER}%?"),
    "dose_at_cc": re.compile(rf"D{_NUMBER}cc"),
    "percent_at_dose": re.compile(rf"V{_NUMBER}(?:Gy)?"),
    "cc_at_dose": re.compile(rf"V{_NUMBER}(?:Gy)?cc"),
    "geud": re.compile(r"gEUD(-?\d{1,5}(?:\.\d{1,20})?)"),
    "cluster": re.compile(r"cluster(?P<connectivity>\d)_(\d{1,3})"),
}
_UNITS: dict[MetricKind, str] = {"volume": "cc", "percent_at_dose": "%", "cc_at_dose": "cc", "cluster": "fraction"}
_EXAMPLES = "Metrics are volume_cc, Dmean, Dmin, Dmax, and the likes of D30, D2cc, V20, V20cc, gEUD8 and cluster1_10."


class FeatureDefinition(Settings):
    """The `[features]` table of a study. A saved model carries the one that it was trained with."""

    alpha_beta_gy: float = Field(default=3.0, gt=0)
    cluster_grid_mm: float = Field(default=2.0, ge=0.5, le=10)
    proton_dose: Annotated[ProtonDose, AnyCase] = Field(default="rbe", exclude_if=lambda choice: choice == "rbe")
    """Whether the dose of protons and ions is in Gy(RBE), as it is prescribed, or physical."""


@dataclass(frozen=True)
class Metric:
    name: str
    kind: MetricKind
    level: float = 0.0
    """The number in the name: a percentage, a volume in cc, a dose in Gy or gEUD's exponent."""
    connectivity: int = 0

    @property
    def unit(self) -> str:
        return _UNITS.get(self.kind, "Gy")

    @property
    def depends_on_dose(self) -> bool:
        return self.kind != "volume"


@dataclass(frozen=True)
class Feature:
    structure: str
    metric: Metric

    @property
    def name(self) -> str:
        return f"{self.structure}.{self.metric.name}"


def parse_metric(name: str) -> Metric:
    """Raises ValueError, with the nearest metric, for a name that is none."""
    metric = _match_metric(name)
    if metric is None:
        nearest = _nearest_metric(name)
        raise ValueError(f"unknown metric '{name}'. " + (f"Did you mean '{nearest}'?" if nearest else _EXAMPLES))
    if metric.kind == "dose_at_percent" and metric.level > 100:
        raise ValueError(f"the metric '{name}' asks for more than 100% of the volume. For cc, write '{name}cc'.")
    if metric.kind in ("percent_at_dose", "cc_at_dose") and metric.level > 300:
        raise ValueError(f"the metric '{name}' asks for more than 300 Gy. Give the dose in Gy, not cGy.")
    if metric.kind == "cluster" and not (
        metric.connectivity in CONNECTIVITIES and metric.level in CLUSTER_THRESHOLDS_GY
    ):
        raise ValueError(f"unknown metric '{name}'. Clusters run from cluster1_1 to cluster3_60.")
    return metric


@lru_cache(maxsize=4096)
def parse_feature(name: str) -> Feature | None:
    """Split `<structure>.<metric>`; both may hold dots. None for a clinical column, such as `age` or `T.stage`."""
    splits = [(name[:at], name[at + 1 :]) for at in (dot.start() for dot in _DOT.finditer(name, 1, 200))]
    for structure, metric in splits:
        if _match_metric(metric):
            return Feature(structure, parse_metric(metric))
    for structure, metric in splits:
        if structure in ORGANS or structure in OF_A_PAIR or _nearest_metric(metric):
            parse_metric(metric)
    return None


def cluster_metrics(connectivity: int) -> list[str]:
    """The names of one connectivity's 60 cluster sizes."""
    return [f"cluster{connectivity}_{threshold}" for threshold in CLUSTER_THRESHOLDS_GY]


@lru_cache(maxsize=4096)
def _match_metric(name: str) -> Metric | None:
    for kind, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(name):
            level = float(match.groups()[-1]) if match.groups() else 0.0
            return Metric(name, kind, level, int(match.groupdict().get("connectivity", 0)))
    return None


def _nearest_metric(name: str) -> str | None:
    options = ["volume_cc", "Dmean", "Dmin", "Dmax"]
    if numbers := re.findall(_NUMBER, name):
        options += [f"D{numbers[0]}", f"D{numbers[0]}cc", f"V{numbers[0]}", f"V{numbers[0]}cc"]
        options += [f"gEUD{'-' if '-' in name else ''}{numbers[0]}"]
        options += [f"cluster{numbers[0] if len(numbers) > 1 else 1}_{numbers[-1]}"]
    by_folded = {option.casefold(): option for option in options}
    nearest = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.7)
    return by_folded[nearest[0]] if nearest else None
