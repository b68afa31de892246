"""A site's part of one round, for any network and any loss: gradient steps from the federation's weights."""

import errno
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedntcp_client.networks.learner import Batch, Learner
from fedntcp_common.io.files import replacing
from fedntcp_common.networks.weights import Weights, shapes_of, split, trainable_names
from fedntcp_common.protocol.requests.networks import Speed
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError

SGD_MOMENTUM = 0.9
_TRIAL_S = 0.1


def make_optimiser(network: nn.Module, name: str, learning_rate: float, weight_decay: float) -> torch.optim.Optimizer:
    """It steps views of the parameters, which take over their gradients."""
    parameters = list(network.parameters())
    views = [_channels_last(parameter.detach()) for parameter in parameters]

    def take_gradients(*_: object) -> None:
        for view, parameter in zip(views, parameters, strict=True):
            view.grad = None if parameter.grad is None else _channels_last(parameter.grad)
            parameter.grad = None

    optimiser: torch.optim.Optimizer
    if name == "adam":
        optimiser = torch.optim.Adam(views, learning_rate, weight_decay=weight_decay, fused=True)
    else:
        optimiser = torch.optim.SGD(views, learning_rate, SGD_MOMENTUM, weight_decay=weight_decay, fused=True)
    optimiser.register_step_pre_hook(take_gradients)
    return optimiser


def _channels_last(tensor: Tensor) -> Tensor:
    """On a processor, the fused optimisers make a slow copy of each gradient whose axes are not in memory's order."""
    return tensor.movedim(1, -1) if tensor.is_cpu and tensor.ndim == 5 else tensor


def _as_on_a_processor(state: Tensor) -> Tensor:
    """An optimiser's state is stored so, since a graphics card turns its axes much faster."""
    return state.movedim(1, -1) if not state.is_cpu and state.ndim == 5 else state


def descend(
    learner: Learner, optimiser: torch.optim.Optimizer, batches: Iterable[Batch], fedprox: float = 0.0
) -> float:
    """The mean loss of the samples. FedProx pulls each weight back towards where the round began."""
    weights = [parameter.detach() for parameter in learner.parameters]
    anchors = [weight.clone() for weight in weights if fedprox]
    total, samples = torch.zeros((), device=learner.engine.device), 0
    for batch in batches:
        total += learner.backpropagate(batch) * len(batch.target)  # read once, at the end, so that a GPU never waits
        samples += len(batch.target)
        if fedprox:
            gradients = [parameter.grad for parameter in learner.parameters if parameter.grad is not None]
            torch._foreach_add_(gradients, torch._foreach_sub(weights, anchors), alpha=fedprox)
        optimiser.step()
        optimiser.zero_grad()
    return total.item() / samples


def trial_speed(learner: Learner, optimiser: torch.optim.Optimizer, batch: Batch) -> Speed:
    """Of steps on one batch. The first also allocates and records, so it does not count."""
    descend(learner, optimiser, [batch])
    samples, start = 0, time.perf_counter()
    while (elapsed_s := time.perf_counter() - start) < _TRIAL_S or not samples:
        descend(learner, optimiser, [batch])
        samples += len(batch.target)
    return Speed(
        device="CPU" if learner.engine.device.type == "cpu" else "GPU",
        precision="bfloat16" if learner.engine.bfloat16 else "float32",
        sample_s=elapsed_s / samples,
    )


def change_since(network: nn.Module, start: Weights) -> NDArray[np.float32]:
    names = trainable_names(start)
    change = np.empty(sum(start[name].size for name in names), np.float32)
    parameters = dict(network.named_parameters())
    for name, piece in split(change, shapes_of(start, names)).items():
        np.subtract(parameters[name].detach().cpu().numpy(), start[name], out=piece)
    return change


@dataclass(frozen=True)
class OptimiserStore:
    """The optimiser's state never leaves the site. It is kept for one fit, as at the start and the end of a round."""

    folder: Path
    fit: str
    round: int

    def restore(self, optimiser: torch.optim.Optimizer) -> None:
        if self.round == 0:
            return
        try:
            saved = safetensors.numpy.load_file(self._path(self.round))
        except (FileNotFoundError, safetensors.SafetensorError):
            raise RefusalError(RefusalCode.TRAINING_LOST) from None
        parameters = optimiser.param_groups[0]["params"]
        for key, stored in saved.items():
            index, _, name = key.partition(".")
            parameter = parameters[int(index)]
            # The fused optimisers walk raw memory, so each state must be laid out like its parameter.
            like = parameter if name != "step" else torch.zeros((), device=parameter.device)
            optimiser.state[parameter][name] = state = torch.empty_like(like)
            _as_on_a_processor(state).copy_(torch.from_numpy(stored))

    def keep(self, optimiser: torch.optim.Optimizer) -> None:
        states = {
            f"{index}.{name}": _as_on_a_processor(value).contiguous().cpu().numpy()
            for index, parameter in enumerate(optimiser.param_groups[0]["params"])
            for name, value in optimiser.state[parameter].items()
        }
        for path in self.folder.glob("*.safetensors"):
            if path != self._path(self.round):
                path.unlink()
        with replacing(self._path(self.round + 1)) as draft:
            try:
                safetensors.numpy.save_file(states, draft)
            except safetensors.SafetensorError as error:  # such as a full disk
                raise OSError(errno.EIO, str(error)) from None
            draft.chmod(0o600)

    def _path(self, round: int) -> Path:
        return self.folder / f"{self.fit}-{round}.safetensors"
