"""Requests for groups of patients by predicted risk. Every group has enough events and non-events."""

from itertools import zip_longest

import numpy as np
from pydantic import Field, PositiveInt

from fedntcp_common.io.wire import Array, Message
from fedntcp_common.outcomes.judged import share_of
from fedntcp_common.protocol.requests.base import CountCheck, Digest, Reply, Shapes, SummaryRequest, SumRequest
from fedntcp_common.protocol.requests.scoring import Scores

MAX_CUTS = 2000
POOLED_GROUP_COUNTS = (12, 8, 6, 5, 4, 3, 2)
"""The numbers of pooled groups that are tried."""


class Group(Message):
    patients: PositiveInt
    events: PositiveInt
    mean_risk: float = Field(ge=0, le=1)
    observed: tuple[float, float] | None = None
    """With censoring, the event rate at the horizon and its standard error."""

    @property
    def rate(self) -> float:
        return self.observed[0] if self.observed else self.events / self.patients


class Answer(Reply):
    """Checks of group size: whether a table or a mean of this site covers enough patients to be sent."""

    releasable: bool
    """Yes or no."""


class ThresholdIsReleasable(SummaryRequest[Answer]):
    """Can the site release its two-by-two table at the study's threshold?"""

    kind = "threshold_is_releasable"
    reply = Answer

    name: Digest


class SiteGroups(Reply):
    """Risk groups: the site's patients in groups by predicted risk, for the calibration plot and for sensitivity and
    specificity."""

    groups: tuple[Group, ...] = Field(min_length=1)
    """Each group's number of patients, number with the outcome, and rounded mean risk. Each group has enough patients
    with and without the outcome."""
    below_threshold: PositiveInt | None = None
    """How many of the groups lie below the study's risk threshold, if the groups are divided there."""


class GroupSite(SummaryRequest[SiteGroups]):
    kind = "group_site"
    reply = SiteGroups

    name: Digest
    at_threshold: tuple[str, ...] = ()
    """The sites that make the study's threshold a boundary."""
    in_tenths: bool = True
    """Without it, the threshold is the only boundary."""


class Cut(Message):
    """The patients with at least this logit."""

    name: Digest
    logit: float


class GroupsAreSmall(CountCheck):
    """Would any of the groups between these cuts have too few events or non-events?"""

    kind = "groups_are_small"

    cuts: tuple[Cut, ...] = Field(max_length=MAX_CUTS)
    within: Scores | None = None
    """Only the patients of this subgroup."""

    def tables(self) -> tuple[int, int]:
        return 1, 2 * (len(self.cuts) + 1)


class CutsAreClose(CountCheck):
    """For each cut: does it differ by only a few patients from a known set, or from another model's earlier cut?

    Each site counts from the nearest such set of its own, since the sets of different sites can be added up.
    """

    kind = "cuts_are_close"

    cuts: tuple[Cut, ...] = Field(max_length=MAX_CUTS)

    def tables(self) -> tuple[int, int]:
        return len(self.cuts), 1

    def small_counts(self, min_count: int) -> range:
        return range(1, min_count)


class CutsAreNested(CountCheck):
    """For each ordered pair of cuts: is nobody in the first without being in the second?"""

    kind = "cuts_are_nested"

    cuts: tuple[Cut, ...] = Field(max_length=MAX_CUTS)

    def tables(self) -> tuple[int, int]:
        return len(self.cuts) ** 2, 1

    def small_counts(self, min_count: int) -> range:
        return range(1)


class GapsAreSmall(CountCheck):
    """For each pair (outer, inner) of nested cuts: are there too few events or non-events between them?"""

    kind = "gaps_are_small"

    cuts: tuple[Cut, ...] = Field(max_length=MAX_CUTS)
    pairs: Array

    def tables(self) -> tuple[int, int]:
        return len(self.pairs), 2


class GroupSums(Reply):
    """Risk groups: the site's share of pooled groups by predicted risk, sent only after a check that no pooled group is
    small."""

    patients: Array
    """The number of the site's patients in each group."""
    events: Array
    """The number of them with the outcome."""
    risks: Array
    """The sum of their predicted risks, rounded."""
    shares: Array = Field(default_factory=lambda: np.zeros((0, 5)))
    """For a time to event, its rounded share of each group's weighted events and non-events, and of their errors."""

    def groups(self) -> tuple[Group, ...]:
        return tuple(
            Group(patients=round(patients), events=round(events), mean_risk=min(risks / patients, 1), observed=observed)
            for patients, events, risks, observed in zip_longest(
                self.patients, self.events, self.risks, map(share_of, self.shares)
            )
        )


class GroupTotals(SumRequest[GroupSums]):
    """A patient's group is the number of cuts that hold the patient."""

    kind = "group_totals"
    reply = GroupSums

    name: Digest
    cuts: tuple[Cut, ...] = Field(max_length=MAX_CUTS)
    checked: tuple[Cut, ...] = Field(max_length=MAX_CUTS)
    """Cuts that have passed `GroupsAreSmall`: the same, or more of one model's."""
    weighted: bool = False
    """The outcome is a time to event."""

    def shapes(self) -> Shapes:
        groups = len(self.cuts) + 1
        return dict.fromkeys(("patients", "events", "risks"), (groups,)) | {"shares": (groups * self.weighted, 5)}
