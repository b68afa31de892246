"""Grids and images in patient coordinates: millimetres along DICOM's x (left), y (posterior) and z (superior)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_common.statistics.arrays import Bools, Floats, Ints

Voxels = NDArray[np.float32]

AXIAL: Floats = np.eye(3)[::-1]
"""The directions of array axes that run along z, y and x."""

_COSINE_ROUNDING = 1e-4
_CACHED_BYTES = 2**19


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

    stored: NDArray[Any]
    """As a file holds them. An organ is a small part of a dose grid, so only what is asked for is converted."""
    grid: Grid
    scale: float = 1.0

    @classmethod
    def oriented(
        cls, stored: NDArray[Any], origin_mm: Floats, axes: Floats, offsets_mm: Sequence[Floats], scale: float = 1.0
    ) -> "Image":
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
        return cls(stored.transpose(order)[:: signs[0], :: signs[1], :: signs[2]], Grid(turned, positions), scale)

    @cached_property
    def values(self) -> Voxels:
        return self._scaled(self.stored)

    @cached_property
    def extremes(self) -> Voxels:
        """The least and the greatest value, or NaN."""
        return np.sort(self._scaled(extremes(self.stored)))

    def _scaled(self, stored: NDArray[Any]) -> Voxels:
        if self.scale == 1:
            return stored if stored.dtype.kind == "f" else stored.astype(np.float32)
        return np.asarray(np.multiply(stored, self.scale, dtype=np.float32))

    def at(self, grid: Grid) -> Voxels:
        """Trilinear interpolation. Beyond the outermost centres the edge values continue; see `Grid.covers`."""
        coordinates = grid.coordinates_along(self.grid.axes)
        cells = [_locate(own, at) for own, at in zip(self.grid.positions_mm, coordinates, strict=True)]
        if not np.array_equal(grid.axes, self.grid.axes):
            return self._at_any_angle(cells)
        values = self._scaled(self.stored[tuple(slice(index.min(), index.max() + 2) for index, _ in cells)])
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
        corners = [self._scaled(self.stored[k + dk, j + dj, i + di]) for dk, dj, di in product((0, 1), repeat=3)]
        for share in (along_i, along_j, along_k):
            corners = [low + share * (high - low) for low, high in zip(corners[::2], corners[1::2], strict=True)]
        return corners[0]


def extremes(values: NDArray[Any]) -> NDArray[Any]:
    """The least and the greatest, or NaN. It goes in pieces that fit the processor's cache, to read each only once."""
    slowest_first = values.transpose(np.argsort(-np.abs(values.strides)))
    pieces = np.array_split(slowest_first, min(values.nbytes // _CACHED_BYTES + 1, len(slowest_first)))
    found = np.array([(piece.min(), piece.max()) for piece in pieces])
    return np.array([found.min(), found.max()])


def snap_to_axial(axes: Floats) -> Floats:
    """Files round their direction cosines, which must not make an axial grid oblique."""
    return AXIAL if np.abs(axes - AXIAL).max() < _COSINE_ROUNDING else axes


def _locate(positions_mm: Floats, at_mm: Floats) -> tuple[Ints, Voxels]:
    """The voxel before each point, and how far the point lies towards the next."""
    place = np.interp(at_mm, positions_mm, np.arange(len(positions_mm)))
    index = np.minimum(place.astype(np.int64), len(positions_mm) - 2)
    return index, (place - index).astype(np.float32)
