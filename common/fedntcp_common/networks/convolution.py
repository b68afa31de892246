"""3D convolutions as matrix products, for processors. Tensors are channels-last in memory.

A processor's float32 convolution already runs near its peak, so a faster one needs fewer multiplications.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

# Winograd's F(4, 3), as in Lavin and Gray (2016): four outputs of a three-tap filter from six products.
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_FILTER_24THS = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))

_VOXELS_A_CHANNEL_FOR_WINOGRAD = 4
"""With fewer, transforming the weights costs more than it saves."""
_MOST_GATHERED_VOXELS = 1024
_THIN_VOXELS = 2
"""Where a side of the output is no longer, torch's bfloat16 kernels can give wrong gradients or end the process."""


class MatrixConv3d(nn.Conv3d):
    """Stands in for a convolution without bias, dilation or groups."""

    def forward(self, input: Tensor) -> Tensor:
        voxels = input.numel() // self.in_channels
        if self.kernel_size == (1, 1, 1):
            z, y, x = self.stride
            output = linear(input[:, :, ::z, ::y, ::x].movedim(1, -1), self.weight.flatten(1))
        elif torch.is_autocast_enabled("cpu"):
            return self._under_autocast(input)
        elif self.kernel_size != (3, 3, 3) or self.padding != (1, 1, 1):
            return super().forward(input).contiguous(memory_format=torch.channels_last_3d)
        elif self.stride == (1, 1, 1) and voxels >= _VOXELS_A_CHANNEL_FOR_WINOGRAD * self.out_channels:
            output = _winograd(input.movedim(1, -1), self.weight)
        elif voxels <= math.prod(self.stride) * _MOST_GATHERED_VOXELS:
            output = _gathered(input.movedim(1, -1), self.weight, self.stride)
        else:
            return super().forward(input)
        return output.movedim(-1, 1)

    def _under_autocast(self, input: Tensor) -> Tensor:
        if all(side > _THIN_VOXELS * step for side, step in zip(input.shape[2:], self.stride, strict=True)):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return self.forward(input.float()).bfloat16()


def _gathered(input: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """For small maps, where the library spends its time reordering the weights. Here they are read as they lie."""
    neighbours = _neighbours(tuple(input.shape[1:4]), stride)
    rows = pad(input.flatten(1, 3), (0, 0, 1, 0)).index_select(1, neighbours.flatten())
    return linear(rows.view(len(input), *neighbours.shape[:3], -1), weight.movedim(1, -1).flatten(1))


@cache
def _neighbours(shape: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    """For each output voxel, its 27 inputs counted from 1. Zero is padding."""
    index = pad(torch.arange(1, 1 + math.prod(shape)).view(shape), (1,) * 6)
    for axis, step in enumerate(stride):
        index = index.unfold(axis, 3, step)
    return index.contiguous()


def _winograd(input: Tensor, weight: Tensor) -> Tensor:
    """Winograd's algorithm along z and y needs a quarter of the multiplications. The taps along x are added after."""
    count, depth, height, width, channels = input.shape
    into_z, from_z = _transforms(depth, tiles_first=True)
    into_y, from_y = _transforms(height, tiles_first=False)
    filters = _filter_transform() @ weight.permute(2, 3, 4, 0, 1).reshape(9, -1)

    tiles = into_z @ input.movedim(0, 3).reshape(depth, -1)
    tiles = torch.bmm(into_y.expand(len(tiles), -1, -1), tiles.view(len(tiles), height, -1))
    slabs = tiles.view(len(tiles) // 6, 36, -1, width, count, channels)
    output: Tensor = _Products.apply(slabs, filters.view(36, -1, channels))  # type: ignore[no-untyped-call]
    output = torch.bmm(from_y.expand(len(tiles), -1, -1), output.view(len(tiles), len(into_y), -1))
    output = from_z @ output.flatten(1)
    return output.view(depth, height, width, count, -1).movedim(3, 0).contiguous()


class _Products(torch.autograd.Function):
    """The 36 products of each slab of tiles, with the three taps along x added up.

    Tiles are (slab, 36, line, x, batch, input channel), and filters (36, tap and output channel, input channel).
    A slab at a time stays in the processor's cache, and autograd would copy the filters for each.
    """

    @staticmethod
    def forward(ctx: Any, tiles: Tensor, filters: Tensor) -> Tensor:
        ctx.save_for_backward(tiles, filters)
        outputs = tiles.new_empty(*tiles.shape[:-1], filters.shape[1] // 3)
        for slab, output in zip(tiles, outputs, strict=True):
            left, middle, right = torch.bmm(slab.flatten(1, 3), filters.mT).view(*slab.shape[:-1], -1).chunk(3, dim=-1)
            output.copy_(middle)
            output[:, :, 1:] += left[:, :, :-1]
            output[:, :, :-1] += right[:, :, 1:]
        return outputs

    @staticmethod
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, Tensor]:
        tiles, filters = ctx.saved_tensors
        of_tiles, of_filters = torch.empty_like(tiles), torch.empty_like(filters)
        taps = tiles.new_zeros(*tiles.shape[1:-1], filters.shape[1])
        left, middle, right = taps.chunk(3, dim=-1)
        for number, gradient in enumerate(gradients):
            left[:, :, :-1] = gradient[:, :, 1:]
            middle.copy_(gradient)
            right[:, :, 1:] = gradient[:, :, :-1]
            torch.bmm(taps.flatten(1, 3), filters, out=of_tiles[number].flatten(1, 3))
            of_filters.baddbmm_(taps.flatten(1, 3).mT, tiles[number].flatten(1, 3), beta=min(number, 1))
        return of_tiles, of_filters


@cache
def _transforms(length: int, tiles_first: bool) -> tuple[Tensor, Tensor]:
    """Matrices that take a whole axis, with its padding, into tiles of six, and back."""
    tiles = math.ceil(length / 4)
    into, back = torch.zeros(tiles, 6, 4 * tiles + 2), torch.zeros(tiles, 6, 4 * tiles)
    for tile in range(tiles):
        into[tile, :, 4 * tile : 4 * tile + 6] = torch.tensor(_INPUT)
        back[tile, :, 4 * tile : 4 * tile + 4] = torch.tensor(_OUTPUT).T
    if not tiles_first:
        into, back = into.transpose(0, 1), back.transpose(0, 1)
    return into.flatten(0, 1)[:, 1 : 1 + length].contiguous(), back.flatten(0, 1)[:, :length].T.contiguous()


@cache
def _filter_transform() -> Tensor:
    along_one_axis = torch.tensor(_FILTER_24THS) / 24
    return torch.kron(along_one_axis, along_one_axis)
