"""Nearest neighbours among block centroids. The model holds no patient."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from fedntcp_common.io.settings import Candidates
from fedntcp_common.io.wire import Array
from fedntcp_common.io.words import options
from fedntcp_common.models.learners import LearnerSpec, StandardisedEquation
from fedntcp_common.models.notation import in_words
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Patients

_DISTANCES_AT_ONCE = 2**21


class KnnSpec(LearnerSpec):
    kind: Literal["knn"]
    neighbours: Candidates[PositiveInt] = (31, 15, 7, 3)
    """Counted in centroids."""

    @property
    def needs_centroids(self) -> bool:
        return True

    def method(self) -> Iterator[str]:
        yield (
            f"Nearest neighbours among centroids ({options('k =', self.neighbours)}), on standardised predictors, "
            "with each vote weighted by its patients and by a Gaussian kernel, whose width is set by the k-th nearest."
        )


class KnnEquation(StandardisedEquation):
    kind: Literal["knn"] = "knn"
    neighbours: PositiveInt
    centroids: Array
    """Standardised; shape (centroids, predictors)."""
    votes: Array
    """The number of patients behind each centroid: positive for events, negative for non-events."""
    kernel: Literal["inverse distance", "gaussian"] = Field(
        default="inverse distance", exclude_if=lambda kernel: kernel == "inverse distance"
    )

    def check_arrays(self) -> None:
        if (
            self.votes.ndim != 1
            or not self.votes.size
            or self.centroids.shape != (self.votes.size, len(self.predictors))
        ):
            raise ValueError("'centroids' must have a row for each vote, and a column for each predictor")

    def logit(self, patients: Patients, dose: DoseConvention) -> Floats:
        """The neighbours' vote, from -1 to 1."""
        from scipy.spatial.distance import cdist

        points = self.standardised(patients, dose)
        last = min(self.neighbours, len(self.votes)) - 1
        scores = []
        for chunk in np.array_split(points, 1 + len(points) * len(self.votes) // _DISTANCES_AT_ONCE):
            weights = self._weights(
                distances := cdist(chunk, self.centroids), np.partition(distances, last)[:, last, None]
            )
            scores.append((weights * self.votes).sum(axis=1) / (weights * np.abs(self.votes)).sum(axis=1))
        return np.concatenate(scores)

    def _weights(self, distances: Floats, reach: Floats) -> Floats:
        """Events have few centroids. With a hard limit many patients have none among their neighbours, and all tie."""
        if self.kernel == "inverse distance":
            return (distances <= reach) / (distances + 1e-6)
        nearest = distances.min(axis=1, keepdims=True) ** 2
        return np.asarray(np.exp((nearest - distances**2) / np.maximum(reach**2 - nearest, 1e-9)))

    def formula(self) -> Iterator[str]:
        voters = f"the {self.neighbours} nearest centroids, weighted by patients and by the {self.kernel} kernel"
        return in_words(self.kind, f"the vote, from -1 to 1, of {voters}")
