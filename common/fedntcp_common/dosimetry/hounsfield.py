"""Telling a CT in Hounsfield units from one that has been offset, windowed or normalised."""

import numpy as np

from fedntcp_common.dosimetry.geometry import Voxels
from fedntcp_common.dosimetry.problems import NotComputable

_SAMPLES_ALONG_AN_AXIS = 64


def require_hounsfield_units(ct: Voxels) -> None:
    """Air must lie near -1000 and soft tissue near 0. The axes are z, y and x."""
    if cause := _fault(ct):
        raise NotComputable(
            f"the CT is not in Hounsfield units: {cause}. Export it without an offset, a window or a normalisation"
        )


def _fault(ct: Voxels) -> str:
    """Padding can have any low value, so the lowest value says little. It lies outside the scanner's round field."""
    sample = ct[tuple(slice(None, None, max(size // _SAMPLES_ALONG_AN_AXIS, 1)) for size in ct.shape)]
    y, x = np.ix_(*(np.linspace(-1, 1, size) for size in sample.shape[1:]))
    in_field = sample[:, x**2 + y**2 < 0.9]

    def count(low: float, high: float, values: Voxels = sample) -> int:
        return int(np.count_nonzero((values > low) & (values <= high)))

    if not sample.min() < -500 < 0 < sample.max() and not ct.min() < -500 < 0 < ct.max():
        return f"it runs from {ct.min():g} to {ct.max():g}"
    soft_tissue, dense_bone = count(-200, 200), count(900, 1150)
    # In stored values it is the air that lies near 0, and there may be far more of it than of the patient.
    has_air = count(-np.inf, -500, in_field) > 0.001 * in_field.size
    if dense_bone > (0.5 if has_air else 0.02) * soft_tissue and dense_bone > count(300, 850):
        return "its soft tissue lies near 1000, as where the rescale intercept was not applied"
    air_is_too_low = count(-2500, -1500, in_field) > 0.1 * in_field.size and count(-1200, -850) > 2 * soft_tissue
    if air_is_too_low or count(-600, -200) > soft_tissue:
        return "its soft tissue lies far below 0, as where the rescale intercept was applied twice"
    if soft_tissue < 0.25 * count(-500, np.inf):
        return "little of it has the values of soft tissue"
    if not has_air and not count(-1200, -500):
        return "none of it has the value of air"
    return ""
