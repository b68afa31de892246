"""Muon (Jordan and others, 2024): each convolution's step is its momentum with all singular values brought near one.

A network without normalisation layers learns several times faster by it than by Adam. Torch's own takes no
convolution's kernel, and works in bfloat16, which most processors only emulate.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_ADAM_STEP = 0.2
"""The usual root mean square of Adam's step over its rate. Matching it lets one rate serve both."""
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Adam):
    """Parameters other than 3x3x3 kernels are left to Adam."""

    def __init__(self, parameters: Iterable[nn.Parameter], learning_rate: float) -> None:
        super().__init__(parameters, learning_rate, fused=True)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            if kernel.shape[2:] == (3, 3, 3):
                if not (state := self.state[kernel]):
                    state["momentum"] = torch.zeros_like(kernel)
                momentum = state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
                ahead = kernel.grad.lerp(momentum, _MOMENTUM).movedim(1, -1)
                rows = orthogonalised(ahead.flatten(1))
                rate = group["lr"] * _ADAM_STEP * max(rows.shape) ** 0.5
                kernel.sub_(rows.view(ahead.shape).movedim(-1, 1), alpha=rate)
                kernel.grad = None
        super().step()


def orthogonalised(rows: Tensor) -> Tensor:
    """Five Newton-Schulz steps. A kernel has few rows, so they are taken on the rows' small Gram matrix."""
    a, b, c = _NEWTON_SCHULZ
    rows = rows / (rows.norm() + 1e-12)
    gram = rows @ rows.T
    identity = transform = torch.eye(len(rows), device=rows.device)
    for _ in range(5):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        transform, gram = factor @ transform, factor @ gram @ factor
    return transform @ rows
