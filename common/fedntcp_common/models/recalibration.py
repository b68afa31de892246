"""Maps from a model's logit to a better calibrated one."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fedntcp_common.io.settings import Settings
from fedntcp_common.models.notation import FROM_LOGIT, TO_LOGIT, exact, plus
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.links import MAX_LOGIT, expit, logit

Risk = Annotated[float, Field(gt=0, lt=1)]
_PURPOSES = {
    "intercept": "Recalibration of the intercept",
    "platt": "Platt scaling",
    "prevalence": "Correction to the stated prevalence",
}


class LinearRecalibration(Settings):
    method: Literal["intercept", "platt", "prevalence"]
    intercept: float
    slope: float = 1.0

    def apply(self, logits: Floats) -> Floats:
        return self.intercept + self.slope * logits

    def formula(self) -> Iterator[str]:
        yield f"# {_PURPOSES[self.method]}."
        yield f"S = {exact(self.intercept)} {plus(self.slope)} * clip(S, -{MAX_LOGIT:g}, {MAX_LOGIT:g})"


class IsotonicRecalibration(Settings):
    """Straight lines between the points, and level beyond them."""

    method: Literal["isotonic"] = "isotonic"
    predicted: tuple[Risk, ...] = Field(min_length=1)
    observed: tuple[Risk, ...]

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if len(self.predicted) != len(self.observed) or (np.diff([self.predicted, self.observed]) < 0).any():
            raise ValueError("'predicted' and 'observed' must be equally long, and neither may fall")
        return self

    def apply(self, logits: Floats) -> Floats:
        return logit(np.interp(expit(logits), self.predicted, self.observed))

    def formula(self) -> Iterator[str]:
        yield "# Isotonic recalibration: straight lines between these points, and level beyond them."
        yield f"p = interpolate({FROM_LOGIT}, ["
        yield from (f"    ({exact(x)}, {exact(y)})," for x, y in zip(self.predicted, self.observed, strict=True))
        yield from ("])", TO_LOGIT)


Recalibration = Annotated[LinearRecalibration | IsotonicRecalibration, Field(discriminator="method")]
