"""Many float32 tensors to or from a graphics card in one copy. A DenseNet's hundreds would each wait for the card."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def fill(tensors: Sequence[Tensor], arrays: Sequence[NDArray[Any]]) -> None:
    """Each tensor keeps its place and its layout in memory."""
    device, sizes = tensors[0].device, [tensor.numel() for tensor in tensors]
    joined = torch.empty(sum(sizes), pin_memory=device.type == "cuda")
    np.concatenate(arrays, axis=None, out=joined.numpy())
    pieces = joined.to(device, non_blocking=True).split_with_sizes(sizes)
    with torch.no_grad():
        for tensor, piece in zip(tensors, pieces, strict=True):
            tensor.copy_(piece.view_as(tensor))


def as_vector(tensors: Sequence[Tensor]) -> NDArray[np.float32]:
    """One after the other, each in C order."""
    with torch.no_grad():
        joined = torch.cat([tensor.flatten() for tensor in tensors])
    return (torch.empty(len(joined), pin_memory=True).copy_(joined) if joined.is_cuda else joined).numpy()
