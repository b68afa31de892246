"""One round of a segmentation network's training at a site: random patches, and a loss over known organs only."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, grid_sample, logsigmoid

from fedntcp_client.contouring.samples import FULL, Sample
from fedntcp_client.heap import keep_freed_memory
from fedntcp_client.networks.descent import OptimiserStore, change_since, descend, make_optimiser
from fedntcp_client.networks.learner import Batch, Learner
from fedntcp_common.arrays import Floats
from fedntcp_common.contouring.model import SegmentationSpec
from fedntcp_common.contouring.scan import BLOCK, TISSUE_HU
from fedntcp_common.contouring.unet import build, contouring_engine
from fedntcp_common.networks.weights import Weights

UNKNOWN = -1.0
"""The target of an organ that a patient has no contour of."""

_PATCH_MM = np.array([96.0, 120.0, 120.0])
_ANYWHERE = 0.1
"""The share of patches that lie anywhere in the body, and not on an organ."""
_JITTER_MM, _DEGREES, _ZOOM = 9.0, 8.0, 0.1
_SMOOTHING_SHARE, _CROSS_ENTROPY_WEIGHT = 0.0005, 5.0
_SMALL_CC, _MISS_WEIGHT = 20.0, 0.3


@dataclass(frozen=True)
class LocalSegmentation:
    spec: SegmentationSpec
    samples: Sequence[Path]
    organs: Mapping[str, float]
    """Those that the site teaches, with their mean volumes in cc."""

    def train(
        self, weights: Weights, rng: np.random.Generator, store: OptimiserStore
    ) -> tuple[float, NDArray[np.float32]]:
        """The mean loss, and the change in the weights. The rate rises at first, and falls in the second half."""
        keep_freed_memory()
        factor = min((store.round + 1) / 2, 1, 2 * (1 - store.round / self.spec.rounds))
        engine = contouring_engine()
        volumes_cc = torch.tensor(
            [self.organs.get(organ, math.inf) for organ in self.spec.organs], device=engine.device
        )
        smallness = (1 - torch.minimum(volumes_cc, volumes_cc[self.spec.mirrored]) / _SMALL_CC).clamp(min=0)
        with engine.running():
            network = build(self.spec.layout, weights)
            learner = Learner(network, engine, partial(partial_loss, smallness=smallness))
            optimiser = make_optimiser(network, "adam", self.spec.learning_rate * factor, 0.0)
            store.restore(optimiser)
            loss = descend(learner, optimiser, self._batches(rng))
            store.keep(optimiser)
            return loss, change_since(network, weights)

    def _batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        for row in rng.permutation(len(self.samples)):
            ct_hu, target = self.patch(Sample.read(self.samples[row]), rng)
            yield Batch((ct_hu,), target)

    def patch(self, sample: Sample, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Turned, zoomed and, half the time, mirrored."""
        spec = self.spec
        labels = {organ: label for organ, label in sample.labels.items() if organ in self.organs}
        if rng.random() < _ANYWHERE or not labels:
            centre = _random_voxel(sample.ct_hu[::4, ::4, ::4] > TISSUE_HU, rng) * 4
        else:
            label = list(labels.values())[rng.integers(len(labels))]
            centre = _random_voxel(label.shares > FULL / 2, rng) + label.first
        centre += rng.normal(0, _JITTER_MM / spec.voxel_mm, 3)
        turn = Rotation.from_euler("xyz", rng.uniform(-_DEGREES, _DEGREES, 3), degrees=True).as_matrix()
        turn *= rng.uniform(1 - _ZOOM, 1 + _ZOOM)
        mirrors = rng.random() < 0.5
        turn[:, 2] *= -1 if mirrors else 1
        shape = BLOCK * np.round(_PATCH_MM / spec.voxel_mm / BLOCK).astype(int)
        offsets = torch.stack(torch.meshgrid(*(torch.arange(n) - (n - 1) / 2 for n in shape), indexing="ij"), -1)
        points = offsets @ torch.tensor(turn.T, dtype=torch.float32) + torch.tensor(centre, dtype=torch.float32)

        target = torch.full((1, len(spec.organs), *shape), UNKNOWN)
        for organ, label in labels.items():
            shares = _sampled(label.shares, points - torch.tensor(label.first), "zeros") / FULL
            target[0, spec.organs.index(organ)] = (2 * shares - 0.5).clamp(0, 1)  # undoes the blur of two resamplings
        return _sampled(sample.ct_hu, points, "border")[None, None], target[:, spec.mirrored] if mirrors else target


def _random_voxel(mask: NDArray[np.bool_], rng: np.random.Generator) -> Floats:
    chosen = rng.choice(np.flatnonzero(mask)) if mask.any() else 0
    return np.array(np.unravel_index(chosen, mask.shape), float)


def _sampled(values: NDArray[np.generic], points: Tensor, beyond: str) -> Tensor:
    """`points` are indices, with a last axis of z, y and x."""
    grid = ((2 * points + 1) / torch.tensor(values.shape) - 1).flip(-1)
    source = torch.from_numpy(values.astype(np.float32))
    return grid_sample(source[None, None], grid[None], padding_mode=beyond, align_corners=False)[0, 0]


def partial_loss(logits: Tensor, target: Tensor, smallness: Tensor) -> Tensor:
    """Soft Dice and cross-entropy. An unknown organ adds nothing to the loss or to any gradient.

    Neither term has much gradient once a small organ is missed altogether, so its own voxels count once more.
    """
    logits, target = logits.flatten(2), target.flatten(2)
    known, target, found = target[..., 0] != UNKNOWN, target.clamp(min=0), logits.sigmoid()
    overlap, sizes = (found * target).mean(-1), (found.square() + target.square()).mean(-1)
    dice = (2 * overlap + _SMOOTHING_SHARE) / (sizes + _SMOOTHING_SHARE)
    entropy = binary_cross_entropy_with_logits(logits, target, reduction="none").mean(-1)
    missed = -(logsigmoid(logits) * target).mean(-1) / (target.mean(-1) + _SMOOTHING_SHARE)
    return ((1 - dice + _CROSS_ENTROPY_WEIGHT * entropy + _MISS_WEIGHT * smallness * missed) * known).mean()
