"""The segments of a DICOM segmentation (SEG) as ROIs: binary, fractional or a label map."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_client.intake.dicom.elements import Dataset, DicomFile
from fedntcp_client.intake.dicom.pixels import is_alike, plane_geometry, read_pixels, slices_of
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_client.intake.exports.rois import Roi
from fedntcp_client.intake.exports.source_files import refuse_large_grid
from fedntcp_common.dosimetry.contours import SAME_PLANE_MM, THICKEST_SLICE_MM, distinct_planes
from fedntcp_common.dosimetry.geometry import Image, Voxels
from fedntcp_common.dosimetry.occupancy import Occupancy, count_cells
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.roi_names import standard_name
from fedntcp_common.statistics.arrays import Floats

_UNNAMED = re.compile(r"(segment[ _]?\d*)?", re.IGNORECASE)
_BITS = (1, 8, 16)
_MOST_SLICES = 20_000


def segment_names(root: Dataset) -> dict[int, str]:
    """By segment number: its label, with the help of its codes where that has no side or was left as `Segment_1`."""
    names = {}
    for segment in root.items(Tag.SegmentSequence):
        name = segment.text(Tag.SegmentLabel)
        for kind in segment.items(Tag.SegmentedPropertyTypeCodeSequence)[:1]:
            codes = [kind] if _UNNAMED.fullmatch(name) else []
            codes += kind.items(Tag.SegmentedPropertyTypeModifierCodeSequence)
            words = [] if _UNNAMED.fullmatch(name) else [name]
            coded = " ".join([*words, *(code.text(Tag.CodeMeaning) for code in codes)])
            if standard_name(coded) and not standard_name(name):
                name = coded
        names[segment.unsigned_short(Tag.SegmentNumber)] = name
    return names


class Segmentation:
    def __init__(self, file: DicomFile, ct_z_mm: Sequence[float]) -> None:
        self.file, self._ct_z_mm = file, np.array(ct_z_mm)
        self._root = root = file.read_through(Tag.PixelData)
        self._frames = slices_of(root)
        if Tag.PixelData not in root or len(self._frames) != (root.integer(Tag.NumberOfFrames) or 1):
            raise file.damaged()
        names = segment_names(root)
        if len(names) < len(root.items(Tag.SegmentSequence)):
            raise file.damaged("two of its segments have the same number")
        self.rois = [SegmentRoi(self, name, number) for number, name in names.items()]

    def shares(self, segment: int) -> dict[int, NDArray[Any]]:
        """By frame, the share of each pixel that the segment fills. Empty frames are left out."""
        kind = self._root.text(Tag.SegmentationType).upper()
        if kind not in ("BINARY", "FRACTIONAL", "LABELMAP"):
            raise self.file.damaged("its SegmentationType is neither BINARY, FRACTIONAL nor LABELMAP")
        if kind == "LABELMAP":
            planes = ((index, plane == segment) for index, plane in enumerate(self._label_map))
        else:
            numbers = [frame.unsigned_short(Tag.ReferencedSegmentNumber) for frame in self._frames]
            if not {roi.number for roi in self.rois}.issuperset(numbers):
                raise self.file.damaged("one of its frames belongs to no segment")
            own = [index for index, number in enumerate(numbers) if number == segment]
            stored = read_pixels(self._root, len(numbers), _BITS, own)
            if kind == "FRACTIONAL" and stored.max(initial=0) == 1 < self._root.unsigned_short(
                Tag.MaximumFractionalValue
            ):
                raise NotComputable(
                    f"it holds only 0 and 1, though {self.file.name} is fractional with a higher maximum. "
                    "Export a binary segmentation"
                )
            planes = ((index, self._filled(plane, kind)) for index, plane in zip(own, stored, strict=True))
        return {index: plane for index, plane in planes if plane.any()}

    def _filled(self, stored: NDArray[Any], kind: str) -> NDArray[Any]:
        if kind == "BINARY":
            return np.asarray(stored != 0)
        if stored.max() > (full := self._root.unsigned_short(Tag.MaximumFractionalValue)) or not full:
            raise self.file.damaged("its MaximumFractionalValue is missing or not valid")
        shares = stored / np.float32(full)
        is_probability = self._root.text(Tag.SegmentationFractionalType).upper() == "PROBABILITY"
        return np.asarray(shares >= 0.5 if is_probability else shares)

    def occupancy(self, shares: dict[int, NDArray[Any]]) -> Occupancy:
        origin_mm, axes, in_plane_mm = plane_geometry(self._frames[0], len(shares))
        offsets_mm = np.array([frame.numbers(Tag.ImagePositionPatient, count=3) for frame in self._frames]) - origin_mm
        is_stack = all(is_alike(frame, self._frames[0]) for frame in self._frames)
        if not is_stack or np.abs(offsets_mm @ axes[1:].T).max() > 2 * SAME_PLANE_MM:
            raise NotComputable(f"the frames of {self.file.name} do not lie above one another. Export an RTSTRUCT")
        levels_mm = offsets_mm @ axes[0]
        ct_levels_mm = (self._ct_z_mm - origin_mm[2]) * axes[0, 2] if abs(axes[0, 2]) > 1 - 1e-6 else np.empty(0)
        edges_mm = self._slice_edges_mm(distinct_planes(levels_mm), ct_levels_mm)
        slices = np.searchsorted(edges_mm, levels_mm[list(shares)]) - 1
        if len(set(slices)) < len(slices):
            raise self.file.damaged("two frames of one segment lie at one position")

        planes = np.stack(list(shares.values()))
        rows, columns = (np.flatnonzero(planes.any(axis=others)) for others in ((0, 2), (0, 1)))
        planes = planes[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        layers, thickness_mm = self._in_even_layers(planes, edges_mm[slices], edges_mm[slices + 1])
        spacing_mm = np.array([thickness_mm, in_plane_mm[0][1], in_plane_mm[1][1]])
        corner_mm = np.array([edges_mm[slices.min()], 0, 0]) + spacing_mm * [-0.5, rows[0] - 1, columns[0] - 1]
        mask = np.pad(layers, 1)
        along_axes_mm = [np.arange(count) * step for count, step in zip(mask.shape, spacing_mm, strict=True)]
        return Occupancy.of_mask(Image.oriented(mask, origin_mm + corner_mm @ axes, axes, along_axes_mm))

    def _in_even_layers(self, planes: NDArray[Any], low_mm: Floats, high_mm: Floats) -> tuple[Voxels, float]:
        """With the layers' thickness. Where the slices are evenly spaced, they are the layers."""
        height_mm = high_mm.max() - low_mm.min()
        count = int(count_cells(height_mm, (high_mm - low_mm).min() + SAME_PLANE_MM / 5))
        refuse_large_grid(self.file.name, (count, *planes.shape[1:]))
        edges_mm = np.linspace(low_mm.min(), high_mm.max(), count + 1)[:, None]
        weights = (np.minimum(edges_mm[1:], high_mm) - np.maximum(edges_mm[:-1], low_mm)) * count / height_mm
        weights[weights < 1e-6] = 0
        return np.tensordot(weights.astype(np.float32), planes.astype(np.float32), 1), height_mm / count

    def _slice_edges_mm(self, levels_mm: Floats, ct_levels_mm: Floats) -> Floats:
        """Empty frames are usually left out, so the frames alone do not show how thick a slice is."""
        stated_mm = self._frames[0].numbers(Tag.SpacingBetweenSlices)[:1]
        steps_mm = np.diff(levels_mm)
        if len(ct_levels_mm) > 1 and _lie_on(levels_mm, ct_mm := distinct_planes(ct_levels_mm)):
            # A segmentation may be coarser than its CT, and a CT may lack slices.
            around_mm = np.diff(ct_mm)[np.searchsorted(ct_mm[1:-1], levels_mm)]
            is_coarser = len(stated_mm) and around_mm.max() < 0.75 * abs(stated_mm[0])
            if np.diff(ct_mm).max() < THICKEST_SLICE_MM and not is_coarser:
                return _edges(ct_mm)
        thickness_mm = self._frames[0].numbers(Tag.SliceThickness)[:1]
        shown_mm = np.sort(steps_mm)[:1]
        sizes_mm = (*stated_mm, *shown_mm) if len(steps_mm) > 1 else (*stated_mm, *thickness_mm, *shown_mm)
        for step_mm in np.abs(sizes_mm):
            # Frames that are never neighbours show that the stated spacing is a default.
            is_too_fine = len(steps_mm) > 1 and steps_mm.min() > 1.5 * step_mm
            if (
                is_too_fine
                or not max(2 * SAME_PLANE_MM, np.ptp(levels_mm) / _MOST_SLICES) < step_mm < THICKEST_SLICE_MM
            ):
                break
            count = int(np.rint(steps_mm / step_mm).sum())
            slices_mm = levels_mm[0] + np.arange(count + 2) * (np.ptp(levels_mm) / count if count else step_mm)
            if _lie_on(levels_mm, slices_mm) and abs(slices_mm[1] - slices_mm[0] - step_mm) < 2 * SAME_PLANE_MM:
                return _edges(slices_mm)
        raise NotComputable(
            f"the thickness of the slices of {self.file.name} is not stated, or does not fit their positions. "
            "Add the CT to the export"
        )

    @cached_property
    def _label_map(self) -> NDArray[Any]:
        return read_pixels(self._root, len(self._frames), _BITS)


class SegmentRoi(Roi):
    def __init__(self, segmentation: Segmentation, name: str, segment: int) -> None:
        super().__init__(name, segment)
        self._segmentation, self._segment = segmentation, segment

    def is_empty(self) -> bool:
        return not self._shares

    def read_occupancy(self) -> Occupancy:
        if not self._shares:
            raise NotComputable("its segment is empty")
        return self._segmentation.occupancy(self._shares)

    @cached_property
    def _shares(self) -> dict[int, NDArray[Any]]:
        return self._segmentation.shares(self._segment)


def _lie_on(levels_mm: Floats, slices_mm: Floats) -> bool:
    nearest = np.searchsorted((slices_mm[:-1] + slices_mm[1:]) / 2, levels_mm)
    return bool(np.abs(slices_mm[nearest] - levels_mm).max() < 2 * SAME_PLANE_MM)


def _edges(slices_mm: Floats) -> Floats:
    middles_mm = (slices_mm[:-1] + slices_mm[1:]) / 2
    return np.concatenate([[2 * slices_mm[0] - middles_mm[0]], middles_mm, [2 * slices_mm[-1] - middles_mm[-1]]])
