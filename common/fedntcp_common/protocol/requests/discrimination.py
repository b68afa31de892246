"""Requests for the pooled AUC, from each patient's percentile among all the sites' patients.

Where each fold or site has a model of its own, a patient is ranked by that model alone, so that a difference between
two models cannot pass for one between two patients.
"""

import numpy as np
from pydantic import Field, PositiveInt

from fedntcp_common.io.wire import Array, Message
from fedntcp_common.protocol.requests.base import Digest, Reply, Shapes, SummaryRequest, SumRequest
from fedntcp_common.protocol.requests.scoring import Scores

PERCENTILE_EDGES = np.arange(1, 64) / 64


class Distributions(Message):
    """How each of several rows of scores is spread over all the sites' patients."""

    edges: Array
    shares: Array
    """For each row: zero, the share of the patients below each edge, and one."""


class RowCounts(Reply):
    """How the risks of each fold's model are spread over all patients, regardless of outcome."""

    counts: Array
    """The number of patients in each of a few bins."""


class FoldHistograms(SumRequest[RowCounts]):
    kind = "fold_histograms"
    reply = RowCounts

    scores: Scores
    models: PositiveInt
    edges: Array

    def shapes(self) -> Shapes:
        return {"counts": (self.models, len(self.edges) + 1)}


class RankFolds(SumRequest[RowCounts]):
    """The site keeps, for each repeat, each patient's percentile under the model that did not see the patient.

    It counts them between `PERCENTILE_EDGES`.
    """

    kind = "rank_folds"
    reply = RowCounts

    scores: Scores
    models: Distributions
    repeats: PositiveInt

    def shapes(self) -> Shapes:
        return {"counts": (self.repeats, len(PERCENTILE_EDGES) + 1)}


class ConcordanceSums(Reply):
    """The sums behind a pooled AUC, or the difference of two, and its standard error. All are rounded."""

    concordance: float
    """The sum of the ranks of those with the outcome, less what chance would give."""
    non_events: Array
    """The sum of DeLong's placement values of those without the outcome, and of their squares."""
    events: Array
    """The same for those with it."""


class _ConcordanceRequest(SumRequest[ConcordanceSums]):
    reply = ConcordanceSums

    def shapes(self) -> Shapes:
        return {"non_events": (2,), "events": (2,)}


class Concordance(_ConcordanceRequest):
    """Of the percentiles that `RankFolds` left, if there are any, and else of the logits."""

    kind = "concordance"

    scores: Scores
    rows: Distributions
    placements: Array
    """At evenly spaced percentiles, the share of the events above; then the share of the non-events below."""
    patients: PositiveInt
    events: PositiveInt


class CompareConcordance(_ConcordanceRequest):
    """Of two scorings whose `Concordance` has been asked for."""

    kind = "compare_concordance"

    first: Digest
    second: Digest


class SiteComparison(Reply):
    """How two models' AUCs differ at this site."""

    difference: float | None
    """The difference, rounded. It is withheld with either model's metrics."""
    se: float = Field(ge=0)
    """Its standard error, rounded."""


class CompareAtSite(SummaryRequest[SiteComparison]):
    kind = "compare_at_site"
    reply = SiteComparison

    first: Digest
    second: Digest
