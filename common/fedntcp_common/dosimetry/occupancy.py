"""An organ as the share that it fills of each cell of a fine grid. Contours and masks both become this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from fedntcp_common.dosimetry.geometry import Grid, Image, Voxels
from fedntcp_common.statistics.arrays import Bools, Floats, Ints

_CELLS_IN_AN_ORGAN = 16_000
_MAX_CELLS_IN_A_BOX = 8_000_000


def cell_size_mm(volume_mm3: float, box_mm: Floats) -> float:
    """Finer for small organs. It depends on the organ alone, never on a site's dose grid."""
    wanted = min(max((volume_mm3 / _CELLS_IN_AN_ORGAN) ** (1 / 3), 0.25), 1.5)
    return float(max(wanted, (box_mm.prod() / _MAX_CELLS_IN_A_BOX) ** (1 / 3), box_mm.max() / 1500))


def count_cells(lengths_mm: Floats, size_mm: float) -> Ints:
    """How many cover each length. Rounding in a length adds none."""
    return np.asarray(np.maximum(np.ceil(lengths_mm / size_mm - 0.01), 1), np.int64)


@dataclass(frozen=True)
class Occupancy:
    shares: Voxels
    """From 0 to 1, with a border of empty cells on all six sides."""
    axes: Floats
    edges_mm: tuple[Floats, ...]
    """The cell boundaries along each axis. Only the first axis may be uneven."""

    @classmethod
    def within(cls, shares: Voxels, axes: Floats, edges_mm: list[Floats]) -> "Occupancy":
        """Adds the empty border."""
        bordered = np.zeros(np.add(shares.shape, 2), np.float32)
        bordered[1:-1, 1:-1, 1:-1] = shares
        return cls(bordered, axes, tuple(np.concatenate([[2 * e[0] - e[1]], e, [2 * e[-1] - e[-2]]]) for e in edges_mm))

    @classmethod
    def of_mask(cls, mask: Image) -> "Occupancy":
        """Divides each voxel into cells. The mask is evenly spaced, and cropped to one empty voxel all round."""
        shares = mask.values[1:-1, 1:-1, 1:-1]
        spacing_mm = np.array([positions[1] - positions[0] for positions in mask.grid.positions_mm])
        size_mm = cell_size_mm(float(shares.sum() * spacing_mm.prod()), spacing_mm * shares.shape)
        edges_mm = []
        for axis in (2, 1, 0):
            parts = max(1, round(spacing_mm[axis] / size_mm))
            shares = shares.repeat(parts, axis=axis)
            start_mm = mask.grid.positions_mm[axis][1] - spacing_mm[axis] / 2
            edges_mm.append(start_mm + np.arange(shares.shape[axis] + 1) * spacing_mm[axis] / parts)
        return cls.within(shares, mask.grid.axes, edges_mm[::-1])

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.axes, tuple((edges[:-1] + edges[1:]) / 2 for edges in self.edges_mm))

    @cached_property
    def cells(self) -> Ints:
        """Flat indices of the cells that the organ touches."""
        return np.flatnonzero(self.shares > 0)

    @cached_property
    def cell_volumes_cc(self) -> Floats:
        """The organ's volume in each of `cells`."""
        thickness, height, width = (np.diff(edges) for edges in self.edges_mm)
        layer_cc = thickness * height[0] * width[0] * abs(np.linalg.det(self.axes)) / 1000
        return self.by_cell(layer_cc) * self.shares.take(self.cells)

    @property
    def volume_cc(self) -> float:
        return float(self.cell_volumes_cc.sum())

    @property
    def bounds_mm(self) -> Floats:
        """The lowest and highest corner (x, y, z) of an axial box around the organ."""
        corners = np.array(list(product(*((edges[1], edges[-2]) for edges in self.edges_mm)))) @ self.axes
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def by_cell(self, by_layer: Floats) -> Floats:
        """Repeats a value for each layer so that it lines up with `cells`."""
        layer_starts = np.arange(len(self.shares) + 1) * self.shares[0].size
        return by_layer.repeat(np.diff(np.searchsorted(self.cells, layer_starts)))

    def less(self, others: Sequence["Occupancy"]) -> "Occupancy":
        """In a cell that both fill in part, they overlap as far as their surfaces there face the same way."""
        shares = self.shares.copy()
        for other in others:
            taken = other._shares_in(self)
            cells = np.flatnonzero((shares > 0) & (taken > 0))
            own, theirs = _slopes(shares, cells), _slopes(taken, cells)
            lengths = np.linalg.norm(own, axis=0) * np.linalg.norm(theirs, axis=0)
            nested = (1 + (own * theirs).sum(axis=0) / np.maximum(lengths, 1e-9)) / 2
            had, lost = shares.take(cells), taken.take(cells)
            shares.put(cells, nested * np.maximum(had - lost, 0) + (1 - nested) * np.clip(1 - lost, 0, had))
        return replace(self, shares=np.where(shares > 1e-4, shares, 0).astype(np.float32))

    def _shares_in(self, other: "Occupancy") -> Voxels:
        """How much of each of the other's cells this fills. If the two are tilted, as judged by the cell's centre."""
        if not np.array_equal(self.axes, other.axes):
            return Image(self.shares, self.grid).at(other.grid)
        shares = self.shares
        for own, edges in zip(self.edges_mm, other.edges_mm, strict=True):
            overlap_mm = np.diff(np.clip(edges, own[:-1, None], own[1:, None]))
            shares = np.tensordot(shares, (overlap_mm / np.diff(edges)).astype(np.float32), (0, 0))
        return shares

    def mask_on(self, grid: Grid) -> Bools:
        """The voxels of another grid whose centres lie in the organ."""
        return Image(self.shares, self.grid).at(grid) > 0.499  # a centre on the surface is inside, however it rounds


def _slopes(shares: Voxels, cells: Ints) -> Voxels:
    """(3, cells), for cells that are not on the border."""
    return np.array(
        [shares.take(cells + step) - shares.take(cells - step) for step in (shares[0].size, shares.shape[2], 1)]
    )
