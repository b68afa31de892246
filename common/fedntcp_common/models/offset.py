"""An existing model as a fixed part of a regression's linear predictor."""

from typing import Literal

from pydantic import Field

from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.settings import Settings
from fedntcp_common.variables.declarations import DoseConvention, Variable
from fedntcp_common.variables.inputs import Inputs


class Offset(Settings):
    """The study holds its numbers, so that the fingerprint covers them."""

    title: str
    source: str
    scale: Literal["odds", "hazard"]
    """The linear predictor is the log of the odds, or of the cumulative hazard at the horizon."""
    dose: DoseConvention
    intercept: float
    coefficients: dict[str, float]
    variables: dict[str, Variable] = Field(default_factory=dict)
    features: FeatureDefinition | None = None

    @property
    def inputs(self) -> Inputs:
        return Inputs(terms=tuple(self.coefficients), dose=self.dose)
