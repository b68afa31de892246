"""Group normalisation for processors, where torch's backward pass is slow on channels-last maps."""

from typing import Any

import torch
from torch import Tensor, nn


class ChannelsLastGroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _GroupNorm.apply(input, self.weight, self.bias, self.num_groups, self.eps)  # type: ignore[no-untyped-call]
        return output


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, scale: Tensor, shift: Tensor, groups: int, eps: float) -> Tensor:
        # An axis of length one can have any stride, from which torch may guess the wrong layout. This resets them.
        input = input.movedim(1, -1).flatten().view(len(input), *input.shape[2:], -1).movedim(-1, 1)
        count, channels, voxels = len(input), len(scale), input[0, 0].numel()
        output, mean, inverse_sd = torch.native_group_norm(input, scale, shift, count, channels, voxels, groups, eps)
        ctx.save_for_backward(input, scale, mean, inverse_sd)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        input, scale, *of_groups = ctx.saved_tensors
        members = len(scale) // of_groups[0].shape[1]
        mean, inverse_sd = (values.repeat_interleave(members, dim=1) for values in of_groups)
        rows, slopes = (maps.movedim(1, -1).flatten(1, 3).contiguous() for maps in (input, gradient))
        sums = [_channel_sums(*sample) for sample in zip(slopes, rows, mean, inverse_sd, strict=True)]
        of_scale, of_shift = map(torch.stack, zip(*sums, strict=True))

        def group_mean(totals: Tensor) -> Tensor:
            means: Tensor = (scale * totals).view(len(totals), -1, members).mean(2) / rows.shape[1]
            return means.repeat_interleave(members, dim=1)

        per_input = -(inverse_sd**2) * group_mean(of_scale)
        constant = -per_input * mean - inverse_sd * group_mean(of_shift)
        per_slope, per_input, constant = (x[:, None].to(rows.dtype) for x in (inverse_sd * scale, per_input, constant))
        of_rows = torch.addcmul(constant, rows, per_input).addcmul_(slopes, per_slope)
        return torch.unflatten(of_rows, 1, input.shape[2:]).movedim(-1, 1), of_scale.sum(0), of_shift.sum(0), None, None


def _channel_sums(slopes: Tensor, rows: Tensor, mean: Tensor, inverse_sd: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the scale and the shift. Batch normalisation's kernel gives both in one pass."""
    _, of_scale, of_shift = torch.ops.aten.native_batch_norm_backward(
        slopes, rows, torch.ones_like(mean), None, None, mean, inverse_sd, True, 0.0, (False, True, True)
    )
    return of_scale, of_shift
