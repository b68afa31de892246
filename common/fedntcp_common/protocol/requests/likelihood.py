"""The one request behind every likelihood fit. It holds no coefficient: each site works them out for itself."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedntcp_common.io.wire import Array, Message, digest
from fedntcp_common.outcomes.endpoint import MOST_GRADES
from fedntcp_common.protocol.requests.base import (
    KEY_BYTES,
    CountCheck,
    Digest,
    MergeableRequest,
    Part,
    Reply,
    Shapes,
    SummaryRequest,
    SumRequest,
)
from fedntcp_common.variables.declarations import DoseConvention

FitName = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
FitRole = Literal[
    "correlations", "selection", "tuning", "final", "fallback", "baseline", "competing", "univariable", "test"
]
"""The first is one evaluation at zero. A fallback replaces a validation fit that has no maximum.

A baseline and a competing fit are made once for a time-to-event model; see `procedures.hazards`. A test is the final
fit without some of its terms.
"""
WITH_INFORMATION = ("final", "baseline", "competing", "univariable")


class FitStart(Message):
    """The choices that settle one fit. All are discrete."""

    model: str
    part: Part

    @cached_property
    def place(self) -> str:
        return place_of(self.model, self.part)

    @cached_property
    def name(self) -> str:
        return digest(self.model_dump_json().encode())[:32]


class RegressionStart(FitStart):
    kind: Literal["regression"] = "regression"
    role: FitRole
    screened: tuple[str, ...]
    """The terms whose checks and moments were asked together for this part."""
    terms: tuple[str, ...]
    ridge: float = 0.0
    lasso: float = Field(default=0.0, exclude_if=lambda lasso: not lasso)
    after: FitName | None = None
    """A fit of the first few terms, from whose maximum this one starts."""


class RecalibrationStart(FitStart):
    kind: Literal["recalibration"] = "recalibration"
    scores: Digest


class UpdateStart(FitStart):
    """A candidate of the closed test. The fourth, the revision, is a regression."""

    kind: Literal["update"] = "update"
    method: Literal["original", "intercept", "platt"]


class LkbStart(FitStart):
    kind: Literal["lkb"] = "lkb"
    limit: tuple[Literal["td50_gy", "m", "n"], Literal["lower", "upper"]] | None = None
    """The end of a profile-likelihood interval that it is to find, if it is no fit of the model itself."""


AnyStart = Annotated[RegressionStart | RecalibrationStart | UpdateStart | LkbStart, Field(discriminator="kind")]


class LikelihoodSums(Reply):
    """Sums for fitting models: how well the current coefficients fit the patients, and how to improve them."""

    sums: Array
    """For each fit, the sum of its patients' log-likelihoods, and its gradient: one sum for each coefficient. For a
    fit to all training patients, or a recalibration, also a weighted sum of the products of each pair of predictors,
    and whether the site withheld that because too few patients carry the weight."""


class LikelihoodSteps(MergeableRequest[LikelihoodSums]):
    """The next step of some fits of one model. It goes to all training sites, so that each can follow every fit."""

    kind = "likelihood"
    reply = LikelihoodSums
    trains = True
    returned = "to its pool"

    model: str
    starts: tuple[AnyStart, ...] = ()
    """Of the fits that begin with this round."""
    fits: tuple[FitName, ...] = Field(min_length=1)
    steps: tuple[Annotated[int, Field(ge=0, lt=2**16)], ...]
    lengths: tuple[Annotated[int, Field(ge=1, lt=2**26)], ...]
    """Of each fit's sums."""

    @model_validator(mode="after")
    def _one_entry_for_each_fit(self) -> Self:
        if not len(self.fits) == len(self.steps) == len(self.lengths):
            raise ValueError("each fit has one step and one length")
        return self

    @property
    def cost(self) -> int:
        return len(self.fits)

    def shapes(self) -> Shapes:
        return {"sums": (sum(self.lengths),)}

    def key(self) -> bytes:
        """Of the first fit's step."""
        return step_key(self.fits[0], self.steps[0])

    def pieces(self, length: int) -> list[tuple[bytes, int]]:
        return list(zip(map(step_key, self.fits, self.steps), self.lengths, strict=True))

    def merge_key(self) -> Hashable:
        return self.model

    @classmethod
    def merged(cls, requests: Sequence[Self]) -> Self:
        names = ("starts", "fits", "steps", "lengths")
        joined = {name: tuple(item for request in requests for item in getattr(request, name)) for name in names}
        return requests[0].model_copy(update=joined)


class KnotValues(Reply):
    """Knots of a spline: the site confirms those that the coordinator found from a pooled histogram."""

    knots: tuple[float, ...]
    """The knots. A site that trains alone finds them itself: each is the rounded mean of the smallest releasable count
    of patients around a quantile."""


class Knots(SummaryRequest[KnotValues]):
    """Settles a spline such as `rcs(age, 4)` for the whole run."""

    kind = "knots"
    reply = KnotValues
    trains = True
    describes_site = False

    term: str
    dose: DoseConvention
    knots: tuple[float, ...] = Field(max_length=7)


class GradesAreRare(CountCheck):
    """For each grade: do too few patients have it to give it a threshold of its own?"""

    kind = "grades_are_rare"
    of_folds = True
    trains = True

    grades: int = Field(ge=2, le=MOST_GRADES)

    def tables(self) -> tuple[int, int]:
        return self.grades, 1


class TrendSums(Reply):
    """Sums for fitting models: those that test whether hazards or odds are proportional, in a final model."""

    score: Array
    """For each predictor, a rounded sum that shows whether its effect changes with time or with the grade."""
    information: Array
    """Weighted sums of the products of each pair of predictors, which give the error of those."""


class Trend(SumRequest[TrendSums]):
    kind = "trend"
    reply = TrendSums
    trains = True

    model: str
    columns: int = Field(ge=1, lt=2**13)
    terms: int = Field(ge=1, lt=2**13)

    def shapes(self) -> Shapes:
        return {"score": (self.terms,), "information": (self.terms, self.columns + self.terms)}


class WeightedSpreadSums(Reply):
    """Sums for fitting models: those for the intervals of a recalibration to a time to event."""

    products: Array
    """The rounded sums of the squared, weighted prediction errors, times 1, the logit and the logit's square."""


class WeightedSpread(SumRequest[WeightedSpreadSums]):
    kind = "weighted_spread"
    reply = WeightedSpreadSums
    trains = True

    model: str

    def shapes(self) -> Shapes:
        return {"products": (3,)}


def place_of(model: str, part: Part) -> str:
    """A short name for a model and the patients that it is fitted to."""
    return digest((model + part.model_dump_json()).encode())[:32]


def step_key(fit: str, step: int) -> bytes:
    return bytes.fromhex(fit) + step.to_bytes(KEY_BYTES - 16)
