"""One round of a segmentation network's training at a site, with a loss over known organs only."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import logsigmoid

from fedntcp_client.networks.descent import OptimiserStore, change_since, descend, trial_speed
from fedntcp_client.networks.learner import Batch, Learner
from fedntcp_client.segmentation.muon import Muon
from fedntcp_client.segmentation.patches import UNKNOWN, Patches, patch_shape
from fedntcp_client.segmentation.samples import Sample
from fedntcp_common.io.heap import keep_freed_memory
from fedntcp_common.networks.weights import Weights
from fedntcp_common.protocol.requests.networks import Speed
from fedntcp_common.segmentation.model import SegmentationSpec
from fedntcp_common.segmentation.unet import build, contouring_engine, initial_weights

_BATCH_SIZE = 2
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
        factor = min((store.round + 1) / 2, 1, 2 * (1 - store.round / self.spec.rounds))
        with contouring_engine().running():
            learner = _learner(self.spec, weights, self.organs)
            optimiser = Muon(learner.parameters, self.spec.learning_rate * factor)
            store.restore(optimiser)
            loss = descend(learner, optimiser, self._batches(rng, learner.engine.device))
            store.keep(optimiser)
            return loss, change_since(learner.network, weights)

    def _batches(self, rng: np.random.Generator, device: torch.device) -> Iterator[Batch]:
        patches = Patches(self.spec.layout, self.organs, rng, device)
        for rows in np.array_split(rng.permutation(len(self.samples)), math.ceil(len(self.samples) / _BATCH_SIZE)):
            channels = torch.stack([patches.of(Sample.read(self.samples[row])) for row in rows])
            yield Batch((channels[:, :1],), channels[:, 1:])


def measure_speed(spec: SegmentationSpec) -> Speed:
    with contouring_engine().running():
        learner = _learner(spec, initial_weights(spec.layout, seed=0), {})
        ct_hu, target = (torch.rand(_BATCH_SIZE, channels, *patch_shape(spec)) for channels in (1, len(spec.organs)))
        return trial_speed(learner, Muon(learner.parameters, 0.0), Batch((ct_hu,), target))


def _learner(spec: SegmentationSpec, weights: Weights, mean_cc: Mapping[str, float]) -> Learner:
    keep_freed_memory()
    engine = contouring_engine()
    volumes_cc = torch.tensor([mean_cc.get(organ, math.inf) for organ in spec.organs], device=engine.device)
    smallness = (1 - torch.minimum(volumes_cc, volumes_cc[spec.mirrored]) / _SMALL_CC).clamp(min=0)
    return Learner(build(spec.layout, weights), engine, partial(partial_loss, smallness=smallness))


def partial_loss(logits: Tensor, target: Tensor, smallness: Tensor) -> Tensor:
    """Soft Dice and cross-entropy. An unknown organ adds nothing to the loss or to any gradient.

    Neither term has much gradient once a small organ is missed altogether, so its own voxels count once more.
    """
    logits, target = logits.flatten(2), target.flatten(2)
    known, target = target[..., 0] != UNKNOWN, target.clamp(min=0)
    found, log_found = logits.sigmoid(), logsigmoid(logits)
    overlap, sizes = (found * target).mean(-1), found.square().mean(-1) + target.square().mean(-1)
    dice = (2 * overlap + _SMOOTHING_SHARE) / (sizes + _SMOOTHING_SHARE)
    entropy = ((1 - target) * logits).mean(-1) - log_found.mean(-1)
    missed = -(log_found * target).mean(-1) / (target.mean(-1) + _SMOOTHING_SHARE)
    return ((1 - dice + _CROSS_ENTROPY_WEIGHT * entropy + _MISS_WEIGHT * smallness * missed) * known).mean()
