"""Grids and images in patient coordinates: millimetres along DICOM's x (left), y (posterior) and z (superior)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
from numpy.typing import NDArray

from fedntcp_common.statistics.arrays import Bools, Floats, Ints

Voxels = NDArray[np.float32]

AXIAL: Floats = np.eye(3)[::-1]
"""The directions of array axes that run along z, y and x."""

_COSINE_ROUNDING = 1e-4


@dataclass(frozen=True)
class Grid:
    """The centre of voxel (k, j, i) is at `[positions_mm[0][k], positions_mm[1][j], positions_mm[2][i]] @ axes`."""

    axes: Floats
    """A row for each array axis: its unit direction (x, y, z)."""
    positions_mm: tuple[Floats, ...]
    """Ascending along each axis, though not always evenly."""

    @classmethod
    def centred(cls, centre_mm: Floats, shape: Sequence[int], spacing_mm: Sequence[float]) -> "Grid":
        """An axial grid about a point (x, y, z). `shape` and `spacing_mm` are in array order: z, y, x."""
        along_axes = zip(centre_mm[::-1], shape, spacing_mm, strict=True)
        return cls(AXIAL, tuple(centre + (np.arange(n) - (n - 1) / 2) * step for centre, n, step in along_axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(positions) for positions in self.positions_mm)

    def coordinates_along(self, axes: Floats) -> list[Floats]:
        """The voxel centres in another basis: three arrays that broadcast to the grid's shape."""
        own = np.ix_(*self.positions_mm)
        if np.array_equal(axes, self.axes):
            return list(own)
        change = self.axes @ np.linalg.inv(axes)
        return [own[0] * column[0] + own[1] * column[1] + own[2] * column[2] for column in change.T]

    def covers(self, other: "Grid") -> Bools:
        """Which of the other grid's centres lie in one of this grid's voxels."""
        k, j, i = (
            (at >= 1.5 * own[0] - 0.5 * own[1] - 1e-6) & (at <= 1.5 * own[-1] - 0.5 * own[-2] + 1e-6)
            for own, at in zip(self.positions_mm, other.coordinates_along(self.axes), strict=True)
        )
        return np.asarray(k & j & i)


@dataclass(frozen=True)
class Image:
    """Values at the centres of a grid that has at least two voxels along each axis."""

    values: Voxels
    grid: Grid

    @classmethod
    def oriented(cls, values: Voxels, origin_mm: Floats, axes: Floats, offsets_mm: Sequence[Floats]) -> "Image":
        """An image from a file's own axes, turned and flipped to lie as near to z, y, x as it can.

        `origin_mm` is the centre of the first voxel. `offsets_mm` are monotonic distances from it along each axis.
        """
        falling = np.array([-1.0 if offsets[-1] < offsets[0] else 1.0 for offsets in offsets_mm])
        axes = axes * falling[:, None]
        order = list(max(permutations(range(3)), key=lambda o: np.abs(axes[list(o)] * AXIAL).sum()))
        signs = np.where((axes[order] * AXIAL).sum(axis=1) < 0, -1, 1)
        turned = snap_to_axial(axes[order] * signs[:, None])
        starts = origin_mm @ np.linalg.inv(turned)
        positions = tuple(
            (start + offsets_mm[axis] * falling[axis] * sign)[::sign]
            for start, axis, sign in zip(starts, order, signs, strict=True)
        )
        return cls(values.transpose(order)[:: signs[0], :: signs[1], :: signs[2]], Grid(turned, positions))

    def at(self, grid: Grid) -> Voxels:
        """Trilinear interpolation. Beyond the outermost centres the edge values continue; see `Grid.covers`."""
        coordinates = grid.coordinates_along(self.grid.axes)
        cells = [_locate(own, at) for own, at in zip(self.grid.positions_mm, coordinates, strict=True)]
        if not np.array_equal(grid.axes, self.grid.axes):
            return self._at_any_angle(cells)
        values = self.values[tuple(slice(index.min(), index.max() + 2) for index, _ in cells)]
        for axis in (2, 1, 0):  # the last pass is the largest, and along z it copies whole planes
            index, share = cells[axis]
            index = index.ravel() - index.min()
            rise = np.diff(values, axis=axis).take(index, axis=axis)
            rise *= share
            rise += values.take(index, axis=axis)
            values = rise
        return values

    def _at_any_angle(self, cells: list[tuple[Ints, Voxels]]) -> Voxels:
        (k, along_k), (j, along_j), (i, along_i) = cells
        corners = [self.values[k + dk, j + dj, i + di] for dk, dj, di in product((0, 1), repeat=3)]
        for share in (along_i, along_j, along_k):
            corners = [low + share * (high - low) for low, high in zip(corners[::2], corners[1::2], strict=True)]
        return corners[0]


def snap_to_axial(axes: Floats) -> Floats:
    """Files round their direction cosines, which must not make an axial grid oblique."""
    return AXIAL if np.abs(axes - AXIAL).max() < _COSINE_ROUNDING else axes


def _locate(positions_mm: Floats, at_mm: Floats) -> tuple[Ints, Voxels]:
    """The voxel before each point, and how far the point lies towards the next."""
    place = np.interp(at_mm, positions_mm, np.arange(len(positions_mm)))
    index = np.minimum(place.astype(np.int64), len(positions_mm) - 2)
    return index, (place - index).astype(np.float32)
