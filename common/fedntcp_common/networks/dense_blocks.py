"""MONAI's DenseNet features for training, with the same parameters and the same result, but far less memory traffic.

In a dense block every layer normalises all the features before it. Their batch statistics are the same each time, and
only the scale and shift differ. So each feature is normalised once, into one buffer, and nothing is concatenated.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from fedntcp_common.networks.products import product


class SharedNormFeatures(nn.Sequential):
    """It keeps no running statistics: a federation measures those apart, at the averaged weights."""

    def forward(self, input: Tensor) -> Tensor:
        stages: list[Any] = list(self.children())
        convolution, norm, relu, pool = stages[:4]
        input = relu(norm(convolution(input)))
        with torch.autocast(input.device.type, enabled=False):  # which would turn the whole first block to float32
            features = pool(input).movedim(1, -1)
        for block, after in zip(stages[4::2], stages[5::2], strict=True):
            is_last = isinstance(after, nn.BatchNorm3d)
            features = _dense_block(block, features, after if is_last else after.norm)
            if not is_last:  # averaging before the 1x1x1 convolution leaves it an eighth of the work
                features = product(_halved(features), after.conv.weight.flatten(1))
        channels_first: Tensor = features.movedim(-1, 1)
        return channels_first


def _dense_block(block: Any, features: Tensor, last_norm: nn.BatchNorm3d) -> Tensor:
    """Channels last. The result has passed `last_norm` and a ReLU."""
    shared = _Shared(features.new_empty(features[..., 0].numel(), last_norm.num_features))

    def activated(newest: Tensor, norm: nn.BatchNorm3d) -> Tensor:
        normalised = batch_norm(newest.flatten(0, 3), None, None, training=True, eps=norm.eps)
        rows: Tensor = _Activate.apply(normalised, norm.weight, norm.bias, shared)  # type: ignore[no-untyped-call]
        return rows.view(*newest.shape[:4], -1)

    for layer in block:
        norm1, _, conv1, norm2, _, *rest = layer.layers
        rows = product(activated(features, norm1).flatten(0, 3), conv1.weight.flatten(1))
        rows = batch_norm(rows, None, None, norm2.weight, norm2.bias, training=True, eps=norm2.eps).relu_()
        features = rows.view(*features.shape[:4], -1).movedim(-1, 1)
        for convolution_or_dropout in rest:
            features = convolution_or_dropout(features)
        features = features.movedim(1, -1)
    return activated(features, last_norm)


def _halved(features: Tensor) -> Tensor:
    """Average pooling. Torch's own copies its input to another layout first."""
    z, y, x = (length // 2 for length in features.shape[1:4])
    cells = features[:, : 2 * z, : 2 * y, : 2 * x].reshape(len(features), z, 2, y, 2, x, 2, -1)
    if not cells.is_cpu:
        return cells.sum((2, 4, 6)) / 8
    for axis in (2, 3, 4):  # a processor is slow to sum over several short axes
        cells = torch.add(*cells.unbind(axis))
    return cells / 8


@dataclass
class _Shared:
    normalised: Tensor
    """(voxels, channels), filled from the left."""
    gradient: Tensor | None = None


class _Activate(torch.autograd.Function):
    """Adds the newest features to the buffer, and gives ReLU(scale * features + shift) for all so far.

    Going backwards, each layer adds to the shared gradient. A layer runs only after all later ones, which depend on it,
    so the gradient of its newest features is then complete.
    """

    @staticmethod
    def forward(ctx: Any, newest: Tensor, scale: Tensor, shift: Tensor, shared: _Shared) -> Tensor:
        ctx.shared, ctx.start = shared, len(scale) - newest.shape[1]
        normalised = shared.normalised[:, : len(scale)]
        normalised[:, ctx.start :] = newest
        output = torch.addcmul(shift.to(normalised.dtype), normalised, scale.to(normalised.dtype)).relu_()
        ctx.save_for_backward(scale, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        scale, output = ctx.saved_tensors
        shared, end = ctx.shared, len(scale)
        gradient = torch.ops.aten.threshold_backward(gradient, output, 0)
        if shared.gradient is None:
            shared.gradient = gradient * scale.to(gradient.dtype)
        else:
            shared.gradient[:, :end].addcmul_(gradient, scale.to(gradient.dtype))
        of_shift = gradient.sum(0)
        of_scale = gradient.mul_(shared.normalised[:, :end]).sum(0)
        return shared.gradient[:, ctx.start : end].contiguous(), of_scale, of_shift, None
