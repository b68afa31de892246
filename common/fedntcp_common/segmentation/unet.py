"""The segmentation network: from a CT in Hounsfield units to a logit for each organ in each voxel."""

import numpy as np
import torch
from monai.networks.nets.segresnet import SegResNet
from torch import Tensor, nn

from fedntcp_common.io.errors import InputError
from fedntcp_common.networks.engine import Engine, best_device
from fedntcp_common.networks.weights import Weights
from fedntcp_common.segmentation.model import Layout

_WINDOWS_HU = ((-120.0, 120.0), (-200.0, 1400.0), (-1000.0, 200.0))
"""Soft tissue, bone, and the borders with air."""
_RARE_LOGIT = -4.0
_EDGE_GAIN = 4.0


class Contourer(nn.Module):
    """It has no normalisation layer, so a voxel's result depends on its surroundings and not on the scan's extent.

    Each organ has a sigmoid of its own, so that one that a patient lacks can be left out of the loss. Every cube of
    eight voxels goes in and comes out as channels, which keeps the detail at an eighth of the convolutions' cost.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        organs, windows = len(layout.organs), len(_WINDOWS_HU)
        self.body = SegResNet(
            3, layout.channels, 8 * windows, 8 * organs, norm="", blocks_down=(1, 1, 1), blocks_up=(1, 1)
        )
        self.edges = nn.Parameter(torch.zeros(organs, windows))  # each voxel's own density sharpens a bone's outline
        nn.init.constant_(self.body.get_parameter("conv_final.2.conv.bias"), _RARE_LOGIT)

    def forward(self, ct_hu: Tensor) -> Tensor:
        seen = torch.cat([(2 * (ct_hu - low) / (high - low) - 1).clamp(-1, 1) for low, high in _WINDOWS_HU], dim=1)
        batch, _, z, y, x = seen.shape
        cubes = seen.reshape(batch, -1, z // 2, 2, y // 2, 2, x // 2, 2).permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(4)
        logits: Tensor = self.body(cubes.movedim(4, 1)).unflatten(1, (-1, 2, 2, 2))
        logits = logits.permute(0, 1, 5, 2, 6, 3, 7, 4).reshape(batch, -1, z, y, x)
        return logits + torch.einsum("ow,bwzyx->bozyx", _EDGE_GAIN * self.edges, seen)


def contouring_engine() -> Engine:
    """Always float32. On a processor, torch's own convolution is several times slower on a single small volume."""
    device = best_device()
    return Engine(device, tuned=device.type == "cpu")


def initial_weights(layout: Layout, seed: int) -> Weights:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return {name: tensor.numpy() for name, tensor in Contourer(layout).state_dict().items()}


def build(layout: Layout, weights: Weights) -> Contourer:
    with torch.random.fork_rng(devices=[]):
        network = Contourer(layout)
    expected = {name: (tuple(tensor.shape), np.dtype(np.float32)) for name, tensor in network.state_dict().items()}
    if {name: (array.shape, array.dtype) for name, array in weights.items()} != expected:
        raise InputError("The segmentation network's weights do not fit its layout. Copy the model's folder again.")
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return network
