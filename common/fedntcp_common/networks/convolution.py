"""3D convolutions as matrix products, for processors. Tensors are channels-last in memory.

A processor's float32 convolution already runs near its peak, so a faster one needs fewer multiplications.
"""

import math
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from fedntcp_common.networks.products import HAS_AVX512, product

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
_MOST_GATHERED_VOXELS_A_CHANNEL = 16
"""With more, gathering costs more than reordering the weights."""
_MOST_GATHERED_VOXELS = 2048
_THIN_VOXELS = 2
"""Where a side of the output is no longer, torch's bfloat16 kernels can give wrong gradients or end the process."""


class MatrixConv3d(nn.Conv3d):
    """Stands in for a convolution without bias, dilation or groups."""

    def forward(self, input: Tensor) -> Tensor:
        voxels = input.numel() // self.in_channels
        if self.kernel_size == (1, 1, 1):
            z, y, x = self.stride
            output = product(input.movedim(1, -1)[:, ::z, ::y, ::x], self.weight.flatten(1))
        elif torch.is_autocast_enabled("cpu"):
            return self._under_autocast(input)
        elif self.kernel_size != (3, 3, 3) or self.padding != (1, 1, 1):
            return super().forward(input).contiguous(memory_format=torch.channels_last_3d)
        elif self._suits_winograd(voxels):
            output = _winograd(input.movedim(1, -1), self.weight)
        elif voxels <= math.prod(self.stride) * min(
            _MOST_GATHERED_VOXELS_A_CHANNEL * self.out_channels, _MOST_GATHERED_VOXELS
        ):
            output = _gathered(input.movedim(1, -1), self.weight, self.stride)
        else:
            return super().forward(input)
        return output.movedim(-1, 1)

    def _suits_winograd(self, voxels: int) -> bool:
        """With AVX-512, a layer with fewer outputs than inputs loses in the transforms what it saves in products."""
        if self.stride != (1, 1, 1) or (HAS_AVX512 and self.out_channels < self.in_channels):
            return False
        return voxels >= _VOXELS_A_CHANNEL_FOR_WINOGRAD * self.out_channels

    def _under_autocast(self, input: Tensor) -> Tensor:
        if all(side > _THIN_VOXELS * step for side, step in zip(input.shape[2:], self.stride, strict=True)):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return self.forward(input.float()).bfloat16()


def _gathered(input: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """For small maps, where the library spends its time reordering the weights. Here they are read as they lie."""
    neighbours = _neighbours(tuple(input.shape[1:4]), stride)
    rows = pad(input.flatten(1, 3), (0, 0, 1, 0)).index_select(1, neighbours.flatten())
    return product(rows.view(len(input), *neighbours.shape[:3], -1), weight.movedim(1, -1).flatten(1))


@cache
def _neighbours(shape: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    """For each output voxel, its 27 inputs counted from 1. Zero is padding."""
    index = pad(torch.arange(1, 1 + math.prod(shape)).view(shape), (1,) * 6)
    for axis, step in enumerate(stride):
        index = index.unfold(axis, 3, step)
    return index.contiguous()


def _winograd(input: Tensor, weight: Tensor) -> Tensor:
    """Winograd's algorithm along z and y needs a quarter of the multiplications. Along x it is a plain filter."""
    count, depth, height, width, channels = input.shape
    (into_z, from_z), (into_y, from_y) = _transforms(depth), _transforms(height)
    filters = _filter_transform() @ weight.permute(2, 3, 0, 4, 1).reshape(9, -1)

    tiles = torch.bmm(into_z.expand(count, -1, -1), input.reshape(count, depth, -1))
    tiles = torch.bmm(into_y.expand(count * len(into_z), -1, -1), tiles.view(-1, height, width * channels))
    # Each of a tile's 36 places is one group of a convolution along x.
    tiles = tiles.view(-1, 6, len(into_y) // 6, 6, width, channels).permute(0, 2, 4, 1, 3, 5).flatten(3)
    output = conv2d(tiles.movedim(-1, 1), filters.view(-1, 1, 3, channels).movedim(-1, 1), padding=(0, 1), groups=36)
    output = torch.unflatten(output.movedim(1, -1), 3, (6, 6, -1)).permute(0, 3, 1, 4, 2, 5)
    output = torch.bmm(from_y.expand(count * len(into_z), -1, -1), output.reshape(count * len(into_z), len(into_y), -1))
    output = torch.bmm(from_z.expand(count, -1, -1), output.view(count, len(into_z), -1))
    return output.view(count, depth, height, width, -1)


@cache
def _transforms(length: int) -> tuple[Tensor, Tensor]:
    """Matrices that take a whole axis, with its padding, into tiles of six, and back."""
    tiles = math.ceil(length / 4)
    into, back = torch.zeros(tiles, 6, 4 * tiles + 2), torch.zeros(tiles, 6, 4 * tiles)
    for tile in range(tiles):
        into[tile, :, 4 * tile : 4 * tile + 6] = torch.tensor(_INPUT)
        back[tile, :, 4 * tile : 4 * tile + 4] = torch.tensor(_OUTPUT).T
    return into.flatten(0, 1)[:, 1 : 1 + length].contiguous(), back.flatten(0, 1)[:, :length].T.contiguous()


@cache
def _filter_transform() -> Tensor:
    along_one_axis = torch.tensor(_FILTER_24THS) / 24
    return torch.kron(along_one_axis, along_one_axis)
