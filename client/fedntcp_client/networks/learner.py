"""A network in training: the gradients of a batch, worked out afresh or replayed from a recording."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedntcp_common.networks.engine import Engine
from fedntcp_common.networks.weights import Weights


@dataclass(frozen=True)
class Batch:
    inputs: tuple[Tensor, ...]
    target: Tensor


@dataclass(frozen=True)
class _Recording:
    """The graph reads and writes these very tensors."""

    graph: torch.cuda.CUDAGraph
    batch: Batch
    loss: Tensor
    gradients: list[Tensor | None]


class Learner:
    """A graphics card runs a pass several times faster than Python can ask for its kernels.

    So there the tuned engine records the kernels once for each batch size, as a CUDA graph.
    """

    def __init__(self, network: nn.Module, engine: Engine, loss_of: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.network, self.engine = engine.prepare(network), engine
        self.parameters = list(network.parameters())
        self._loss_of = loss_of
        self._recordings: dict[int, _Recording] = {}

    def load(self, weights: Weights) -> None:
        """In place, so that the recordings stay good."""
        for name, parameter in self.network.named_parameters():
            parameter.detach().copy_(torch.tensor(weights[name]), non_blocking=True)

    def backpropagate(self, batch: Batch) -> Tensor:
        """Sets each parameter's `grad`. That and the loss last until the next call."""
        if self.engine.device.type != "cuda" or not self.engine.tuned:
            return self.run_passes(batch)
        size = len(batch.target)
        if size not in self._recordings:
            self._recordings[size] = self._record(batch)
        recording = self._recordings[size]
        for own, given in zip(_tensors(recording.batch), _tensors(batch), strict=True):
            own.copy_(given.detach(), non_blocking=True)
        recording.graph.replay()
        for parameter, gradient in zip(self.parameters, recording.gradients, strict=True):
            parameter.grad = gradient
        return recording.loss

    def run_passes(self, batch: Batch) -> Tensor:
        """The same without a recording, so that hooks see each layer."""
        for parameter in self.parameters:
            parameter.grad = None
        output = self.engine.forward(self.network, *batch.inputs)
        loss = self._loss_of(output, batch.target.to(self.engine.device, non_blocking=True))
        loss.backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    def _record(self, example: Batch) -> _Recording:
        device = self.engine.device
        *inputs, target = (tensor.detach().to(device, copy=True) for tensor in _tensors(example))
        batch, graph = Batch(tuple(inputs), target), torch.cuda.CUDAGraph()
        # One batch size runs at a time, so all can share their memory.
        pool = next((other.graph.pool() for other in self._recordings.values()), None)
        with torch.random.fork_rng(devices=[device]):  # dropout must not depend on which round did the recording
            self.run_passes(batch)  # cuDNN chooses its algorithms here, which it cannot do while recording
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                loss = self.run_passes(batch)
        return _Recording(graph, batch, loss, [parameter.grad for parameter in self.parameters])


def _tensors(batch: Batch) -> tuple[Tensor, ...]:
    return (*batch.inputs, batch.target)
