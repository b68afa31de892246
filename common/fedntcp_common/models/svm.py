"""Support vector machines in the primal, so that the model holds weights and no support vector."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from fedntcp_common.io.settings import AnyCase, Candidates
from fedntcp_common.io.wire import Array
from fedntcp_common.io.words import options
from fedntcp_common.models.base import screening_requests, times
from fedntcp_common.models.learners import LearnerSpec, StandardisedEquation
from fedntcp_common.models.notation import in_words
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Patients

MAX_MARGIN_STEPS = 40

Kernel = Annotated[Literal["linear", "rbf"], AnyCase]
RandomFeatures = Annotated[int, Field(ge=2, le=4096, multiple_of=2)]


class SvmSpec(LearnerSpec):
    kind: Literal["svm"]
    kernel: Candidates[Kernel] = ("rbf",)
    c: Candidates[PositiveFloat] = (0.03, 0.3, 3.0)
    gamma: Candidates[PositiveFloat] = (1.0,)
    """In units of one over the number of terms, which are standardised: 1 is scikit-learn's "scale"."""
    random_features: RandomFeatures = 128

    def kernels(self) -> list[tuple[Kernel, float]]:
        """Each with its gamma."""
        return [(kernel, gamma) for kernel in self.kernel for gamma in (self.gamma if kernel == "rbf" else (1.0,))]

    def method(self) -> Iterator[str]:
        yield (
            "A support vector machine on standardised predictors, with the squared hinge loss, fitted on the sites' "
            f"summed derivatives ({options('kernel', self.kernel)}; {options('C =', self.c)})."
        )
        if "rbf" in self.kernel:
            yield (
                f"The RBF kernel was approximated by {self.random_features} seeded random Fourier features, with "
                f"{options('γ =', self.gamma)} over the number of terms."
            )

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        steps = MAX_MARGIN_STEPS * (1 + inner_folds * len(self.kernels()))
        preparations = times(1 + inner_folds, screening_requests(terms) + Counter(moments=1))
        return super().requests_per_fit(terms, inner_folds) + preparations + Counter(margin_step=steps)


class SvmBasis(StandardisedEquation):
    """The space in which the machine is linear. Random Fourier features stand in for the RBF kernel."""

    kernel: Kernel
    gamma: PositiveFloat
    random_features: RandomFeatures
    seed: int = Field(ge=0, lt=2**32)

    @property
    def size(self) -> int:
        return 1 + (self.random_features if self.kernel == "rbf" else len(self.predictors))

    def features(
        self, patients: Patients, dose: DoseConvention, dtype: type[np.floating[Any]] = np.float64
    ) -> NDArray[Any]:
        """Shape (patients, size); the first column is for the intercept."""
        points = self.standardised(patients, dose).astype(dtype)
        features = np.ones((len(points), self.size), dtype)
        if self.kernel == "linear":
            features[:, 1:] = points
            return features
        half = self.random_features // 2
        frequencies = _normal(self.seed, points.shape[1], half) * (2 * self.gamma / points.shape[1]) ** 0.5
        phases = points @ frequencies.astype(dtype)
        features[:, 1 : 1 + half], features[:, 1 + half :] = np.cos(phases) * half**-0.5, np.sin(phases) * half**-0.5
        return features


@lru_cache(maxsize=128)
def _normal(seed: int, rows: int, columns: int) -> Floats:
    # NumPy keeps RandomState's stream fixed for ever, but not Generator's.
    return np.random.RandomState(seed).standard_normal((rows, columns))


class SvmEquation(SvmBasis):
    kind: Literal["svm"] = "svm"
    c: PositiveFloat
    weights: Array

    def check_arrays(self) -> None:
        if self.weights.shape != (self.size,):
            raise ValueError("'weights' must hold the intercept and one value for each feature")

    def logit(self, patients: Patients, dose: DoseConvention) -> Floats:
        """The decision value."""
        return np.asarray(self.features(patients, dose) @ self.weights, float)

    def formula(self) -> Iterator[str]:
        rbf = f"the RBF kernel (gamma = {self.gamma:g} / number of terms; {self.random_features} random features)"
        kernel = rbf if self.kernel == "rbf" else "no kernel"
        return in_words(self.kind, f"the decision value of an SVM with C = {self.c:g} and {kernel}")
