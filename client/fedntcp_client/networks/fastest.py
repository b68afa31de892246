"""Choosing the fastest engine whose gradients agree with plain float32, on this computer and at these shapes."""

import logging
import math
import os
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from fedntcp_client.networks.gradient_check import CONVOLUTION_TOLERANCE, NETWORK_TOLERANCES, Trial
from fedntcp_client.networks.learner import Batch
from fedntcp_common.networks.architectures import build, initial_weights, skeleton
from fedntcp_common.networks.definition import Architecture
from fedntcp_common.networks.engine import Engine, best_device

_COPIES_OF_THE_WEIGHTS = 10
"""In the request, the network, its gradients, the optimiser, the update, its record and the reply."""
_COPIES_OF_THE_ACTIVATIONS = 1.5
"""The backward pass needs room of its own, and freed memory lies in pieces."""
_PROGRAM_BYTES = 8e8
_FEWEST_NORMALISED_VALUES = 16
"""Batch statistics of only a few values magnify rounding errors until they look like faults."""

_first_met: dict[tuple[str, float, tuple[int, ...]], Architecture] = {}

log = logging.getLogger(__name__)


def fastest_engine(architecture: Architecture, batch_sizes: set[int], precision: str) -> Engine:
    architecture, device = first_alike(architecture), best_device()
    if device.type == "cpu":
        _require_memory(architecture, max(batch_sizes))
    candidates = [Engine(device, tuned=True)]
    if precision == "auto" and has_bfloat16(device):
        candidates.insert(0, Engine(device, bfloat16=True, tuned=True))
    for engine in candidates:
        sizes_are_sound = (_convolutions_are_sound(engine, architecture, size) for size in batch_sizes)
        if _network_is_sound(engine, architecture) and all(sizes_are_sound):
            return engine
    return Engine(device)


def first_alike(architecture: Architecture) -> Architecture:
    """Networks that differ only in their clinical terms or in what their maps show can share one trial."""
    return _first_met.setdefault((architecture.kind, architecture.width, architecture.maps.shape), architecture)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    abilities = torch.cpu.get_capabilities()
    return any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def random_batch(architecture: Architecture, batch_size: int) -> Batch:
    generator = torch.Generator().manual_seed(0)
    maps = torch.rand(batch_size, *architecture.maps.shape, generator=generator)
    terms = torch.randn(batch_size, len(architecture.terms), generator=generator)
    return Batch((maps, terms), torch.randn(batch_size, generator=generator))


def trial(architecture: Architecture) -> Trial:
    weights = initial_weights(architecture, seed=0)
    return Trial(partial(build, architecture, weights), partial(random_batch, architecture))


@cache
def _network_is_sound(engine: Engine, architecture: Architecture) -> bool:
    batch_size = 1
    if architecture.kind == "densenet40":
        last_voxels = math.prod(side // 16 for side in architecture.maps.size)
        batch_size = max(3, math.ceil(_FEWEST_NORMALISED_VALUES / last_voxels))
    return _within(trial(architecture).network_error(engine, batch_size), NETWORK_TOLERANCES[engine.bfloat16], engine)


@cache
def _convolutions_are_sound(engine: Engine, architecture: Architecture, batch_size: int) -> bool:
    return _within(trial(architecture).convolution_error(engine, batch_size), CONVOLUTION_TOLERANCE, engine)


def _within(error: float, tolerance: float, engine: Engine) -> bool:
    if error > tolerance:
        path = "bfloat16" if engine.bfloat16 else "tuned float32"
        log.warning("The %s path gives wrong gradients for this network on this computer. A slower one is used.", path)
    return error <= tolerance


def _require_memory(architecture: Architecture, batch_size: int) -> None:
    """Linux promises memory that it lacks and then ends the process, so there the need is worked out beforehand."""
    if not hasattr(os, "sysconf"):
        return
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))  # a container's limit
    weights, activations = _bytes_of(architecture)
    needed = _PROGRAM_BYTES + _COPIES_OF_THE_WEIGHTS * weights + _COPIES_OF_THE_ACTIVATIONS * batch_size * activations
    if needed > available:
        raise MemoryError(f"training needs about {needed / 2**30:.1f} GiB, and there are {available / 2**30:.1f} GiB")


@cache
def _bytes_of(architecture: Architecture) -> tuple[int, int]:
    """The weights, and what one sample's forward pass keeps for the backward one."""
    network = skeleton(architecture)
    kept: dict[int, Tensor] = {}
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.setdefault(id(tensor), tensor), lambda t: t):
        network.features(torch.empty(2, *architecture.maps.shape, device="meta"))
    activations = sum(tensor.nbytes for tensor in kept.values() if not isinstance(tensor, torch.nn.Parameter))
    return sum(parameter.nbytes for parameter in network.parameters()), activations // 2
