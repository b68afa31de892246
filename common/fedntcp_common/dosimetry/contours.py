"""Closed planar contours, sorted into parallel planes, and which of those planes join up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedntcp_common.dosimetry.geometry import AXIAL
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Bools, Floats, Ints

SAME_PLANE_MM = 0.05
_PLANAR_MM = 0.2
_NO_AREA_MM2 = 1e-6
_SPECK_MM2 = 0.1
_USUAL_SLICE_MM = 6.5
THICKEST_SLICE_MM = 10.5


@dataclass(frozen=True)
class ContourStack:
    axes: Floats
    """Rows: the planes' normal, then two directions within them."""
    planes_mm: Floats
    """Ascending along the normal."""
    vertices_mm: Floats
    """(n, 2): every contour's vertices along the second and third axis, contour after contour."""
    next_vertex: Ints
    plane_of_vertex: Ints
    contour_of_vertex: Ints
    area_mm2: float
    """Summed over the contours, with holes counted as area: an upper bound."""
    skipped: int
    """Contours that enclose nothing."""
    exclusive: bool
    """What two contours share is left out even where neither lies in the other, as CLOSEDPLANAR_XOR asks."""

    @classmethod
    def of(cls, contours_mm: Sequence[Floats], *, exclusive: bool = False) -> "ContourStack":
        """Each contour is (n, 3) in patient coordinates. They may come in any order."""
        # A contour that is stored twice would cancel itself under the even-odd rule.
        polygons = list({c.tobytes(): c for c in contours_mm if len(c) >= 3}.values())
        if not polygons:
            raise NotComputable("it has no closed contour")
        points, sizes, starts, following = _join(polygons)
        from_first = points - points[starts].repeat(sizes, axis=0)
        fan = np.cross(from_first, from_first[following]) / 2
        # Unsigned triangles, since the lobes of a contour that crosses itself would cancel.
        extents = np.add.reduceat(np.linalg.norm(fan, axis=1), starts)
        keep = extents > _NO_AREA_MM2
        if not keep.any():
            raise NotComputable("none of its contours encloses an area")

        axes = _plane_axes(from_first[keep.repeat(sizes)], polygons[int(extents.argmax())])
        heights = points @ axes[0]
        if (np.maximum.reduceat(heights, starts) - np.minimum.reduceat(heights, starts))[keep].max() > _PLANAR_MM:
            raise NotComputable("its contours do not lie in parallel planes. Export it on the planning CT's slices")
        levels = np.add.reduceat(heights, starts) / sizes
        # A speck between two slices must not pass for a slice on which the organ vanishes.
        if (solid := extents > _SPECK_MM2).any():
            keep &= solid | (levels < levels[solid].min()) | (levels > levels[solid].max())
        planes_mm = distinct_planes(levels[keep])

        areas = np.abs(np.add.reduceat(fan @ axes[0], starts))
        points, sizes, _, following = _join([polygon for polygon, kept in zip(polygons, keep, strict=True) if kept])
        plane = np.searchsorted((planes_mm[:-1] + planes_mm[1:]) / 2, levels[keep])
        skipped = len(contours_mm) - int(keep.sum())
        of_vertex = plane.repeat(sizes), np.arange(len(sizes)).repeat(sizes)
        return cls(axes, planes_mm, points @ axes[1:].T, following, *of_vertex, areas[keep].sum(), skipped, exclusive)


@dataclass(frozen=True)
class Slices:
    """Where the image slices lie along a stack's normal, as far as that is known."""

    positions_mm: Floats
    complete: bool
    """True for the slices of the CT itself; false for the planes on which some ROI was drawn."""


def distinct_planes(levels_mm: Floats) -> Floats:
    """Sorted, with those that differ only by rounding merged."""
    ordered = np.sort(levels_mm)
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > SAME_PLANE_MM)
    return np.asarray(np.add.reduceat(ordered, starts) / np.diff(starts, append=len(ordered)))


def join_planes(planes_mm: Floats, find_slices: Callable[[], Slices]) -> tuple[Bools, Floats]:
    """Whether each plane joins the next, and how far the organ reaches beyond a plane where it ends.

    An organ ends half a slice beyond its outermost contours, and on both sides of a slice that it skips.
    """
    steps = np.diff(planes_mm)
    if len(steps) >= 2 and np.ptp(steps) < 2 * SAME_PLANE_MM and steps[0] < _USUAL_SLICE_MM:
        return np.ones(len(steps), bool), np.full(len(planes_mm), steps.mean() / 2)

    slices = find_slices()
    known = slices.positions_mm
    after = np.searchsorted(known, planes_mm + 2 * SAME_PLANE_MM)
    before = np.searchsorted(known, planes_mm - 2 * SAME_PLANE_MM)
    skips_a_slice = before[1:] > after[:-1]
    shortest = (steps < 1.5 * steps.min(initial=np.inf)) & (steps < _USUAL_SLICE_MM) & (len(steps) > 1)
    beside = np.maximum(np.append(steps[1:], 0), np.append(0, steps[:-1])) if len(steps) > 1 else steps
    like_a_slice = (steps < THICKEST_SLICE_MM) & (slices.complete | (steps < 1.5 * beside))
    joined = shortest | (like_a_slice & ~skips_a_slice)

    own = np.where(joined, steps, np.inf)
    thickness = np.minimum(np.append(own, np.inf), np.append(np.inf, own))
    if (alone := np.isinf(thickness)).any():
        middles, spacings = (known[:-1] + known[1:]) / 2, np.diff(known)
        usable = spacings < THICKEST_SLICE_MM
        if joined.any() and not slices.complete:
            thickness[alone] = np.median(steps[joined])
        elif usable.any():
            thickness[alone] = np.interp(planes_mm[alone], middles[usable], spacings[usable])
        else:
            raise NotComputable("it has too few contour planes to tell its thickness. Add the CT to the export")
    room = np.minimum(np.append(steps, np.inf), np.append(np.inf, steps))
    return joined, np.minimum(thickness, room) / 2


def _join(polygons: list[Floats]) -> tuple[Floats, Ints, Ints, Ints]:
    """All vertices, each polygon's size and start, and the vertex that follows each."""
    sizes = np.array([len(polygon) for polygon in polygons])
    starts = sizes.cumsum() - sizes
    following = np.arange(1, sizes.sum() + 1)
    following[starts + sizes - 1] = starts
    return np.concatenate(polygons), sizes, starts, following


def _plane_axes(from_first_vertex: Floats, largest: Floats) -> Floats:
    if np.abs(from_first_vertex[:, 2]).max() <= SAME_PLANE_MM:
        return AXIAL
    centred = largest - largest.mean(axis=0)
    normal = np.linalg.eigh(centred.T @ centred).eigenvectors[:, 0]
    main = int(np.abs(normal).argmax())
    normal = normal * np.sign(normal[main])
    across = np.eye(3)[1 if main == 0 else 0]
    across = across - (across @ normal) * normal
    across /= np.linalg.norm(across)
    return np.array([normal, np.cross(normal, across), across])
