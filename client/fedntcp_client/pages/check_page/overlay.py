"""Pictures of an organ's outline over the dose and the CT, drawn from the same arrays as its features."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Picture

from fedntcp_common.dosimetry.dose import DOSE_MAP_SCALE_GY, Dose
from fedntcp_common.dosimetry.geometry import Grid, Image
from fedntcp_common.dosimetry.occupancy import Occupancy

DOSE_COLOURS = ((0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164))
"""From 0 Gy to the top of the scale. They brighten steadily, so they read with any colour vision."""

_PIXELS = 176
_LEAST_WIDTH_MM = 150
_OUTLINE, _NO_DOSE_GRID, _ZERO_DOSE = (0, 255, 255), (90, 90, 90), (0, 110, 255)


def draw_overlay(organ: Occupancy, dose: Dose | None, ct_hu: Image | None) -> str:
    """A JPEG in base 64: axial and coronal cuts through the organ, with the patient's left on the right."""
    low, high = organ.bounds_mm
    pixel_mm = max(_LEAST_WIDTH_MM, 1.2 * (high - low).max()) / _PIXELS
    centre_mm = (low + high) / 2
    views = []
    for across in (0, 1):
        grid = Grid.centred(centre_mm, [_PIXELS] * 3, [pixel_mm] * 3)
        positions = list(grid.positions_mm)
        positions[across] = np.array([_fullest_cut_mm(organ, across)])
        view = _draw_cut(Grid(grid.axes, tuple(positions)), organ, dose, ct_hu).squeeze(across)
        views.append(view[::-1] if across else view)
    views[0][:, -2:] = 255
    jpeg = io.BytesIO()
    Picture.fromarray(np.hstack(views)).save(jpeg, "JPEG", quality=75, subsampling=0, optimize=True)
    return base64.b64encode(jpeg.getvalue()).decode()


def _fullest_cut_mm(organ: Occupancy, across: int) -> float:
    """The middle of an organ can be empty, as a mandible's is."""
    low, high = organ.bounds_mm
    coarse = Grid.centred((low + high) / 2, [15] * 3, ((high - low)[::-1] / 15).tolist())
    inside = Image(organ.shares, organ.grid).at(coarse)
    areas = inside.sum(axis=tuple(axis for axis in range(3) if axis != across))
    return float(coarse.positions_mm[across][np.argmax(areas * (1 - np.linspace(-0.1, 0.1, 15) ** 2))])


def _draw_cut(grid: Grid, organ: Occupancy, dose: Dose | None, ct_hu: Image | None) -> NDArray[np.uint8]:
    inside = organ.mask_on(grid)
    colours = np.full((*grid.shape, 3), _NO_DOSE_GRID, np.float64)
    if dose:
        dose_gy, covered = dose.at(grid, None), dose.covers(grid)
        steps_gy = np.linspace(0, DOSE_MAP_SCALE_GY, len(DOSE_COLOURS))
        wash = np.stack([np.interp(dose_gy, steps_gy, channel) for channel in zip(*DOSE_COLOURS, strict=True)], axis=-1)
        colours[covered] = wash[covered]
        colours[inside & covered & (dose_gy == 0)] = _ZERO_DOSE
    if ct_hu:
        grey = np.clip((ct_hu.at(grid) + 300) / 900, 0, 1) * ct_hu.grid.covers(grid) * 255
        colours = 0.55 * colours + 0.45 * grey[..., None]
    neighbours = np.array([np.roll(inside, shift, axis) for axis in range(3) for shift in (-1, 1)])
    colours[~inside & neighbours.any(axis=0)] *= 0.3  # sets the outline off against high dose
    colours[inside & ~neighbours.all(axis=0)] = _OUTLINE
    return colours.astype(np.uint8)
