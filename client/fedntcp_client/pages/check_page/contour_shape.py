"""Faults that one contour shows by itself: slices that were skipped, and pieces that lie apart."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from fedntcp_client.pages.check_page.flags import Flag, FlagKind
from fedntcp_common.dosimetry.geometry import Grid
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.dosimetry.organs import OF_A_PAIR
from fedntcp_common.statistics.arrays import Bools, Floats, Ints

_APART_MM, _CRUMB_APART_MM, _CRUMB_CC = 10, 15, 0.1
"""Clinical contours often have crumbs closer than this, where an organ is thinner than a voxel."""
_LARGE_SHARE = 0.1
_MOST_POINTS = 50_000


def centre_mm(organ: Occupancy) -> Floats:
    """Its centre of mass (x, y, z)."""
    return np.asarray(organ.cell_volumes_cc @ _points_mm(organ, organ.cells) / organ.volume_cc)


def shape_flags(structure: str, organ: Occupancy) -> list[Flag]:
    inside = organ.shares > 0
    flags = []
    if gaps_mm := _bridge_gaps(organ, inside):
        where = f" in {len(gaps_mm)} places" if len(gaps_mm) > 1 else ""
        text = f"{structure} has no contour over {sum(gaps_mm):.3g} mm of its length{where}. Slices may be missing."
        flags.append(Flag(FlagKind.MISSING_SLICES, text, structure))

    labels = np.asarray(ndimage.label(inside, np.ones((3, 3, 3), bool))[0]).take(organ.cells) - 1
    volumes_cc = np.bincount(labels, organ.cell_volumes_cc)
    large = volumes_cc >= min(_LARGE_SHARE * organ.volume_cc, volumes_cc.max())
    if large.sum() > (2 if structure.partition("-")[0] in OF_A_PAIR else 1):
        sizes = ", ".join(f"{cc:.1f} cc" for cc in sorted(volumes_cc[large], reverse=True))
        flags.append(Flag(FlagKind.PARTS, f"{structure} has {large.sum()} separate parts ({sizes}).", structure))
    if not (in_body := large[labels]).all():
        body = organ.cells[in_body]
        tree = KDTree(_points_mm(organ, body[:: len(body) // _MOST_POINTS + 1]))
        cell_mm = max(float(np.median(np.diff(edges))) for edges in organ.edges_mm)
        distances_mm = np.full(len(volumes_cc), np.inf)
        np.minimum.at(distances_mm, labels[~in_body], tree.query(_points_mm(organ, organ.cells[~in_body]))[0] - cell_mm)
        if (stray := ~large & (distances_mm > np.where(volumes_cc < _CRUMB_CC, _CRUMB_APART_MM, _APART_MM))).any():
            islands = "an island" if stray.sum() == 1 else f"{stray.sum()} islands, with a total"
            text = (
                f"{structure} has {islands} of {volumes_cc[stray].sum():.2g} cc, {'up to ' if stray.sum() > 1 else ''}"
                f"{distances_mm[stray].max():.0f} mm away from the rest of the contour."
            )
            flags.append(Flag(FlagKind.ISLAND, text, structure))
    return flags


def skipped_image_slices(structure: str, organ: Occupancy, grids: list[tuple[str, Grid]]) -> list[Flag]:
    """Where a named image jumps within the organ. A change of slice thickness, which lasts, is no jump."""
    flags = []
    for name, grid in grids:
        slices_mm, reach_mm = grid.positions_mm[0], organ.bounds_mm @ grid.axes[0]
        steps_mm = np.diff(slices_mm)
        jumps = steps_mm[1:-1] > 1.5 * np.maximum(steps_mm[:-2], steps_mm[2:])
        jumps &= (slices_mm[2:-1] > reach_mm.min()) & (slices_mm[1:-2] < reach_mm.max())
        if jumps.any():
            text = (
                f"At the level of {structure}, two slices of the {name} lie {steps_mm[1:-1][jumps].max():.3g} mm apart."
            )
            flags.append(Flag(FlagKind.MISSING_SLICES, f"{text} The export may lack some files.", structure))
    return list(dict.fromkeys(flags))


def _bridge_gaps(organ: Occupancy, inside: Bools) -> list[float]:
    """The lengths over which the organ stops and then goes on. They are filled in `inside`, so each is told once."""
    used = np.flatnonzero(inside.any(axis=(1, 2)))
    layers_cc = np.bincount(organ.cells // inside[0].size, organ.cell_volumes_cc)
    gaps_mm = []
    for at in np.flatnonzero(np.diff(used) > 1):
        below, above = used[at : at + 2]
        length_mm = float(organ.edges_mm[0][above] - organ.edges_mm[0][below + 1])
        share_below = layers_cc[:above].sum() / organ.volume_cc
        is_an_island = length_mm > _CRUMB_APART_MM and min(share_below, 1 - share_below) < _LARGE_SHARE
        if (both := inside[below] & inside[above]).any() and not is_an_island:
            inside[below + 1 : above] = both
            gaps_mm.append(length_mm)
    return gaps_mm


def _points_mm(organ: Occupancy, cells: Ints) -> Floats:
    indices = np.unravel_index(cells, organ.shares.shape)
    return np.column_stack([at[i] for at, i in zip(organ.grid.positions_mm, indices, strict=True)]) @ organ.axes
