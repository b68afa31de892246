"""Requests for the pooled AUC, from each patient's percentile among all the sites' patients.

Where each fold or site has a model of its own, a patient is ranked by that model alone, so that a difference between
two models cannot pass for one between two patients.
"""

from typing import Any, TypeVar

import numpy as np
from pydantic import Field, PositiveInt

from fedntcp_common.io.wire import Array, Message
from fedntcp_common.protocol.requests.base import Digest, Part, Reply, Shapes, SummaryRequest, SumRequest
from fedntcp_common.protocol.requests.scoring import Scores

PERCENTILE_EDGES = np.arange(1, 64) / 64
PLACEMENT_POINTS = 65
PLACEMENT_STEP = 2**-8

T = TypeVar("T", bound="_Ranked")


class RowCounts(Reply):
    """Histograms: the distribution of a model's predicted risks, for both outcomes together."""

    counts: Array
    """The number of patients in each bin."""


class _Ranked(Message):
    """The steps of one AUC. Each site works out the percentiles from the totals of the earlier ones."""

    part: Part
    scores: Scores
    edges: Array
    models: PositiveInt
    repeats: PositiveInt

    def step(self, kind: type[T], **more: Any) -> T:
        return kind(**{name: getattr(self, name) for name in _Ranked.model_fields}, **more)


class CountScores(_Ranked, SumRequest[RowCounts]):
    kind = "count_scores"
    reply = RowCounts
    returned = "to those asked"

    def shapes(self) -> Shapes:
        return {"counts": (self.models, len(self.edges) + 1)}


class RankFolds(_Ranked, SumRequest[RowCounts]):
    """The site keeps, for each repeat, each patient's percentile under the model that did not see the patient.

    It counts them between `PERCENTILE_EDGES`.
    """

    kind = "rank_folds"
    reply = RowCounts
    returned = "to those asked"

    def shapes(self) -> Shapes:
        return {"counts": (self.repeats, len(PERCENTILE_EDGES) + 1)}


class ConcordanceSums(Reply):
    """Model performance: the sums for a pooled AUC, or for the difference between two AUCs, and for its standard error.
    All are rounded."""

    concordance: float
    """The rank sum of the patients with the outcome, minus the sum that is expected by chance."""
    non_events: Array
    """For DeLong's standard error: the sum of the placement values of the patients without the outcome, and of their
    squares."""
    events: Array
    """The same two sums for the patients with the outcome."""


class _ConcordanceRequest(SumRequest[ConcordanceSums]):
    reply = ConcordanceSums

    def shapes(self) -> Shapes:
        return {"non_events": (2,), "events": (2,)}


class Concordance(_Ranked, _ConcordanceRequest):
    kind = "concordance"

    placements: Array
    """At evenly spaced percentiles, the share of the events above; then the share of the non-events below."""


class CompareConcordance(_ConcordanceRequest):
    """Of two scorings whose `Concordance` has been asked for."""

    kind = "compare_concordance"

    first: Digest
    second: Digest


class SiteComparison(Reply):
    """Model performance: the difference between the AUCs of two models at this site."""

    difference: float | None
    """The difference, rounded. It is withheld if the performance of either model is withheld."""
    se: float = Field(ge=0)
    """Its standard error, rounded."""


class CompareAtSite(SummaryRequest[SiteComparison]):
    kind = "compare_at_site"
    reply = SiteComparison

    first: Digest
    second: Digest
