"""Gaussian naive Bayes."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from fedntcp_common.io.settings import Candidates
from fedntcp_common.io.words import options
from fedntcp_common.models.base import PredictorSpec, times
from fedntcp_common.models.learners import PredictorEquation
from fedntcp_common.models.notation import exact, printed
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.links import logit
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Patients


class NaiveBayesSpec(PredictorSpec):
    kind: Literal["naive_bayes"]
    smoothing: Candidates[PositiveFloat] = (1e-9,)
    """The share of the largest predictor's variance that is added to every variance."""

    @property
    def sums_by_outcome(self) -> bool:
        return True

    def method(self) -> Iterator[str]:
        yield f"Gaussian naive Bayes, exact from the sites' summed moments ({options('smoothing', self.smoothing)})."

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        tunings = inner_folds if len(self.smoothing) > 1 else 0
        checks = 2 + 2 * inner_folds  # of its own patients, and of the sites or folds that it was split from
        return times(1 + tunings, {"moments": 2, "terms_are_sparse": checks}) + Counter(loss=tunings)


class NaiveBayesEquation(PredictorEquation):
    kind: Literal["naive_bayes"] = "naive_bayes"
    event_rate: float = Field(gt=0, lt=1)
    means: tuple[tuple[float, ...], tuple[float, ...]]
    variances: tuple[tuple[PositiveFloat, ...], tuple[PositiveFloat, ...]]
    """Both for the non-events, then for the events."""

    @model_validator(mode="after")
    def _one_for_each_predictor(self) -> Self:
        if any(len(values) != len(self.predictors) for values in (*self.means, *self.variances)):
            raise ValueError("'means' and 'variances' must have one value for each predictor")
        return self

    def logit(self, patients: Patients, dose: DoseConvention) -> Floats:
        means, variances = np.array(self.means)[:, None], np.array(self.variances)[:, None]
        misfit = ((self.matrix(patients, dose) - means) ** 2 / variances + np.log(variances)).sum(axis=2) / 2
        return np.asarray(logit(self.event_rate) + misfit[0] - misfit[1])

    def formula(self) -> Iterator[str]:
        rate = exact(self.event_rate)
        yield "# N(x, mean, variance) is the normal density: first among events, then among non-events."
        yield f"S = ln({rate} / (1 - {rate}))"
        for index, term in enumerate(self.predictors):
            others, events = (
                f"N({printed(term)}, {exact(means[index])}, {exact(variances[index])})"
                for means, variances in zip(self.means, self.variances, strict=True)
            )
            yield f"    + ln({events} / {others})"
