"""From stored maps to a network's input, and to its logits."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fedntcp_common.dosimetry.map_definition import MAP_CEILING_GY
from fedntcp_common.io.errors import InputError
from fedntcp_common.networks.architectures import build
from fedntcp_common.networks.definition import Architecture
from fedntcp_common.networks.engine import exact_engine
from fedntcp_common.networks.weights import Weights
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.inputs import Patients

_VOXELS_IN_A_BATCH = 2**19


class TrainedNetwork(Protocol):
    @property
    def architecture(self) -> Architecture: ...

    @property
    def dose_scale_gy(self) -> float: ...

    @property
    def weights(self) -> Weights: ...

    def standardised(self, patients: Patients) -> Floats:
        """The terms that join the image features."""
        ...


def scaled_maps(equation: TrainedNetwork, patients: Patients, rows: Iterable[int], device: torch.device) -> Tensor:
    """With their margin, and the dose on the model's own scale."""
    definition = equation.architecture.maps
    stored = torch.from_numpy(np.stack([patients.maps(definition, row) for row in rows]))
    if device.type == "cuda":  # so that the copy does not wait for the card's last step
        stored = stored.pin_memory()
    maps = stored.to(device, non_blocking=True).float()
    for channel in definition.dose_channels:
        maps[:, channel].mul_(MAP_CEILING_GY / equation.dose_scale_gy).clamp_(max=1)
    return maps


def centred_maps(equation: TrainedNetwork, patients: Patients, rows: Iterable[int], device: torch.device) -> Tensor:
    z, y, x = equation.architecture.maps.box
    return scaled_maps(equation, patients, rows, device)[..., z, y, x]


def logits(equation: TrainedNetwork, patients: Patients) -> Floats:
    """Always in float32, so that a patient's risk does not depend on the site's computer."""
    engine = exact_engine()
    terms = torch.tensor(equation.standardised(patients), dtype=torch.float32)
    step = max(1, _VOXELS_IN_A_BATCH // int(np.prod(equation.architecture.maps.size)))
    result = np.zeros(len(terms))
    with engine.running(), torch.no_grad():
        network = engine.prepare(build(equation.architecture, equation.weights)).eval()
        for start in range(0, len(terms), step):
            rows = range(len(terms))[start : start + step]
            maps = centred_maps(equation, patients, rows, engine.device)
            result[rows] = engine.forward(network, maps, terms[rows]).cpu().numpy()
    if not np.isfinite(result).all():
        raise InputError("The network gives values that are not finite, so its weights are unusable. Train it again.")
    return result
