"""Comparing an engine's gradients with those of MONAI's own layers in float32, on random inputs.

A kernel can give wrong gradients for one shape alone, while its outputs look right.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedntcp_client.networks.learner import Batch, Learner
from fedntcp_common.networks.engine import Engine

CONVOLUTION_TOLERANCE = 0.02
"""Rounding to bfloat16 costs about 0.003."""
NETWORK_TOLERANCES = {False: 0.25, True: 3.0}
"""By whether it is bfloat16. Wide, since a rounding error that flips one ReLU changes every gradient before it."""


@dataclass(frozen=True)
class Trial:
    """A network to check, made afresh on each call, and a random batch whose target is the outputs' slope."""

    network: Callable[[], nn.Module]
    batch: Callable[[int], Batch]

    def network_error(self, engine: Engine, batch_size: int) -> float:
        """The largest error of any layer's gradient, as a share of its length. It tests the tuned layers' logic."""
        expected, found = (self._gradients(own, batch_size) for own in (Engine(engine.device), engine))
        # Some gradients are zero on paper, and so all rounding. They are judged beside the typical one.
        floor = torch.stack([gradient.norm() for gradient in expected]).median().item()
        return max(_error(*pair, floor) for pair in zip(expected, found, strict=True))

    def convolution_error(self, engine: Engine, batch_size: int) -> float:
        """The same for each convolution alone, from the very tensors that it met. Errors cannot pile up here."""
        inputs: dict[nn.Module, Tensor] = {}
        expected: dict[Tensor, Tensor] = {}
        errors = []

        def compare(
            layer: nn.Module, of_inputs: tuple[Tensor, ...] | Tensor, of_outputs: tuple[Tensor, ...] | Tensor
        ) -> None:
            assert isinstance(layer, nn.Conv3d)
            tensors = (
                tensor.detach().float().contiguous() for tensor in (of_outputs[0], inputs.pop(layer), layer.weight)
            )
            geometry = (layer.stride, layer.padding, layer.dilation, False, layer.output_padding, layer.groups)
            of_input, expected[layer.weight], _ = torch.ops.aten.convolution_backward(
                *tensors, None, *geometry, (True, True, False)
            )
            errors.append(_error(of_input, of_inputs[0]))

        def watch(network: nn.Module) -> None:
            for layer in network.modules():
                if isinstance(layer, nn.Conv3d):
                    layer.register_forward_pre_hook(lambda layer, given: inputs.update({layer: given[0]}))
                    layer.register_full_backward_hook(compare)

        found = self._gradients(engine, batch_size, watch)
        if not all(gradient.isfinite().all() for gradient in found):
            return math.inf
        return max(errors + [_error(gradient, weight.grad) for weight, gradient in expected.items()])

    def _gradients(
        self, engine: Engine, batch_size: int, watch: Callable[[nn.Module], None] | None = None
    ) -> list[Tensor]:
        with engine.running():
            network = self.network()
            for parameter in network.parameters():
                if not parameter.any():  # a scale of zero would hide every layer before it
                    nn.init.uniform_(parameter, 0.1, 0.5)
            learner, batch = (
                Learner(network, engine, lambda output, slope: (output * slope).sum()),
                self.batch(batch_size),
            )
            if watch:
                watch(network)
                batch.inputs[0].requires_grad_()
                learner.run_passes(batch)
            else:
                learner.backpropagate(batch)
        return [parameter.grad for parameter in network.parameters() if parameter.grad is not None]


def _error(expected: Tensor, found: Tensor | None, floor: float = 1e-30) -> float:
    error = math.inf if found is None else (found - expected).norm().item() / max(expected.norm().item(), floor)
    return math.inf if math.isnan(error) else error
