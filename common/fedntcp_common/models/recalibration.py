"""Maps from a model's logit to a better calibrated one."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fedntcp_common.io.settings import Settings
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.links import expit, logit

Risk = Annotated[float, Field(gt=0, lt=1)]


class LinearRecalibration(Settings):
    method: Literal["intercept", "platt", "prevalence"]
    intercept: float
    slope: float = 1.0

    def apply(self, logits: Floats) -> Floats:
        return self.intercept + self.slope * logits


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


Recalibration = Annotated[LinearRecalibration | IsotonicRecalibration, Field(discriminator="method")]
