"""Each organ across the site: the ROI names chosen, the usual values, and the patients who stand out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedntcp_client.pages.check_page.inspection import Inspection, OrganView

_FEWEST_FOR_OUTLIERS = 10
_ROBUST_DEVIATIONS = 4


@dataclass(frozen=True)
class OrganSummary:
    structure: str
    rois: list[tuple[str, int]]
    volumes_cc: list[float]
    """Least, median and most; likewise the mean doses, which are empty where no patient has one."""
    means_gy: list[float]


def summarise_organs(inspections: Sequence[Inspection]) -> list[OrganSummary]:
    """Also flags the outliers in their inspections."""
    by_structure: dict[str, list[tuple[Inspection, OrganView]]] = defaultdict(list)
    peaks = [(seen, seen.peak_gy) for seen in inspections if seen.peak_gy]
    _flag_outliers(peaks, "Its highest dose", "Gy", as_ratio=True)
    for seen in inspections:
        for view in seen.organs:
            by_structure[view.structure].append((seen, view))
    summaries = []
    for structure, views in by_structure.items():
        volumes = [(seen, view.volume_cc) for seen, view in views]
        means = [(seen, view.mean_gy) for seen, view in views if view.mean_gy is not None]
        _flag_outliers(volumes, f"{structure}: its volume", "cc", as_ratio=True)
        _flag_outliers(means, f"{structure}: its mean dose", "Gy", as_ratio=False)
        rois = Counter(view.roi for _, view in views).most_common()
        summaries.append(OrganSummary(structure, rois, _spread(volumes), _spread(means)))
    return summaries


def _spread(values: list[tuple[Inspection, float]]) -> list[float]:
    return np.percentile([value for _, value in values], [0, 50, 100]).tolist() if values else []


def _flag_outliers(values: list[tuple[Inspection, float]], subject: str, unit: str, *, as_ratio: bool) -> None:
    if len(values) < _FEWEST_FOR_OUTLIERS:
        return
    raw = np.array([value for _, value in values])
    scaled = np.log(raw) if as_ratio else raw
    distance = np.abs(scaled - np.median(scaled))
    least_spread = 0.1 if as_ratio else 2.0  # so that a uniform cohort flags no trifles
    limit = _ROBUST_DEVIATIONS * max(1.4826 * float(np.median(distance)), least_spread)
    for index in np.flatnonzero(distance > limit):
        seen, value = values[index]
        seen.flags.append(
            f"{subject} of {value:.1f} {unit} is far from the site's median of {np.median(raw):.1f} {unit}."
        )
