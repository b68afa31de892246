"""A CT of any extent, orientation and spacing on the network's lattice, and contours back on the CT's own."""

import math
from itertools import product

import numpy as np

from fedntcp_common.dosimetry.geometry import AXIAL, Grid, Image, Voxels
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Floats

BLOCK = 8
"""The network halves its input three times, so its grids are whole blocks of this many voxels."""
TISSUE_HU = -500.0
_HU_RANGE = (-1000, 3000)
_MAX_VOXELS = 120_000_000
_MAX_SAMPLES = 3


def working_ct(ct_hu: Image, voxel_mm: float) -> Image:
    """All of the scan. Blocks lie at fixed patient coordinates, so more or less scan around them changes nothing."""
    least, most = ct_hu.values.min(), ct_hu.values.max()
    if not least < TISSUE_HU < 0 < most:
        raise NotComputable(
            f"the CT runs from {least:g} to {most:g}, so it is not in Hounsfield units. "
            "Export it without an offset, a window or a normalisation"
        )
    corners = np.array(list(product(*(own[[0, -1]] for own in ct_hu.grid.positions_mm)))) @ ct_hu.grid.axes
    blocks = corners[:, ::-1] / (BLOCK * voxel_mm)
    first, last = BLOCK * np.floor(blocks.min(axis=0)), BLOCK * np.ceil(blocks.max(axis=0))
    if (last - first).prod() > _MAX_VOXELS:
        extent = " x ".join(f"{mm:.0f}" for mm in np.ptp(corners, axis=0))
        raise NotComputable(f"the CT measures {extent} mm, which is too large to contour. Check its voxel size")
    grid = Grid(AXIAL, tuple((np.arange(start, end) + 0.5) * voxel_mm for start, end in zip(first, last, strict=True)))
    return on_lattice(ct_hu, grid, voxel_mm)


def on_lattice(ct_hu: Image, grid: Grid, voxel_mm: float) -> Image:
    return Image(averaged(ct_hu, grid, voxel_mm).clip(*_HU_RANGE).round(), grid)


def averaged(image: Image, grid: Grid, voxel_mm: float) -> Voxels:
    """On an axial grid of cubes. A finer image is averaged over each; beyond the image its edge continues."""
    samples = np.clip(np.round(voxel_mm / spacing_mm(image.grid)), 1, _MAX_SAMPLES).astype(int)
    z, y, x = (
        at[:, None] + ((np.arange(count) + 0.5) / count - 0.5) * voxel_mm
        for at, count in zip(grid.positions_mm, samples, strict=True)
    )
    planes = (image.at(Grid(AXIAL, (heights, y.ravel(), x.ravel()))).mean(axis=0) for heights in z)
    return np.stack([plane.reshape(*y.shape, *x.shape).mean(axis=1).mean(axis=2) for plane in planes])


def spacing_mm(grid: Grid) -> Floats:
    """The usual step along each axis."""
    return np.array([np.median(np.diff(positions)) for positions in grid.positions_mm])


def part_of(grid: Grid, box: tuple[slice, ...]) -> Grid:
    return Grid(grid.axes, tuple(positions[cut] for positions, cut in zip(grid.positions_mm, box, strict=True)))


def around(ct: Grid, bounds_mm: Floats) -> Grid:
    """The CT's own voxels over an axial box and one more all round, even beyond the scan. Uneven slices become even."""
    corners = np.array(list(product(*bounds_mm.T))) @ np.linalg.inv(ct.axes)
    positions = []
    for own, step, along in zip(ct.positions_mm, spacing_mm(ct), corners.T, strict=True):
        first, last = math.floor((along.min() - own[0]) / step), math.ceil((along.max() - own[0]) / step)
        positions.append(own[0] + np.arange(first - 1, last + 2) * step)
    return Grid(ct.axes, tuple(positions))
