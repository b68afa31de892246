"""A trained 3D network: its architecture, the scaling of its inputs, and its weights."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from fedntcp_common.arrays import Floats
from fedntcp_common.dosimetry.map_definition import MAP_CEILING_GY, MapDefinition
from fedntcp_common.models.base import DistinctNames, Equation, Inputs, Patients
from fedntcp_common.protocol.wire import Tensors
from fedntcp_common.settings import Settings
from fedntcp_common.terms import EACH_GLAND
from fedntcp_common.variables import DoseConvention

Width = Annotated[float, Field(ge=1 / 16, le=1)]
"""Multiplies the number of channels in every layer."""
DoseScale = Annotated[float, Field(ge=1, le=MAP_CEILING_GY)]

_LEAST_VOXELS = {"densenet40": 16, "rcnn": 8}


class Architecture(Settings):
    kind: Literal["densenet40", "rcnn"]
    width: Width
    maps: MapDefinition
    terms: DistinctNames = ()
    """Joined with the image features."""

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if min(self.maps.size) < _LEAST_VOXELS[self.kind]:
            raise ValueError(
                f"the maps would have {' x '.join(map(str, self.maps.size))} voxels, and this network needs "
                f"{_LEAST_VOXELS[self.kind]} along each axis. Choose a smaller voxel_mm or a larger box_mm"
            )
        if self.inputs().glands > 1 or any(f"{name}.".endswith(EACH_GLAND) for name in self.maps.structures):
            raise ValueError("a network sees a patient once, not each gland. Name both glands, as in 'Parotids'")
        return self

    def describe(self) -> str:
        name = "3D residual CNN" if self.kind == "rcnn" else "3D DenseNet-40"
        width = f" at {self.width:g} of its width" * (self.width != 1)
        return f"{name}{width} on {self.maps.describe()}" + f", joined with {', '.join(self.terms)}" * bool(self.terms)

    def inputs(self) -> Inputs:
        return Inputs(terms=self.terms, dose=self.maps.dose, maps=self.maps)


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
