"""A trained 3D network: its definition, the scaling of its inputs, and its weights."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from fedntcp_common.dosimetry.map_definition import MAP_CEILING_GY, MapDefinition
from fedntcp_common.io.wire import Tensors
from fedntcp_common.models.base import Equation
from fedntcp_common.models.notation import in_words
from fedntcp_common.networks.definition import Architecture
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Patients

DoseScale = Annotated[float, Field(ge=1, le=MAP_CEILING_GY)]


class NetworkEquation(Equation):
    kind: Literal["network"] = "network"
    architecture: Architecture
    dose_scale_gy: DoseScale
    """The dose that becomes 1. More is cut off."""
    centres: tuple[float, ...] = ()
    scales: tuple[PositiveFloat, ...] = ()
    """They standardise the architecture's terms."""
    offset: float = 0.0
    """Added to the network's logit. It undoes the oversampling of events."""
    weights: Tensors

    @model_validator(mode="after")
    def _scales_every_term(self) -> Self:
        if not len(self.centres) == len(self.scales) == len(self.architecture.terms):
            raise ValueError("'centres' and 'scales' need one value for each of the architecture's terms")
        return self

    def terms(self) -> tuple[str, ...]:
        return self.architecture.terms

    def maps(self) -> MapDefinition:
        return self.architecture.maps

    def standardised(self, patients: Patients) -> Floats:
        return np.asarray((patients.matrix(self.architecture.inputs()) - self.centres) / self.scales)

    def logit(self, patients: Patients, dose: DoseConvention) -> Floats:
        from fedntcp_common.networks.inference import logits  # torch takes seconds to import

        return logits(self, patients) + self.offset

    def formula(self) -> Iterator[str]:
        scale = f"with dose in units of {self.dose_scale_gy:g} Gy"
        return in_words(self.kind, f"the network's logit, {scale}, plus {self.offset:zg} for any oversampling")
