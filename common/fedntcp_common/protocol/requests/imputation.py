"""Requests of a study that imputes. The imputed values stay at the site."""

import numpy as np
from pydantic import Field

from fedntcp_common.io.wire import Array
from fedntcp_common.outcomes.observed import IMPUTATION_COLUMNS
from fedntcp_common.protocol.requests.base import CountCheck, Part, Reply, Shapes, SumRequest
from fedntcp_common.protocol.requests.likelihood import FitName
from fedntcp_common.variables.imputation import Encoding, ImputationModel


class ImputationSums(Reply):
    """Sums for imputing missing values: means and covariances, for a site that lacks a variable and for `predict`.

    They are of the predictors and the outcome. A site leaves out a term in which only a few patients differ.
    """

    weights: Array
    """For each pair of terms that the site has, its number of patients, rounded to a power of two."""
    means: Array
    """That number times the first term's rounded mean."""
    products: Array
    """That number times the pair's mean product, from a rounded correlation."""
    not_binary: Array
    """For each term, whether the site has other values than 0 and 1."""

    def model(self, encoding: Encoding, wider: ImputationModel | None = None) -> ImputationModel:
        """A term that none of these patients has is unrelated to the rest, with the mean and variance of `wider`."""
        weights = np.maximum(self.weights, 1)
        means = self.means / weights
        covariance, means = self.products / weights - means * means.T, means.diagonal().copy()
        for at in np.flatnonzero(self.weights.diagonal() == 0) if wider else ():
            assert wider
            means[at], covariance[at, at] = wider.means[at], wider.covariance[at][at]
        variables = (
            own.model_copy(update={"levels": 2})
            if not (own.levels or own.scale or self.not_binary[place].any())
            else own
            for own, place in zip(encoding.variables, encoding.places, strict=True)
        )
        return ImputationModel(
            variables=wider.variables if wider else tuple(variables),
            means=tuple(means.tolist()),
            covariance=tuple(map(tuple, covariance.tolist())),
            patients=self.weights[self.weights > 0].min(initial=2**30),
        )


class ImputationMoments(SumRequest[ImputationSums]):
    kind = "imputation_moments"
    reply = ImputationSums
    returned = "to all"

    terms: int = Field(ge=1, le=1000)

    @classmethod
    def of(cls, part: Part, encoding: Encoding) -> "ImputationMoments":
        return cls(part=part, terms=encoding.width + IMPUTATION_COLUMNS)

    def shapes(self) -> Shapes:
        return dict.fromkeys(("weights", "means", "products"), (self.terms,) * 2) | {"not_binary": (self.terms,)}


class FewAreMissing(CountCheck):
    """For each imputed predictor: do only a few patients lack it?"""

    kind = "few_are_missing"
    trains = True

    predictors: int = Field(ge=1, le=1000)

    def tables(self) -> tuple[int, int]:
        return self.predictors, 1

    def small_counts(self, min_count: int) -> range:
        return range(1, min_count)


class SpreadSums(Reply):
    """Sums for imputing missing values: what the imputation adds to the standard errors of a final model."""

    covariance: Array
    """How the fit's gradient varies between imputations. A predictor that only a few patients lack adds nothing."""


class ScoreSpread(SumRequest[SpreadSums]):
    kind = "score_spread"
    reply = SpreadSums
    trains = True

    fit: FitName
    columns: int = Field(ge=1, lt=2**13)

    def shapes(self) -> Shapes:
        return {"covariance": (self.columns,) * 2}
