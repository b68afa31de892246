"""What training means for every model kind: a function from some patients to a fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import singledispatch
from typing import TypeVar

from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.model_file import Covariance
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_server.federation.batching import Task
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import FitDetails

T = TypeVar("T")


@dataclass(frozen=True)
class Trained:
    model: Fitted
    details: FitDetails = field(default_factory=FitDetails)
    penalised: bool = False
    """A fit for validation that has no maximum, and was given a penalty that the study does not ask for."""
    covariance: Covariance | None = None


Trainer = Callable[[Part], Task[Trained]]
"""Does all scaling, selection and tuning within the part."""


@singledispatch
async def trainer_for(spec: ModelSpec, consortium: Consortium) -> Trainer:
    raise TypeError(f"nothing trains {type(spec).__name__}")


def name_of(spec: ModelSpec, consortium: Consortium) -> str:
    return next(name for name, own in consortium.study.models.items() if own is spec)


async def attempt(task: Task[T]) -> T | FitError:
    try:
        return await task
    except FitError as error:
        return error
