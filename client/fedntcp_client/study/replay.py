"""Repeating the coordinator's procedures on the totals that the site has verified."""

from collections.abc import Coroutine
from typing import Any, TypeVar

from fedntcp_client.records.totals import VerifiedTotals
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import CountCheck, R, SumRequest
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Bools

A = TypeVar("A")
B = TypeVar("B")

NOT_POSSIBLE = "it went on with a fit that the patients are too few for"


class KnownTotals:
    """A procedure never waits for them."""

    def __init__(self, totals: VerifiedTotals, min_count: int) -> None:
        self._totals = totals
        self.min_count = min_count

    async def total(self, request: SumRequest[R]) -> R:
        return _required(self._totals.of(request), request.kind)

    async def check(self, request: CountCheck) -> Bools:
        return _required(self._totals.small(request), request.kind)

    async def both(self, first: Coroutine[Any, Any, A], second: Coroutine[Any, Any, B]) -> tuple[A, B]:
        try:
            return await first, await second
        finally:
            second.close()


def replayed(procedure: Coroutine[Any, Any, A]) -> A:
    try:
        procedure.send(None)
    except StopIteration as finished:
        result: A = finished.value
        return result
    except FitError:
        raise DepartureError(NOT_POSSIBLE) from None
    raise TypeError("a procedure waited for something other than a total")


def _required(total: A | None, kind: str) -> A:
    if total is None:
        raise DepartureError(f"it went on without showing the result of '{kind}'")
    return total
