"""Where a procedure gets its totals: at the coordinator from the sites, and at a site from those it has verified."""

from collections.abc import Coroutine
from typing import Any, Protocol, TypeVar

from fedntcp_common.protocol.requests.base import CountCheck, R, SumRequest
from fedntcp_common.statistics.arrays import Bools

A = TypeVar("A")
B = TypeVar("B")


class FitError(Exception):
    """The patients do not determine the model. It costs that model in the final fit, and a fold in others."""


class Totals(Protocol):
    min_count: int

    async def total(self, request: SumRequest[R]) -> R: ...

    async def check(self, request: CountCheck) -> Bools: ...

    async def both(self, first: Coroutine[Any, Any, A], second: Coroutine[Any, Any, B]) -> tuple[A, B]: ...
