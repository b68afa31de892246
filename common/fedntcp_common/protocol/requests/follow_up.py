"""Requests about the times of events. Time is only ever cut at the fixed steps of `outcomes.intervals`."""

from typing import ClassVar

from pydantic import Field

from fedntcp_common.io.wire import Array
from fedntcp_common.outcomes.intervals import ranges_of
from fedntcp_common.protocol.requests.base import CountCheck, Digest, Reply, Shapes, SumRequest
from fedntcp_common.protocol.requests.likelihood import FitName

RISK_GROUPS = 3


class EventsAreFew(CountCheck):
    """For each of the fixed ranges of time: do too few events lie in it?"""

    kind = "events_are_few"

    steps: int = Field(ge=1, le=6)
    cause: int = Field(default=1, ge=1, le=2)
    finely: bool = False
    """Also for the halves and quarters of each step."""
    scores: Digest | None = None
    starts: tuple[int, ...] = Field(default=(), max_length=RISK_GROUPS - 1)
    """The risk groups that were released for the scores are merged: a new one starts with each of these."""
    groups: tuple[int, ...] = ()
    """Only the patients in these of the merged groups."""
    apart: tuple[str, ...] | None = None
    """The sites that may get a curve of their own. The check's total proves that all were told the same."""

    def tables(self) -> tuple[int, int]:
        return len(ranges_of(self.steps, self.finely)), 1


class ExposureSums(Reply):
    """Sums for fitting models: the events and the time at risk behind a Cox model's baseline hazard."""

    events: Array
    """The number of events in each interval of time. Over all sites, a check has shown that none is small."""
    exposure: Array
    """The time at risk in each interval, with each patient weighted by the model's hazard ratio."""


class Exposure(SumRequest[ExposureSums]):
    """Only the fits that give a baseline its shape have several intervals."""

    kind = "exposure"
    reply = ExposureSums
    trains = True
    returned = "to its pool"

    fit: FitName
    intervals: int = Field(ge=1, le=24)

    def shapes(self) -> Shapes:
        return dict.fromkeys(("events", "exposure"), (self.intervals,))


class IncidenceSums(Reply):
    """Cumulative incidence: a curve of at most six points. A check has shown that each interval has enough events."""

    shares: Array
    """For each point, the weighted numbers of patients with and without the event, and sums for the error; rounded."""
    at_risk: Array
    """The number of patients still at risk at each point, rounded to a multiple of the smallest count."""


class SumIncidence(SumRequest[IncidenceSums]):
    kind = "incidence"
    reply = IncidenceSums
    of_folds: ClassVar[bool] = False

    check: EventsAreFew
    """It names the patients."""
    ends: tuple[int, ...] = Field(min_length=1, max_length=6)
    """The steps at which the intervals end."""
    apart: tuple[str, ...]
    """As in the check of the pool's curve."""

    def shapes(self) -> Shapes:
        return {"shares": (len(self.ends), 5), "at_risk": (len(self.ends),)}
