"""A random forest grown on block centroids."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedntcp_common.io.settings import Candidates
from fedntcp_common.io.wire import Array
from fedntcp_common.io.words import options
from fedntcp_common.models.learners import LearnerSpec, PredictorEquation
from fedntcp_common.models.notation import in_words
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Patients

Depth = Annotated[int, Field(ge=1, le=64)]
Trees = Annotated[int, Field(ge=10, le=5000)]


class ForestSpec(LearnerSpec):
    kind: Literal["random_forest"]
    trees: Trees = 100
    max_depth: Candidates[Depth] = (2, 4, 8)

    @property
    def needs_centroids(self) -> bool:
        return True

    def method(self) -> Iterator[str]:
        yield f"A random forest of {self.trees} trees, grown on centroids ({options('depth', self.max_depth)})."

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        return super().requests_per_fit(terms, inner_folds) + Counter(moments=1 + inner_folds)


class ForestEquation(PredictorEquation):
    """All trees' nodes stand in one table. A leaf is its own child."""

    kind: Literal["random_forest"] = "random_forest"
    trees: Trees
    max_depth: Depth
    roots: Array
    links: Array
    """For each node: the predictor that it tests, its child up to the threshold, and its child above."""
    values: Array
    """For each node: the threshold, and the share of events."""

    def check_arrays(self) -> None:
        nodes = self.links.size // 3
        shapes = (self.roots.shape, self.links.shape, self.values.shape) == ((self.trees,), (nodes, 3), (nodes, 2))
        limits = ((self.roots, nodes), (self.links, np.array([len(self.predictors), nodes, nodes])))
        if not (shapes and all(at.dtype.kind == "i" and ((at >= 0) & (at < limit)).all() for at, limit in limits)):
            raise ValueError("'roots', 'links' and 'values' do not describe a forest of these predictors")

    def logit(self, patients: Patients, dose: DoseConvention) -> Floats:
        """The mean share of events in the patient's leaves."""
        points = self.matrix(patients, dose)
        tested, below, above = np.ascontiguousarray(self.links.T, np.intp)
        threshold, share = np.ascontiguousarray(self.values.T)
        row_start = np.arange(len(points))[:, None] * points.shape[1]
        node = np.broadcast_to(self.roots, (len(points), self.trees))
        for _ in range(self.max_depth):
            child = np.where(points.take(row_start + tested[node]) <= threshold[node], below[node], above[node])
            if np.array_equal(child, node):
                break
            node = child
        return np.asarray(share[node].mean(axis=1), float)

    def formula(self) -> Iterator[str]:
        leaves = f"the leaves of {self.trees} trees, each at most {self.max_depth} deep"
        return in_words(self.kind, f"the mean share of events in {leaves}")
