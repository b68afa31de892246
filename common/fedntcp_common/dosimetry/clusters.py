"""The largest connected cluster of voxels above each of 1, 2, ... 60 Gy, in one pass from high dose to low."""

import numba
import numpy as np
from numpy.typing import NDArray

from fedntcp_common.dosimetry.dvh import ROUNDING_GY
from fedntcp_common.dosimetry.features import CLUSTER_THRESHOLDS_GY
from fedntcp_common.dosimetry.geometry import Voxels
from fedntcp_common.statistics.arrays import Bools, Ints

Levels = NDArray[np.uint8]

_TOP = len(CLUSTER_THRESHOLDS_GY)
_BLOCK_SIDES = {1: [], 2: [(2, 2)], 3: [(2, 3), (3, 2)]}


def dose_levels(dose_gy: Voxels, organ: Bools) -> Levels:
    """How many thresholds each voxel of the organ lies above, inside a border of zeros."""
    levels = np.zeros(np.add(organ.shape, 2), np.uint8)
    levels[1:-1, 1:-1, 1:-1] = np.clip(np.ceil(dose_gy - ROUNDING_GY) - 1, 0, _TOP) * organ
    return levels


def largest_clusters(levels: Levels, connectivity: int) -> Ints:
    """The size in voxels for each threshold.

    Connectivity 1 keeps every voxel above the threshold, 2 those that a filled 2 x 2 block covers in one of the axis
    planes, and 3 likewise with 2 x 3 or 3 x 2. Kept voxels join by their faces.
    """
    flat = levels.ravel()
    strides = (levels[0].size, levels.shape[2], 1)
    sizes = np.zeros(_TOP + 1, np.int64)
    kept = flat if connectivity == 1 else _open(flat, strides, _BLOCK_SIDES[connectivity])
    voxels = np.flatnonzero(kept > 0)
    ascending = voxels[np.argsort(kept[voxels], kind="stable")]
    _grow(kept, ascending, strides, np.zeros(len(flat), np.int32), sizes)
    return np.maximum.accumulate(sizes[::-1])[::-1][1:]


def _open(levels: Levels, strides: tuple[int, int, int], blocks: list[tuple[int, int]]) -> Levels:
    """Grey-scale opening, which commutes with thresholding. A block that wraps round a row meets the border."""
    opened = np.zeros_like(levels)
    for first, second in ((0, 1), (0, 2), (1, 2)):
        for first_side, second_side in blocks:
            shifts = [strides[first]] * (first_side - 1) + [strides[second]] * (second_side - 1)
            if sum(shifts) >= len(levels):
                continue
            lowest = levels
            for shift in shifts:
                lowest = np.minimum(lowest[:-shift], lowest[shift:])
            for offset in {i * strides[first] + j * strides[second] for i, j in np.ndindex(first_side, second_side)}:
                covered = opened[offset : offset + len(lowest)]
                np.maximum(covered, lowest, out=covered)
    return opened


def _grow_clusters(
    levels: Levels, ascending: Ints, strides: tuple[int, int, int], parent: NDArray[np.int32], sizes: Ints
) -> None:
    """Union-find. `parent` is 0 for a voxel not yet reached, and minus the cluster's size at a root."""
    for rank in range(len(ascending) - 1, -1, -1):
        voxel = root = ascending[rank]
        parent[voxel] = -1
        for stride in strides:
            for other in (voxel - stride, voxel + stride):
                if parent[other] == 0 or parent[other] == root:
                    continue
                top = other
                while parent[top] > 0:
                    top = parent[top]
                if top != other:
                    parent[other] = top
                if top != root:
                    if parent[top] < parent[root]:
                        top, root = root, top
                    parent[root] += parent[top]
                    parent[top] = root
        if -parent[root] > sizes[levels[voxel]]:
            sizes[levels[voxel]] = -parent[root]


try:
    _grow = numba.njit(cache=True)(_grow_clusters)
except RuntimeError:  # numba finds no folder to write to in a read-only installation without a home
    _grow = numba.njit(_grow_clusters)
