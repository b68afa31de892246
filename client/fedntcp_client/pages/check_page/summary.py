"""Each value across the site, and each organ's ROI names, with the patients who stand out."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from fedntcp_client.pages.check_page.comparison import FAR, FEWEST_TO_COMPARE, robust_scores
from fedntcp_client.pages.check_page.patients import Patient
from fedntcp_client.pages.check_page.quantities import Quantity

BINS = 40


@dataclass(frozen=True)
class Distribution:
    """Patients are given by their place in the page's list."""

    quantity: Quantity
    count: int
    median: str
    lowest: int
    highest: int
    bars: list[float]
    """From 0 to 1, from the lowest value to the highest."""
    outliers: list[tuple[int, float]]
    """Each with its position along the bars, from 0 to 1. The furthest come first."""
    levels: list[tuple[str, int]]
    """In place of all the above, for a variable with levels, one of 0 and 1, or one that does not vary."""


def distribution(quantity: Quantity, patients: list[Patient]) -> Distribution:
    rows = np.flatnonzero(np.isfinite(quantity.values))
    values = quantity.values[rows]
    distinct, counts = np.unique(values, return_counts=True)
    levels: Counter[str] = Counter()
    if quantity.levels or quantity.text(distinct[0]) == quantity.text(distinct[-1]) or set(distinct) == {0, 1}:
        for value, count in zip(distinct, counts.tolist(), strict=True):
            levels[quantity.text(value)] += count
    along = (values - distinct[0]) / np.ptp(values) if len(distinct) > 1 else np.full(len(values), 0.5)
    bars = np.histogram(along, BINS, (0, 1))[0]
    far = np.zeros(len(rows), bool)
    if quantity.flagged_as:
        far[:] = [any((own.kind, own.structure) == quantity.flagged_as for own in patients[row].flags) for row in rows]
    elif len(distinct) >= 2 * FEWEST_TO_COMPARE:
        far = np.abs(robust_scores(along, 0.01)) > FAR
    order = np.argsort(-np.abs(values - np.median(values)), kind="stable")
    return Distribution(
        quantity,
        len(rows),
        quantity.text(np.quantile(values, 0.5, method="nearest" if len(distinct) < 10 else "linear")),
        int(rows[values.argmin()]),
        int(rows[values.argmax()]),
        (bars / bars.max()).tolist(),
        [(int(rows[at]), float(along[at])) for at in order[far[order]]],
        list(levels.items()),
    )


def roi_names(patients: list[Patient]) -> dict[str, list[tuple[str, int]]]:
    """For each organ, the ROI names that were taken for it, and in how many patients."""
    names: dict[str, Counter[str]] = defaultdict(Counter)
    for patient in patients:
        for view in patient.seen.organs if patient.seen else ():
            names[view.structure][view.roi] += 1
    return {structure: counts.most_common() for structure, counts in sorted(names.items())}
