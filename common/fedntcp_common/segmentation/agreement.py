"""How well an automatic contour agrees with a clinical one, on the voxels of the CT."""

import numpy as np
from scipy import ndimage

from fedntcp_common.dosimetry.geometry import Grid
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.segmentation.scan import around, spacing_mm
from fedntcp_common.statistics.arrays import Bools, Floats


def agreement(drawn: Occupancy, clinical: Occupancy, ct: Grid) -> dict[str, float]:
    """Dice, the mean distance between the two surfaces, and the larger of their 95th percentiles."""
    corners = np.concatenate([drawn.bounds_mm, clinical.bounds_mm])
    grid = around(ct, np.array([corners.min(axis=0), corners.max(axis=0)]))
    first, second = drawn.mask_on(grid), clinical.mask_on(grid)
    if not second.any():  # thinner than a voxel
        return {"dice": 0.0}
    there, back = (_distances_mm(*pair, spacing_mm(grid)) for pair in ((first, second), (second, first)))
    return {
        "dice": float(2 * (first & second).sum() / (first.sum() + second.sum())),
        "surface_distance_mm": float(np.concatenate([there, back]).mean()),
        "hausdorff95_mm": float(max(np.percentile(there, 95), np.percentile(back, 95))),
    }


def _distances_mm(source: Bools, target: Bools, steps_mm: Floats) -> Floats:
    """From each surface voxel of one mask to the nearest of the other."""
    start, end = (mask & ~ndimage.binary_erosion(mask) for mask in (source, target))
    return np.asarray(np.asarray(ndimage.distance_transform_edt(~end, sampling=steps_mm))[start])
