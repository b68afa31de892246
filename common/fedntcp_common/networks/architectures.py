"""The papers' two networks, from MONAI's parts. Each maps a batch of maps and of clinical terms to logits."""

import copy
import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from monai.networks.nets.densenet import DenseNet
from monai.networks.nets.resnet import ResNetBlock
from torch import Tensor, nn

from fedntcp_common.io.errors import InputError
from fedntcp_common.networks.definition import Architecture
from fedntcp_common.networks.weights import Weights


class Classifier(nn.Module):
    features: nn.Sequential
    head: nn.Module

    def pooled(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def stages(self, maps: Tensor) -> Iterator[tuple[str, Tensor]]:
        """The output of each named part of `features`."""
        for name, stage in self.features.named_children():
            yield name, (maps := stage(maps)).clone()  # a later stage may work in place

    def forward(self, maps: Tensor, terms: Tensor) -> Tensor:
        """Both papers end in a softmax over two classes, which is the sigmoid of this difference."""
        pooled = self.pooled(self.features(maps)).flatten(1).to(terms.dtype)
        with torch.autocast(maps.device.type, enabled=False):
            classes: Tensor = self.head(torch.cat([pooled, terms], dim=1))
        return classes[:, 1] - classes[:, 0]


class DenseNet40(Classifier):
    def __init__(self, architecture: Architecture, dropout: float) -> None:
        super().__init__()
        stock = DenseNet(
            spatial_dims=3,
            in_channels=len(architecture.maps.channels),
            out_channels=2,
            init_features=round(64 * architecture.width),
            growth_rate=round(32 * architecture.width),
            block_config=(12, 12, 12),
            dropout_prob=dropout,
        )
        self.features = stock.features
        self.head = out = stock.class_layers.get_submodule("out")
        if architecture.terms:
            assert isinstance(out, nn.Linear)
            joined = out.in_features + len(architecture.terms)
            self.head = nn.Sequential(nn.Linear(joined, 64), nn.ReLU(), nn.Linear(64, 2))

    def pooled(self, features: Tensor) -> Tensor:
        return features.relu().mean(dim=(2, 3, 4), keepdim=True)


class Rcnn(Classifier):
    """Group normalisation, since the paper's batches of one patient have no batch statistics."""

    def __init__(self, architecture: Architecture, dropout: float) -> None:
        super().__init__()
        channels = round(64 * architecture.width)
        groups = math.gcd(channels, max(1, channels // 4))
        stem = nn.Conv3d(len(architecture.maps.channels), channels, (3, 7, 7), (1, 2, 2), (1, 3, 3), bias=False)
        self.features = nn.Sequential()
        self.features.add_module("conv1", nn.Sequential(stem, nn.GroupNorm(groups, channels), nn.ReLU(inplace=True)))
        self.features.add_module("conv2", _stage(channels, channels, (1, 2, 2), groups))
        for number in (3, 4, 5):
            self.features.add_module(f"conv{number}", _stage(channels, channels := 2 * channels, (2, 2, 2), groups))
        planes = math.ceil(architecture.maps.size[2] / 8)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(channels * planes, 2))
        for module in self.modules():
            if isinstance(module, nn.Conv3d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif isinstance(module, ResNetBlock):
                nn.init.zeros_(module.bn2.weight)  # each block starts as its shortcut, which steadies the first steps

    def pooled(self, features: Tensor) -> Tensor:
        return features.mean(dim=(3, 4), keepdim=True)


def _stage(inputs: int, outputs: int, stride: tuple[int, int, int], groups: int) -> nn.Sequential:
    """The paper's five convolutions: a 1x1x1 shortcut, and two blocks of two 3x3x3."""
    shortcut = nn.Sequential(nn.Conv3d(inputs, outputs, 1, stride, bias=False), nn.GroupNorm(groups, outputs))
    norm = ("group", {"num_groups": groups})
    first = ResNetBlock(inputs, outputs, stride=stride, downsample=shortcut, norm=norm)  # type: ignore[arg-type]
    return nn.Sequential(first, ResNetBlock(outputs, outputs, norm=norm))


def _construct(architecture: Architecture, dropout: float) -> Classifier:
    return {"densenet40": DenseNet40, "rcnn": Rcnn}[architecture.kind](architecture, dropout)


def skeleton(architecture: Architecture, dropout: float = 0.0) -> Classifier:
    """Shapes without storage."""
    return copy.deepcopy(_template(architecture, dropout))  # far quicker than MONAI's layer factories


@lru_cache(maxsize=8)
def _template(architecture: Architecture, dropout: float) -> Classifier:
    with torch.device("meta"):
        return _construct(architecture, dropout)


def initial_weights(architecture: Architecture, seed: int) -> Weights:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return {name: tensor.numpy() for name, tensor in _tensors(_construct(architecture, 0.0)).items()}


def build(architecture: Architecture, weights: Weights, dropout: float = 0.0) -> Classifier:
    """On the processor, with its own copy of the weights."""
    network = skeleton(architecture, dropout)
    expected = {name: (tuple(tensor.shape), np.dtype(np.float32)) for name, tensor in _tensors(network).items()}
    if {name: (array.shape, array.dtype) for name, array in weights.items()} != expected:
        raise InputError("The network's weights do not fit its architecture. Copy the model's folder again.")
    counters = {name: torch.tensor(0) for name in network.state_dict() if name not in expected}
    network.load_state_dict(counters | {name: torch.tensor(array) for name, array in weights.items()}, assign=True)
    return network


def _tensors(network: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()}
