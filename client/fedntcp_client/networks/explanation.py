"""What a network saw in one patient, and where its risk comes from. All of it stays at the site."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedntcp_common.dosimetry.geometry import Voxels
from fedntcp_common.models.network import NetworkEquation
from fedntcp_common.networks.architectures import Classifier, build
from fedntcp_common.networks.engine import exact_engine
from fedntcp_common.networks.inference import centred_maps
from fedntcp_common.variables.inputs import Patients

_STEP_COUNTS = (32, 64, 128, 256)
_SHOWN_STAGES = {
    "rcnn": ("conv1", "conv2", "conv3", "conv4", "conv5"),
    "densenet40": ("relu0", "denseblock1", "denseblock2", "denseblock3"),
}


@dataclass(frozen=True)
class Explanation:
    """Arrays are ordered channel, z, y, x."""

    maps: Voxels
    stages: dict[str, Voxels]
    pooled: Voxels
    contributions: Voxels
    """Each voxel's part of the effect."""
    effect: float
    """The logit, less what the network gives for no dose (or, if it sees no dose, for empty maps)."""


def explain(equation: NetworkEquation, patients: Patients, row: int) -> Explanation:
    engine, architecture = exact_engine(), equation.architecture
    with engine.running():
        network = engine.prepare(build(architecture, equation.weights)).eval().requires_grad_(False)
        maps = centred_maps(equation, patients, [row], engine.device)
        terms = torch.from_numpy(equation.standardised(patients)[[row]]).to(maps)
        stages = dict(network.stages(maps))
        pooled = network.pooled(list(stages.values())[-1])
        baseline = maps.clone()
        baseline[:, architecture.maps.dose_channels or slice(None)] = 0
        contributions, effect = _integrated_gradients(network, baseline, maps, terms)
    shown = {
        name: _array(stages[name]) for name in _SHOWN_STAGES[architecture.kind] if stages[name][0, 0, 0].numel() > 1
    }
    return Explanation(_array(maps), shown, _array(pooled), _array(contributions).sum(axis=0), effect)


def _integrated_gradients(network: Classifier, baseline: Tensor, maps: Tensor, terms: Tensor) -> tuple[Tensor, float]:
    """The dose is raised from zero to the plan's, and each voxel is credited with the change that it causes."""
    effect = (network(maps, terms) - network(baseline, terms)).item()
    total, steps = torch.zeros_like(maps), 0
    for count in _STEP_COUNTS:  # each pass adds the midpoints of a finer division, until the parts add up
        for step in range(count):
            between = torch.lerp(baseline, maps, (step + 0.5) / count).requires_grad_()
            total += torch.autograd.grad(network(between, terms).sum(), between)[0]
        steps += count
        contributions = total * (maps - baseline) / steps
        if math.isclose(contributions.sum().item(), effect, rel_tol=0.05, abs_tol=0.02):
            break
    return contributions, effect


def _array(batch: Tensor) -> Voxels:
    return np.asarray(batch[0].cpu().numpy(), np.float32)
