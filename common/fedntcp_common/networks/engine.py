"""Where and how a network runs: the device, the precision, and whether its layers are the tuned ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from fedntcp_common.networks.architectures import DenseNet40
from fedntcp_common.networks.convolution import MatrixConv3d
from fedntcp_common.networks.dense_blocks import SharedNormFeatures
from fedntcp_common.networks.group_norm import ChannelsLastGroupNorm

N = TypeVar("N", bound=nn.Module)

_NO_MEMORY = ("allocate memory", "not enough memory", "out of memory", "bad_alloc")


@dataclass(frozen=True)
class Engine:
    device: torch.device
    bfloat16: bool = False
    """Activations only. Weights, gradients and the optimiser stay in float32."""
    tuned: bool = False
    """For training only. Otherwise MONAI's layers run as they are."""

    def prepare(self, network: N) -> N:
        network.to(self.device)
        if self.tuned:
            for parameter in network.parameters():
                parameter.data = self._laid_out(parameter.data)
            for module in network.modules():
                if type(module) is nn.Conv3d and module.bias is None and self.device.type == "cpu":
                    module.__class__ = MatrixConv3d
                elif type(module) is nn.GroupNorm and self.device.type == "cpu":
                    module.__class__ = ChannelsLastGroupNorm
                elif isinstance(module, DenseNet40):
                    module.features.__class__ = SharedNormFeatures
        return network

    def forward(self, network: nn.Module, *inputs: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            output: Tensor = network(*(self._laid_out(tensor.to(self.device, non_blocking=True)) for tensor in inputs))
        return output

    @contextmanager
    def running(self, seed: int = 0) -> Iterator[None]:
        """Seeds torch for the block alone, and turns each of its ways to run out of memory into MemoryError."""
        on_gpu = self.device.type == "cuda"
        with (
            torch.random.fork_rng(devices=[self.device] if on_gpu else []),
            torch.backends.cudnn.flags(enabled=True, benchmark=self.tuned, allow_tf32=False),
        ):
            torch.manual_seed(seed)
            try:
                yield
            except RuntimeError as error:
                if isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in _NO_MEMORY):
                    raise MemoryError(str(error)) from None
                raise

    def _laid_out(self, tensor: Tensor) -> Tensor:
        return tensor.to(memory_format=torch.channels_last_3d) if self.tuned and tensor.ndim == 5 else tensor


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def exact_engine() -> Engine:
    return Engine(best_device())
