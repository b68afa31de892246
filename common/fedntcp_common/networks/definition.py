"""Which network, how wide, and what it sees."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedntcp_common.dosimetry.map_definition import MapDefinition
from fedntcp_common.io.settings import Settings
from fedntcp_common.variables.inputs import DistinctNames, Inputs
from fedntcp_common.variables.terms import EACH_GLAND

Width = Annotated[float, Field(ge=1 / 16, le=1)]
"""Multiplies the number of channels in every layer."""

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
        width = f" at {self.width:g} of its width" if self.width != 1 else ""
        joined = f", joined with {', '.join(self.terms)}" if self.terms else ""
        return f"{name}{width} on {self.maps.describe()}{joined}"

    def inputs(self) -> Inputs:
        return Inputs(terms=self.terms, dose=self.maps.dose, maps=self.maps)
