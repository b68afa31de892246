"""Matrix products for training, by the quicker of torch's two libraries."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_FEWEST_MULTIPLICATIONS = 2**22
"""A call of oneDNN costs more to set up."""


def product(rows: Tensor, weight: Tensor) -> Tensor:
    """As `linear`. In float32 that calls MKL, which on AMD's processors with AVX-512 has half of oneDNN's speed."""
    in_float32 = rows.is_cpu and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (HAS_AVX512 and in_float32 and rows.numel() * len(weight) >= _FEWEST_MULTIPLICATIONS):
        return linear(rows, weight)
    output: Tensor = _OneDnnProduct.apply(rows.flatten(0, -2), weight)  # type: ignore[no-untyped-call]
    return output.view(*rows.shape[:-1], -1)


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows := rows.contiguous(), weight := weight.contiguous())
        return _linear(rows, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        rows, weight = ctx.saved_tensors
        return _linear(gradient, weight.T), _linear(gradient.T, rows.T)


def _linear(rows: Tensor, weight: Tensor) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")
    return output
