"""Random patches of a patient's CT, with each organ's share of every voxel."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from fedntcp_client.segmentation.samples import FULL, Label, Sample
from fedntcp_common.segmentation.model import Layout
from fedntcp_common.segmentation.scan import BLOCK, TISSUE_HU
from fedntcp_common.statistics.arrays import Floats, Ints

UNKNOWN = -1.0
"""The target of an organ that a patient has no contour of."""

_PATCH_MM = np.array([96.0, 120.0, 120.0])
_ANYWHERE = 0.1
"""The share of patches that lie anywhere in the body, and not on an organ."""
_JITTER_MM, _DEGREES, _ZOOM = 9.0, 8.0, 0.1


def patch_shape(layout: Layout) -> tuple[int, ...]:
    return tuple(BLOCK * round(side_mm / layout.voxel_mm / BLOCK) for side_mm in _PATCH_MM)


@dataclass(frozen=True)
class Patches:
    layout: Layout
    taught: Container[str]
    rng: np.random.Generator
    device: torch.device

    def of(self, sample: Sample) -> Tensor:
        """The CT and then the organs, as channels. Turned, zoomed and, half the time, mirrored."""
        layout, rng, shape = self.layout, self.rng, np.array(patch_shape(self.layout))
        labels = {organ: label for organ, label in sample.labels.items() if organ in self.taught}
        centre = self._centre(sample, list(labels.values())) + rng.normal(0, _JITTER_MM / layout.voxel_mm, 3)
        turn = Rotation.from_euler("xyz", rng.uniform(-_DEGREES, _DEGREES, 3), degrees=True).as_matrix()
        turn *= rng.uniform(1 - _ZOOM, 1 + _ZOOM)
        mirrors = rng.random() < 0.5
        turn[:, 2] *= -1 if mirrors else 1

        reach, last = np.abs(turn) @ shape / 2 + 1, np.array(sample.ct_hu.shape) - 1
        start, end = (np.clip(centre + sign * reach, 0, last).astype(int) for sign in (-1, 1))
        size = end + 1 - start
        source = np.zeros((1 + len(layout.organs), *size), np.float32)
        _paste(source[0], sample.ct_hu, -start)
        for channel, index in enumerate(layout.mirrored if mirrors else range(len(layout.organs)), 1):
            if label := labels.get(layout.organs[index]):
                _paste(source[channel], label.shares, label.first - start)
            else:
                source[channel] = -FULL

        theta = np.column_stack([(turn * shape)[:, ::-1], 2 * (centre - start) + 1 - size]) / size[:, None]
        to_source = torch.tensor(theta[None, ::-1].astype(np.float32)).to(self.device, non_blocking=True)
        grid = affine_grid(to_source, [1, 1, *shape.tolist()], align_corners=False)
        values = torch.from_numpy(source[None]).to(self.device, non_blocking=True)
        patch = grid_sample(values, grid, padding_mode="border", align_corners=False)[0]
        unknown = patch[1:, :1, :1, :1] < 0
        patch[1:].mul_(2 / FULL).sub_(0.5).clamp_(0, 1)  # undoes the blur of two resamplings
        patch[1:] += unknown * UNKNOWN
        return patch

    def _centre(self, sample: Sample, labels: list[Label]) -> Floats:
        if self.rng.random() < _ANYWHERE or not labels:
            return self._random_voxel(sample.ct_hu[::4, ::4, ::4] > TISSUE_HU) * 4
        label = labels[self.rng.integers(len(labels))]
        return self._random_voxel(label.shares > FULL / 2) + label.first

    def _random_voxel(self, mask: NDArray[np.bool_]) -> Floats:
        chosen = self.rng.choice(np.flatnonzero(mask)) if mask.any() else 0
        return np.array(np.unravel_index(chosen, mask.shape), float)


def _paste(target: NDArray[np.float32], values: NDArray[np.generic], first: Ints) -> None:
    """`first` is where the values' first voxel lies in the target. What falls outside is dropped."""
    low, high = np.clip(first, 0, target.shape), np.clip(first + values.shape, 0, target.shape)
    if (high > low).all():
        target[tuple(map(slice, low, high))] = values[tuple(map(slice, low - first, high - first))]
