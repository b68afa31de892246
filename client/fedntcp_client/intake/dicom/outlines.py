"""Slips in how contours were stored, which would otherwise cost an organ part of its volume."""

from collections.abc import Sequence

import numpy as np

from fedntcp_common.dosimetry.contours import SAME_PLANE_MM, ContourStack
from fedntcp_common.statistics.arrays import Floats

_ONE_SLICE_MM = 0.3
_BESIDE_MM = 0.2
_MOST_POINTS_TRIED = 50


def traced_once(contour_mm: Floats) -> Floats:
    """A contour that goes round twice would cancel itself."""
    if contour_mm[:1, 0].sum() not in contour_mm[3 : len(contour_mm) // 2 + 1, 0].tolist():  # nearly always, and quick
        return contour_mm
    for period in np.flatnonzero((contour_mm[3 : len(contour_mm) // 2 + 1] == contour_mm[:1]).all(axis=1))[:2] + 3:
        if np.array_equal(contour_mm[period:], contour_mm[:-period]):
            return contour_mm[:period]
    return contour_mm


def on_common_planes(contours_mm: Sequence[Floats]) -> Sequence[Floats]:
    """Two programs may round one slice's z differently, and the difference would pass for the slices' thickness."""
    levels_mm = np.array([contour[0, 2] if len(contour) else np.nan for contour in contours_mm])
    steps_mm = np.diff(ordered_mm := np.unique(levels_mm[np.isfinite(levels_mm)]))
    if not ((steps_mm > SAME_PLANE_MM) & (steps_mm < _ONE_SLICE_MM)).any():
        return contours_mm
    slices_mm = np.split(ordered_mm, np.flatnonzero(steps_mm > _ONE_SLICE_MM) + 1)
    is_axial = all(np.ptp(contour[:, 2]) <= SAME_PLANE_MM for contour in contours_mm if len(contour))
    if not is_axial or len(slices_mm) < 2 or max(map(np.ptp, slices_mm)) > _ONE_SLICE_MM:  # such as very thin slices
        return contours_mm
    shifts_mm = {level: own.mean() - level for own in slices_mm for level in own}
    return [own + np.array([0, 0, shifts_mm.get(level, 0)]) for own, level in zip(contours_mm, levels_mm, strict=True)]


def lies_within(line_mm: Floats, stack: ContourStack) -> bool:
    """Whether a line stays within one of the closed contours of its plane, so that it adds nothing to the organ."""
    along_axes_mm = line_mm @ stack.axes.T
    plane = np.abs(stack.planes_mm - along_axes_mm[0, 0]).argmin()
    if np.abs(along_axes_mm[:, 0] - stack.planes_mm[plane]).max() > _BESIDE_MM:
        return False
    own = np.flatnonzero(stack.plane_of_vertex == plane)
    starts_mm = stack.vertices_mm[own]
    edges_mm = stack.vertices_mm[stack.next_vertex[own]] - starts_mm
    contours = np.unique_inverse(stack.contour_of_vertex[own]).inverse_indices
    holds_all = np.ones(contours.max() + 1, np.bool_)
    for point_mm in along_axes_mm[:: len(line_mm) // _MOST_POINTS_TRIED + 1, 1:]:
        from_starts_mm = point_mm - starts_mm
        with np.errstate(divide="ignore", invalid="ignore"):
            level_at = from_starts_mm[:, 0] / edges_mm[:, 0]
            nearest_at = np.nan_to_num(np.vecdot(from_starts_mm, edges_mm) / np.vecdot(edges_mm, edges_mm)).clip(0, 1)
            passes_beyond = level_at * edges_mm[:, 1] > from_starts_mm[:, 1]
        crosses = passes_beyond & ((from_starts_mm[:, 0] < 0) != (from_starts_mm[:, 0] < edges_mm[:, 0]))
        touches = np.linalg.norm(from_starts_mm - nearest_at[:, None] * edges_mm, axis=1) < _BESIDE_MM
        holds_all &= (np.bincount(contours, crosses) % 2 == 1) | (np.bincount(contours, touches) > 0)
    return bool(holds_all.any())
