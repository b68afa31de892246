"""What a network sees of a patient: some channels, in a box around some structures."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedntcp_common.io.settings import Settings

MAX_MAP_VOXELS = 2**22
MAX_SIDE_MM = 700
STORED_TYPE = "<f2"
"""Its steps are at most 0.05% of the value."""
MAP_CEILING_GY = 256.0
"""Dose channels are shares of this. A model rescales them to its own, lower, bound."""

Channel = Literal["masked_dose", "dose", "ct", "contours", "body"]
CHANNEL_NAMES: dict[Channel, str] = {
    "masked_dose": "masked dose",
    "dose": "dose",
    "ct": "CT",
    "contours": "contours",
    "body": "body outline",
}
DOSE_CHANNELS = ("masked_dose", "dose")

Structures = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=200)], ...], Field(min_length=1, max_length=20)
]
VoxelSize = Annotated[float, Field(ge=0.5, le=20)]
_Count = Annotated[int, Field(ge=1)]
_Margin = Annotated[int, Field(ge=0, le=64)]


class MapDefinition(Settings):
    """Sizes are along x (left), y (posterior) and z (superior). Arrays are ordered channel, z, y, x."""

    structures: Structures
    channels: tuple[Channel, ...] = Field(min_length=1, max_length=5)
    dose: Literal["eqd2", "physical"]
    size: tuple[_Count, _Count, _Count]
    voxel_mm: tuple[VoxelSize, VoxelSize, VoxelSize]
    margin: tuple[_Margin, _Margin, _Margin] = (0, 0, 0)
    """Voxels that are stored beyond the box on every side, for random crops."""

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if math.prod(self.stored_shape[1:]) > MAX_MAP_VOXELS:
            raise ValueError(f"the maps would have more than {MAX_MAP_VOXELS:,} voxels. Choose larger voxels")
        if any(n * mm > MAX_SIDE_MM for n, mm in zip(self.stored_shape[:0:-1], self.voxel_mm, strict=True)):
            raise ValueError(f"the maps would be more than {MAX_SIDE_MM} mm across. Choose a smaller box")
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a network's input."""
        return (len(self.channels), *self.size[::-1])

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (len(self.channels), *(n + 2 * m for n, m in zip(self.size[::-1], self.margin[::-1], strict=True)))

    @property
    def box(self) -> tuple[slice, ...]:
        """Cuts the margin off z, y and x."""
        return tuple(slice(m, m + n) for n, m in zip(self.size[::-1], self.margin[::-1], strict=True))

    @property
    def dose_channels(self) -> list[int]:
        return [index for index, channel in enumerate(self.channels) if channel in DOSE_CHANNELS]

    @property
    def uses_eqd2(self) -> bool:
        return bool(self.dose_channels) and self.dose == "eqd2"

    @property
    def uses_ct(self) -> bool:
        return "ct" in self.channels or "body" in self.channels

    def describe(self) -> str:
        return (
            f"{', '.join(CHANNEL_NAMES[channel] for channel in self.channels)} around "
            f"{' and '.join(self.structures)}, in {' x '.join(map(str, self.size))} voxels of "
            f"{' x '.join(f'{mm:g}' for mm in self.voxel_mm)} mm"
        )
