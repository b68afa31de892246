"""Three cuts through an organ, from the same arrays as its features.

The dose is stored in grey and coloured by the page, and outlines are paths, so pictures are small and stay sharp.
"""

import base64
import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from contourpy import contour_generator
from numpy.typing import NDArray
from PIL import Image as Bitmap

from fedntcp_common.dosimetry.dose import Dose
from fedntcp_common.dosimetry.geometry import AXIAL, Grid, Image, Voxels
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.statistics.arrays import Floats

CUT_WIDTH = 400
"""Of each cut, in the units of the paths. The axial, coronal and sagittal cut lie side by side."""
_CT_PIXELS, _DOSE_PIXELS, _OUTLINE_PIXELS = 144, 48, 160
_LEAST_WIDTH_MM = 110
_SOFT_TISSUE_HU, _BONE_HU, _LUNG_HU = (-160, 240), (-300, 1300), (-1100, 200)


@dataclass(frozen=True)
class Picture:
    width_mm: float
    outline: str
    silhouette: str
    """The outline of the whole organ as seen from each side, which shows what the cuts miss."""
    dose: str
    """A PNG in base 64, from black at 0 Gy to white at the top of the scale. It is transparent where there is none."""
    ct: str
    """A WebP in base 64. Either is empty if the patient has none."""
    window_hu: tuple[int, int]


def scale_top_gy(peak_gy: float) -> float:
    """A round dose, not below the peak, that four ticks divide evenly."""
    step = 10 ** math.floor(math.log10(max(peak_gy, 0.4) / 4)) / 2
    return float(4 * step * math.ceil(max(peak_gy, 0.4) / 4 / step - 1e-6))


def draw_organ(organ: Occupancy, dose: Dose | None, top_gy: float, ct_hu: Image | None, mean_hu: float) -> Picture:
    low, high = organ.bounds_mm
    width_mm = float(max(_LEAST_WIDTH_MM, 1.25 * (high - low).max()))
    levels_mm = [_fullest_cut_mm(organ, across) for across in range(3)]

    def cuts(pixels: int) -> list[Grid]:
        at = Grid.centred((low + high) / 2, [pixels] * 3, [width_mm / pixels] * 3).positions_mm
        return [Grid(AXIAL, (*at[:k], np.array([level]), *at[k + 1 :])) for k, level in enumerate(levels_mm)]

    dose_png = ct_webp = ""
    if dose:
        dose_gy = _side_by_side([dose.at(cut, None) * dose.covers(cut) for cut in cuts(_DOSE_PIXELS)])
        grey = np.maximum(np.round(255 * dose_gy / top_gy), dose_gy > 0)
        dose_png = _encoded(grey, "PNG", transparency=0)
    least, most = _BONE_HU if mean_hu > 200 else _LUNG_HU if mean_hu < -400 else _SOFT_TISSUE_HU
    if ct_hu:
        above = _side_by_side([(ct_hu.at(cut) - least) * ct_hu.grid.covers(cut) for cut in cuts(_CT_PIXELS)])
        ct_webp = _encoded(255 * above / (most - least), "WEBP", quality=65, method=2)
    fine = cuts(_OUTLINE_PIXELS)
    outline = _path([Image(organ.shares, organ.grid).at(cut) for cut in fine])
    silhouette = _path([_projected(organ, across).at(cut) for across, cut in enumerate(fine)])
    return Picture(width_mm, outline, silhouette, dose_png, ct_webp, (least, most))


def _fullest_cut_mm(organ: Occupancy, across: int) -> float:
    """The middle of an organ can be empty, as a mandible's is."""
    low, high = organ.bounds_mm
    coarse = Grid.centred((low + high) / 2, [25] * 3, ((high - low)[::-1] / 25).tolist())
    inside = Image(organ.shares, organ.grid).at(coarse)
    areas = inside.sum(axis=tuple(axis for axis in range(3) if axis != across))
    return float(coarse.positions_mm[across][np.argmax(areas * (1 - np.linspace(-0.1, 0.1, 25) ** 2))])


def _projected(organ: Occupancy, across: int) -> Image:
    axis = int(np.abs(organ.axes @ AXIAL[across]).argmax())
    positions_mm = list(organ.grid.positions_mm)
    positions_mm[axis] = positions_mm[axis][[0, -1]]
    return Image(organ.shares.max(axis, keepdims=True).repeat(2, axis), Grid(organ.axes, tuple(positions_mm)))


def _side_by_side(cuts: list[Voxels]) -> Voxels:
    """As radiologists see them: the head at the top, and the patient's left or back on the right."""
    axial, coronal, sagittal = (cut.squeeze() for cut in cuts)
    return np.hstack([axial, coronal[::-1], sagittal[::-1]])


def _encoded(grey: NDArray[Any], file_format: str, **options: Any) -> str:
    file = io.BytesIO()
    Bitmap.fromarray(grey.clip(0, 255).astype(np.uint8)).save(file, file_format, **options)
    return base64.b64encode(file.getvalue()).decode()


def _path(shares: list[Voxels]) -> str:
    lines = contour_generator(z=_side_by_side(shares), line_type="Separate").lines(0.499)
    path = ""
    for line in lines:
        points = np.round((_corners(np.asarray(line)) + 0.5) * CUT_WIDTH / _OUTLINE_PIXELS).astype(int)
        path += "M{} {}l{}z".format(*points[0], " ".join(map(str, np.diff(points, axis=0).ravel().tolist())))
    return path.replace(" -", "-")


def _corners(line: Floats) -> Floats:
    """Points at steps of the angle that a closed line has turned through, so that straight stretches cost nothing."""
    steps = np.diff(line, axis=0) @ [1, 1j]
    turned = np.abs(np.angle(steps[1:] * steps[:-1].conj())).cumsum()
    kept = np.flatnonzero(np.diff(turned // 0.35, prepend=0)) + 1
    return line[[0, *kept, -1]]
