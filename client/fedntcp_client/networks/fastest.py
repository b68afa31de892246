"""Choosing the fastest engine whose gradients agree with plain float32, on this computer and at these shapes.

A kernel can be wrong for one shape alone while the outputs look right, so nothing is taken on trust.
"""

import logging
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from fedntcp_common.models.network import Architecture
from fedntcp_common.networks.architectures import build, initial_weights, skeleton
from fedntcp_common.networks.engine import Engine, best_device

log = logging.getLogger(__name__)

TOLERANCES = {False: 0.05, True: 0.8}
"""By whether it is bfloat16: the largest error of any layer's gradient, as a share of its length."""


def fastest_engine(architecture: Architecture, batch_sizes: set[int], precision: str) -> Engine:
    device = best_device()
    if device.type == "cpu":
        _require_memory(architecture, max(batch_sizes))
    candidates = [Engine(device, tuned=True)]
    if precision == "auto" and has_bfloat16(device):
        candidates.insert(0, Engine(device, bfloat16=True, tuned=True))
    sound = (engine for engine in candidates if all(_is_sound(engine, architecture, size) for size in batch_sizes))
    return next(sound, Engine(device))


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    abilities = torch.cpu.get_capabilities()
    return any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def random_inputs(architecture: Architecture, batch_size: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    maps = torch.rand(batch_size, *architecture.maps.shape, generator=generator)
    return maps, torch.randn(batch_size, len(architecture.terms), generator=generator)


def gradient_error(engine: Engine, architecture: Architecture, batch_size: int) -> float:
    """Infinite where a gradient is not finite."""
    expected, found = (_gradients(own, architecture, batch_size) for own in (Engine(engine.device), engine))
    # Some gradients are zero on paper, and so all rounding. They are judged beside the typical one.
    floor = torch.stack([gradient.norm() for gradient in expected]).median()
    errors = [(a - b).norm() / torch.maximum(a.norm(), floor) for a, b in zip(expected, found, strict=True)]
    return torch.stack(errors).nan_to_num(math.inf, math.inf).max().item()


@cache
def _is_sound(engine: Engine, architecture: Architecture, batch_size: int) -> bool:
    error = gradient_error(engine, architecture, batch_size)
    if error > TOLERANCES[engine.bfloat16]:
        path = f"{'bfloat16' if engine.bfloat16 else 'tuned float32'} path"
        log.warning("The %s gives wrong gradients here for batches of %d, so a slower one is used.", path, batch_size)
        return False
    return True


def _gradients(engine: Engine, architecture: Architecture, batch_size: int) -> Iterable[Tensor]:
    weights = initial_weights(architecture, seed=0)
    for array in weights.values():
        if array.ndim == 1 and not array.any():  # a scale of zero would hide every layer before it
            array += 0.3
    with engine.running():
        network = engine.prepare(build(architecture, weights))
        logits = engine.forward(network, *random_inputs(architecture, batch_size))
        signs = torch.arange(batch_size, device=engine.device) % 2 * 2 - 1.0
        return torch.autograd.grad(logits @ signs, list(network.parameters()))


@cache
def _require_memory(architecture: Architecture, batch_size: int) -> None:
    """Linux promises memory that it lacks and then ends the process, so there the need is worked out beforehand."""
    if not hasattr(os, "sysconf"):
        return
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))  # a container's limit
    network = skeleton(architecture)
    kept: dict[int, Tensor] = {}
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.setdefault(id(tensor), tensor), lambda t: t):
        network.features(torch.empty(batch_size, *architecture.maps.shape, device="meta"))
    needed = sum(tensor.nbytes for tensor in kept.values()) + 8 * sum(p.nbytes for p in network.parameters())
    if needed > available:
        raise MemoryError(f"training needs about {needed / 2**30:.1f} GiB, and there are {available / 2**30:.1f} GiB")
