"""Feature weighting by neighbourhood component analysis (Yang, Wang and Zuo 2012), on block centroids.

Each centroid picks a neighbour with a chance that falls with their weighted distance. The weights maximise the mean
chance of one with the same outcome, less a penalty on their squares.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_common.models.nca import NcaSettings
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_server.federation.centroids import Points
from fedntcp_server.results import NcaDetails

MAX_POINTS = 200
"""Time and memory grow with the square of the points, so a random choice of blocks stands in for more."""
STEPS = 30


def weigh(points: Points, settings: NcaSettings, seed: int) -> NcaDetails:
    """Choose the penalty by cross-validation over blocks, and the predictors by the tolerance rule."""
    # Stratified, in a random order: dealing them out in turn then gives stratified folds.
    blocks, first = np.unique(points.block, return_index=True)
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(blocks))[: MAX_POINTS * len(blocks) // len(points.block)]
    order = order[np.argsort(points.outcome[first[order]], kind="stable")]
    fold_of_block = np.full(blocks.max() + 1, -1)
    fold_of_block[blocks[order]] = np.arange(len(order)) % settings.folds
    fold = fold_of_block[points.block]
    points, fold = points.only(fold >= 0), fold[fold >= 0]

    penalties = np.array(settings.penalty)
    held_out = fold == np.unique(fold)[:, None] if len(penalties) > 1 else np.zeros((0, len(fold)), bool)
    training = np.vstack([~held_out, np.ones(len(fold), bool)])
    weights, correct = _fit(points, training, penalties)
    loss = (np.square(1 - correct[:-1]) * held_out[:, None]).sum(axis=(0, 2)) / len(fold)
    chosen = int(loss.argmin())
    final = weights[-1, chosen]
    return NcaDetails(
        penalties=list(settings.penalty),
        loss=loss.tolist() if len(penalties) > 1 else [],
        chosen=chosen,
        tolerance=settings.tolerance,
        weights=dict(zip(points.terms, final.tolist(), strict=True)),
        selected=[
            term for term, weight in zip(points.terms, final, strict=True) if weight >= settings.tolerance * final.max()
        ],
    )


class Objective:
    """For many training sets and penalties at once: they share the distances, so each step is two matrix products."""

    def __init__(self, points: Points, training: Bools, penalties: Floats, dtype: Any = np.float32) -> None:
        values = points.standardised().astype(dtype)
        self._gaps = np.abs(values[:, None] - values).reshape(len(values) ** 2, -1)
        self._outcome = points.outcome.astype(np.intp)
        self._is_outcome = (points.outcome == np.array([[False], [True]])).astype(dtype)
        # The fits are on the last axis, where NumPy's loops are long. A block's other gland is no neighbour.
        inside = training.repeat(len(penalties), axis=0).T
        self._allowed = (inside & (points.block[:, None] != points.block)[..., None]).astype(dtype)
        self._share = (inside / inside.sum(axis=0)).astype(dtype)
        self._penalties = penalties.astype(dtype)[:, None]
        self.varies = values.any(axis=0)

    def at(self, weights: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each point's chance of a right neighbour, and the gradient. Weights have shape (sets, penalties, terms)."""
        kernel = (self._gaps @ -np.square(weights).reshape(-1, weights.shape[2]).T).reshape(self._allowed.shape)
        np.exp(np.maximum(kernel, -60, out=kernel), out=kernel)  # the floor keeps zeros and subnormal numbers out
        kernel *= self._allowed
        by_outcome = self._is_outcome @ kernel
        total = by_outcome.sum(axis=1) + 1e-30
        correct = by_outcome[np.arange(len(kernel)), self._outcome] / total
        factor = (correct[:, None] - self._is_outcome.T[..., None]) * (self._share / total)[:, None]
        kernel *= factor.take(self._outcome, axis=1)
        pull = (kernel.reshape(len(self._gaps), -1).T @ self._gaps).reshape(weights.shape)
        return correct.T.reshape(*weights.shape[:2], -1), 2 * weights * (pull - self._penalties)


def _fit(points: Points, training: Bools, penalties: Floats) -> tuple[NDArray[Any], NDArray[Any]]:
    """Gradient ascent with momentum, in steps of a shrinking length that no choice of units upsets."""
    objective = Objective(points, training, penalties)
    start = np.float32(len(points.terms) ** -0.5)
    weights = np.tile(start * objective.varies, (len(training), len(penalties), 1))
    direction = np.zeros_like(weights)
    for length in np.geomspace(0.25, 0.01, STEPS, dtype=np.float32):
        _, gradient = objective.at(weights)
        direction = 0.5 * direction + gradient / (np.linalg.norm(gradient, axis=2, keepdims=True) + 1e-20)
        weights = np.abs(weights + length * direction)
    return weights, objective.at(weights)[0]
