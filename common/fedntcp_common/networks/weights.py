"""A network's weights by torch's names, and the one order in which they become a vector."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[Any]]


def trainable_names(weights: Mapping[str, object]) -> list[str]:
    return sorted(name for name in weights if not name.endswith((".running_mean", ".running_var")))


def statistic_names(weights: Mapping[str, object]) -> list[tuple[str, str]]:
    """The mean and the variance of each batch normalisation."""
    layers = sorted(name.removesuffix(".running_mean") for name in weights if name.endswith(".running_mean"))
    return [(f"{layer}.running_mean", f"{layer}.running_var") for layer in layers]


def shapes_of(weights: Weights, names: Iterable[str]) -> dict[str, tuple[int, ...]]:
    return {name: weights[name].shape for name in names}


def split(vector: NDArray[Any], shapes: Mapping[str, tuple[int, ...]]) -> Weights:
    """Views of the vector."""
    pieces = np.split(vector, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
    return {name: piece.reshape(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
