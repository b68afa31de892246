"""Training a network to predict the outcome: its batches, one round, and its batch-normalisation sums."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from fedntcp_client.networks.augmentation import augmented
from fedntcp_client.networks.descent import OptimiserStore, change_since, descend, make_optimiser, trial_speed
from fedntcp_client.networks.fastest import fastest_engine, first_alike, random_batch
from fedntcp_client.networks.heap import when_idle
from fedntcp_client.networks.learner import Batch, Learner
from fedntcp_common.io.heap import keep_freed_memory
from fedntcp_common.models.network import NetworkEquation
from fedntcp_common.models.network_specs import NetworkSpec, Recipe
from fedntcp_common.networks.architectures import build, initial_weights
from fedntcp_common.networks.definition import Architecture
from fedntcp_common.networks.engine import Engine, exact_engine
from fedntcp_common.networks.inference import centred_maps, scaled_maps
from fedntcp_common.networks.weights import statistic_names
from fedntcp_common.protocol.requests.networks import Speed
from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.variables.inputs import Patients


@dataclass(frozen=True)
class LocalTraining:
    spec: NetworkSpec
    recipe: Recipe
    equation: NetworkEquation
    patients: Patients
    outcome: Bools

    def train(
        self, epochs: int, rate_factor: float, oversampling: float, rng: np.random.Generator, store: OptimiserStore
    ) -> tuple[float, NDArray[np.float32]]:
        """The mean loss, and the change in the weights."""
        spec, recipe, architecture = self.spec, self.recipe, self.equation.architecture
        keep_freed_memory()  # every step allocates the same large buffers again
        plan = [rows for _ in range(epochs) for rows in self.epoch(oversampling, rng)]
        engine = fastest_engine(architecture, {len(rows) for rows in plan}, spec.precision)
        with engine.running(seed=int(rng.integers(2**63))):
            learner = _learner(architecture, recipe.dropout, engine)
            learner.load(self.equation.weights)
            network = learner.network
            optimiser = make_optimiser(network, spec.optimiser, recipe.learning_rate * rate_factor, recipe.weight_decay)
            store.restore(optimiser)
            loss = descend(learner, optimiser, self.batches(plan, engine, rng), spec.fedprox)
            store.keep(optimiser)
            return loss, change_since(network, self.equation.weights)

    def epoch(self, oversampling: float, rng: np.random.Generator) -> list[Ints]:
        """Every patient once and the events more often, in batches of nearly one size."""
        events = rng.permutation(np.flatnonzero(self.outcome))
        repeated = np.resize(events, round((oversampling - 1) * len(events)))
        rows = rng.permutation(np.concatenate([np.arange(len(self.outcome)), repeated]))
        size = self.recipe.batch_size
        return np.array_split(rows, min(math.ceil(len(rows) / size), len(rows) // min(size, 2)))

    def batches(self, plan: list[Ints], engine: Engine, rng: np.random.Generator) -> Iterator[Batch]:
        """Maps are read a batch at a time, so memory does not grow with the cohort."""
        terms = torch.tensor(self.equation.standardised(self.patients), dtype=torch.float32)
        target = torch.tensor(self.outcome, dtype=torch.float32)
        for rows in plan:
            maps = scaled_maps(self.equation, self.patients, rows, engine.device)
            yield Batch((augmented(maps, self.equation.architecture.maps, self.spec, rng), terms[rows]), target[rows])

    def layer_sums(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Of the activations and their squares, as prediction will meet them: no dropout, no augmentation."""
        engine = exact_engine()
        sums: dict[nn.Module, Tensor] = {}

        def add(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            assert (
                isinstance(layer, nn.BatchNorm3d) and layer.running_mean is not None and layer.running_var is not None
            )
            values = output.numel() // layer.num_features
            mean, variance = layer.running_mean.double(), layer.running_var.double() * (values - 1) / values
            sums[layer] = sums.get(layer, 0) + len(output) * torch.stack([mean, variance + mean**2])

        with engine.running(), torch.no_grad():
            network = engine.prepare(build(self.equation.architecture, self.equation.weights))
            names = (mean.rpartition(".")[0] for mean, _ in statistic_names(self.equation.weights))
            layers = [network.get_submodule(name) for name in names]
            for layer in layers:
                assert isinstance(layer, nn.BatchNorm3d)
                layer.momentum = 1.0  # its running statistics become those of the last batch
                layer.register_forward_hook(add)
            for rows in self.epoch(1.0, rng):
                network.features(centred_maps(self.equation, self.patients, rows, engine.device))
        first, second = torch.cat([sums[layer] for layer in layers], dim=1).cpu().numpy()
        return first, second


@lru_cache(maxsize=1)
def _learner(architecture: Architecture, dropout: float, engine: Engine) -> Learner:
    """Kept between rounds, which on a graphics card can be shorter than recording a pass."""
    network = build(architecture, initial_weights(architecture, seed=0), dropout)
    return Learner(network, engine, binary_cross_entropy_with_logits)


@when_idle
def _free_the_card() -> None:
    _learner.cache_clear()
    torch.cuda.empty_cache()


def measure_speed(spec: NetworkSpec, architecture: Architecture) -> Speed:
    """With the largest batch, so that a lack of memory shows before any training."""
    keep_freed_memory()
    size = max(spec.batch_size)
    engine = fastest_engine(architecture, {size}, spec.precision)
    return _speed(first_alike(architecture), spec.dropout[0], spec.optimiser, size, engine)


@cache
def _speed(architecture: Architecture, dropout: float, optimiser: str, batch_size: int, engine: Engine) -> Speed:
    with engine.running():
        learner = _learner(architecture, dropout, engine)
        standing_still = make_optimiser(learner.network, optimiser, 0.0, 0.0)
        return trial_speed(learner, standing_still, random_batch(architecture, batch_size))
