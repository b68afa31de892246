"""A likelihood fit of any family, as it goes from one total to the next."""

import hashlib
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from fedntcp_common.procedures.totals import Totals
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import AnyStart, LikelihoodSteps
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.newton import FULL_GAIN, Likelihood, Newton, NoMaximumError

START_STEP = 2.0**-16


@dataclass(frozen=True, eq=False)
class Fit:
    """It never changes: each total gives a new one."""

    newton: Newton
    with_information: bool
    trace: bytes
    """A digest of all that led here."""
    step: int = 0
    failure: NoMaximumError | None = None

    @classmethod
    def starting_at(
        cls,
        start: Floats,
        curvature: Floats,
        penalty: Floats,
        with_information: bool,
        method: type[Newton] = Newton,
        least_gain: float = FULL_GAIN,
    ) -> Self:
        start = np.rint(start / START_STEP) * START_STEP
        trace = hashlib.sha256(start.tobytes() + curvature.tobytes() + penalty.tobytes() + bytes([with_information]))
        trace.update(f"{method.__name__} {least_gain}".encode())
        return cls(method(start, curvature, penalty, least_gain), with_information, trace.digest())

    @property
    def coefficients(self) -> Floats:
        return self.newton.coefficients

    @property
    def converged(self) -> bool:
        return self.newton.converged

    @property
    def finished(self) -> bool:
        return self.newton.converged or self.failure is not None

    @cached_property
    def length(self) -> int:
        """Of the sums of one step."""
        columns = len(self.coefficients)
        return 1 + columns + (columns * columns + 1 if self.with_information else 0)

    def after(self, total: Floats) -> "Fit":
        return worked_out_once(self.trace + total.tobytes(), lambda trace: self._next(total, trace))

    def _next(self, total: Floats, trace: bytes) -> "Fit":
        newton, failure = copy(self.newton), None
        try:
            newton.update(unpacked(total, len(self.coefficients)))
        except NoMaximumError as error:
            failure = type(error)(error.columns)
        return Fit(newton, self.with_information, trace, self.step + 1, failure)


_IN_USE: WeakValueDictionary[bytes, Fit] = WeakValueDictionary()


def worked_out_once(causes: bytes, work_out: Callable[[bytes], Fit]) -> Fit:
    """`causes` settle the fit, so the coordinator and the sites of a simulation can share it."""
    trace = hashlib.sha256(causes).digest()
    if (fit := _IN_USE.get(trace)) is None:
        fit = _IN_USE[trace] = work_out(trace)
    return fit


def packed(at: Likelihood, withheld: bool) -> Floats:
    """A site's sums for a fit with information."""
    assert at.information is not None
    return np.concatenate([[at.value], at.score, at.information.ravel() * (not withheld), [withheld]])


def unpacked(sums: Floats, columns: int) -> Likelihood:
    given = len(sums) > 1 + columns and not sums[-1]
    information = sums[1 + columns : -1].reshape(columns, columns) if given else None
    return Likelihood(float(sums[0]), sums[1 : 1 + columns], information)


class Stepping(Protocol):
    """A `Fit`, or another search that takes the same sums."""

    @property
    def step(self) -> int: ...
    @property
    def length(self) -> int: ...
    @property
    def finished(self) -> bool: ...
    @property
    def failure(self) -> NoMaximumError | None: ...
    def after(self, total: Floats) -> Self: ...


S = TypeVar("S", bound=Stepping)


def next_step(all_training: Part, start: AnyStart, fit: Stepping) -> LikelihoodSteps:
    return LikelihoodSteps(
        part=all_training,
        model=start.model,
        starts=() if fit.step else (start,),
        fits=(start.name,),
        steps=(fit.step,),
        lengths=(fit.length,),
    )


async def maximise(totals: Totals, all_training: Part, start: AnyStart, fit: S) -> S:
    """Raises NoMaximumError where there is none."""
    while not fit.finished:
        fit = fit.after((await totals.total(next_step(all_training, start, fit))).sums)
    if fit.failure:
        raise type(fit.failure)(fit.failure.columns)
    return fit
