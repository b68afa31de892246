"""A patient's dose, CT and contours on a study's grid. Every value lies between 0 and 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedntcp_common.dosimetry.dose import Dose, Phase
from fedntcp_common.dosimetry.geometry import AXIAL, Grid, Image, Voxels
from fedntcp_common.dosimetry.hounsfield import require_hounsfield_units
from fedntcp_common.dosimetry.map_definition import MAP_CEILING_GY, Channel, MapDefinition
from fedntcp_common.dosimetry.measure import IrradiatedOrgan
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Bools, Floats

CT_WINDOW_HU = (-200.0, 300.0)
"""Soft tissue: it separates a gland from the fat and muscle around it, and metal cannot dominate."""
_BODY_HU = -500.0
_SAMPLE_MM = 2.0
"""A larger voxel is the mean of several samples, so that a thin organ does not fall between voxel centres."""


def make_maps(
    definition: MapDefinition,
    parts: Sequence[Occupancy],
    dose: Callable[[], Dose],
    ct_hu: Callable[[], Image],
    alpha_beta_gy: float,
) -> Voxels:
    """The box is centred on the parts together. The dose and the CT are read only if a channel needs them."""
    corners = np.concatenate([part.bounds_mm for part in parts])
    low, high = corners.min(axis=0), corners.max(axis=0)
    if "masked_dose" in definition.channels:
        _require_fit(high - low, np.multiply(definition.size, definition.voxel_mm))
    shape, voxel_mm = np.array(definition.stored_shape[1:]), np.array(definition.voxel_mm[::-1])
    samples = np.ceil(voxel_mm / _SAMPLE_MM).astype(int)
    grid = Grid.centred((low + high) / 2, (shape * samples).tolist(), (voxel_mm / samples).tolist())
    scene = _Scene(grid, parts, dose, ct_hu, alpha_beta_gy if definition.dose == "eqd2" else None)
    by_voxel = np.column_stack([shape, samples]).ravel()
    return np.stack(
        [scene.channel(name).reshape(by_voxel).mean(axis=(1, 3, 5), dtype=np.float32) for name in definition.channels]
    )


def _require_fit(extent_mm: Floats, box_mm: Floats) -> None:
    if (extent_mm > box_mm + 1e-6).any():
        extent, box = (" x ".join(str(math.ceil(mm - 1e-6)) for mm in size) for size in (extent_mm, box_mm))
        raise NotComputable(
            f"it measures {extent} mm, and does not fit the network's box of {box} mm. "
            "Look for stray contours, or ask for a study with a larger box_mm"
        )


@dataclass(frozen=True)
class _Scene:
    grid: Grid
    parts: Sequence[Occupancy]
    read_dose: Callable[[], Dose]
    read_ct_hu: Callable[[], Image]
    alpha_beta_gy: float | None

    def channel(self, name: Channel) -> Voxels | Bools:
        match name:
            case "masked_dose":
                return self.dose * self.inside
            case "dose":
                return self.dose
            case "contours":
                return self.inside
            case "ct":
                low, high = CT_WINDOW_HU
                return np.clip((self.ct_hu - low) / (high - low), 0, 1)
            case "body":
                return _body(self.ct_hu)

    @cached_property
    def inside(self) -> Bools:
        return np.asarray(np.logical_or.reduce([part.mask_on(self.grid) for part in self.parts]))

    @cached_property
    def dose(self) -> Voxels:
        dose = self.read_dose()
        IrradiatedOrgan(self.parts, dose, self.alpha_beta_gy)  # refuses an organ that leaves the dose grid
        return dose.normalised_map(self.grid, self.alpha_beta_gy, MAP_CEILING_GY)

    @cached_property
    def ct_hu(self) -> Voxels:
        """Air where the scan ends."""
        image = self.read_ct_hu()
        scanned = image.grid.covers(self.grid)
        if (self.inside & ~scanned).sum() > 0.01 * self.inside.sum():
            raise NotComputable("part of it lies outside the CT. Export the whole planning CT")
        require_hounsfield_units(image.values)
        return np.where(scanned, image.at(self.grid), np.float32(-1000))


def _body(ct_hu: Voxels) -> Bools:
    """From the CT and not from an ROI, so that all sites draw it alike. It holds the airways, and not the couch."""
    from scipy import ndimage

    pieces, _ = ndimage.label(ct_hu > _BODY_HU)
    largest = 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax()
    return np.stack([ndimage.binary_fill_holes(plane) for plane in pieces == largest])


def phantom_map_values(definition: MapDefinition, alpha_beta_gy: float) -> dict[str, float]:
    """The mean and the centre of mass of each channel, for a wedge in a block of tissue and a slanted dose."""
    grid = Grid.centred(np.array([3.0, -2.0, 1.0]), (15, 17, 19), (4.0, 4.0, 4.0))
    z, y, x = np.ix_(*grid.positions_mm)
    dose = Dose((Phase((Image((45 + 0.6 * x + 0.3 * y - 0.2 * z).astype(np.float32), grid),), fractions=25),))
    ct_hu = Image(np.where(y < 20, 40 + 2 * x + z, -1000).astype(np.float32), grid)
    wedge = np.tril(np.ones((4, 4, 4), np.float32))
    organ = Occupancy.within(wedge, AXIAL, [np.linspace(-3.9, 3.9, 5)] * 3)
    maps = make_maps(definition, [organ], lambda: dose, lambda: ct_hu, alpha_beta_gy).astype(float)
    values = {}
    for name, channel in zip(definition.channels, maps, strict=True):
        values[f"{name}.mean"] = float(channel.mean())
        for axis, index in zip("zyx", np.indices(channel.shape, sparse=True), strict=True):
            values[f"{name}.{axis}"] = float((channel * index).sum() / channel.sum())
    return values
