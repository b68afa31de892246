"""A NIfTI or NRRD file as an image in patient coordinates, if its geometry is beyond doubt."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from fedntcp_client.intake.exports.source_files import SourceFile, refuse_large_file, refuse_large_grid
from fedntcp_client.intake.images.nifti import read_nifti_header
from fedntcp_client.intake.images.nrrd import read_nrrd_header
from fedntcp_client.intake.images.volume_header import SAVE_WITH_GEOMETRY, Unusable, VolumeHeader
from fedntcp_common.dosimetry.geometry import Image, extremes
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Floats

_FINEST_IMAGE_MM, _FINEST_MASK_MM, _SMALL_GRID_MM = 0.45, 0.24, 70
"""A small grid of finer voxels than these is a whole head in centimetres or metres."""
_COARSEST_MM = 50
_NEARLY_WHOLE = 0.01


class Volume:
    """One file. Its header is read first, so that a grid over the limit is refused unread."""

    def __init__(self, file: SourceFile, dose: "Volume | None" = None) -> None:
        """`dose` is the patient's, against which a geometry that was copied wrongly shows."""
        self.file, self._dose = file, dose

    def image(self) -> Image:
        voxels = self._unchecked_voxels()
        if voxels.ndim != 3:
            raise NotComputable(f"{self.file.name} has several values a voxel, where one is needed")
        if min(voxels.shape) < 2:
            raise NotComputable(f"{self.file.name} is a single plane, where a 3D image is needed")
        image = self.placed(voxels, np.zeros(3), _FINEST_IMAGE_MM)
        self._require_numbers(image.extremes)
        return image

    def placed(self, values: NDArray[Any], first_index: NDArray[Any], finest_mm: float = _FINEST_MASK_MM) -> Image:
        """A box of this file's grid."""
        steps_mm, origin_mm = self._placement_mm[:3], self._placement_mm[3]
        spacing_mm = np.linalg.norm(steps_mm, axis=1)
        is_tiny = spacing_mm.min() < finest_mm and (spacing_mm * self._header.shape[:3]).max() < _SMALL_GRID_MM
        if is_tiny or spacing_mm.max() > _COARSEST_MM:
            size = " x ".join(f"{mm:.3g}" for mm in spacing_mm[::-1])
            raise NotComputable(
                f"{self.file.name} has voxels of {size} mm, so its lengths seem to be in another unit than it states. "
                "Save it in millimetres"
            )
        if self._dose:
            self._refuse_miscopied_grid(self._dose)
        axes = steps_mm / spacing_mm[:, None]
        offsets_mm = [np.arange(count) * step for count, step in zip(values.shape, spacing_mm, strict=True)]
        corner_mm = origin_mm + first_index * spacing_mm @ axes
        return Image.oriented(values.astype(np.float32, copy=False), corner_mm, axes, offsets_mm)

    def segments(self) -> list[tuple[str, int, int]]:
        """The name, label and layer of each segment, if 3D Slicer saved this as a segmentation."""
        fields = self._header.fields
        numbers = [match[1] for key in fields if (match := re.fullmatch(r"Segment(\d+)_Name", key))]
        with self._reading():
            return [
                (
                    fields[f"Segment{n}_Name"],
                    int(fields.get(f"Segment{n}_LabelValue", 1)),
                    int(fields.get(f"Segment{n}_Layer", n)),  # before Slicer 4.11, every segment had its own layer
                )
                for n in numbers
            ]

    @cached_property
    def voxels(self) -> NDArray[Any]:
        voxels = self._unchecked_voxels()
        if voxels.dtype.kind == "f":
            self._require_numbers(extremes(voxels))
        return voxels

    def _unchecked_voxels(self) -> NDArray[Any]:
        header = self._header
        with self._reading():
            return header.read_voxels()

    def _require_numbers(self, values: NDArray[Any]) -> None:
        if not np.isfinite(values).all():
            raise NotComputable(f"{self.file.name} holds values that are not numbers. Export it again")

    @cached_property
    def labels(self) -> NDArray[Any]:
        """The voxels as integers, if they are whole but for scaling or rounding. Otherwise they are partial volumes."""
        voxels = self.voxels
        if voxels.dtype.kind != "f":
            return voxels
        rounding = min(0.51 * self._header.value_step, 0.4)
        values = voxels[voxels != 0]
        largest = np.abs(values).max(initial=0)
        if largest < 2**31 and (np.abs(values - np.rint(values)) <= max(rounding, _NEARLY_WHOLE)).all():
            return np.asarray(np.rint(voxels).astype(np.min_scalar_type(-int(largest) - 2)))
        if not rounding:
            return voxels
        return np.where(np.abs(voxels - np.rint(voxels)) <= rounding, np.rint(voxels), voxels)

    @cached_property
    def _header(self) -> VolumeHeader:
        path = self.file.path
        refuse_large_file(path, path.stat().st_size)
        with self._reading():
            header = (read_nrrd_header if path.suffix.lower() == ".nrrd" else read_nifti_header)(path)
        refuse_large_grid(self.file.name, header.shape)
        return header

    @cached_property
    def _placement_mm(self) -> Floats:
        header = self._header
        with self._reading():
            placement_mm = header.read_placement_mm()
            spacing_mm = np.linalg.norm(placement_mm[:3], axis=1)
            if not np.isfinite(placement_mm).all() or abs(np.linalg.det(placement_mm[:3])) <= spacing_mm.prod() / 2:
                raise Unusable(f"has a geometry that is not valid. {SAVE_WITH_GEOMETRY}")
            if np.isin(np.abs(placement_mm), (0, 1)).all() and not placement_mm[3].any():
                raise Unusable(
                    "has no geometry of its own: voxels of 1 mm from an origin of 0 are what programs write for a "
                    f"bare array. {SAVE_WITH_GEOMETRY}"
                )
        return placement_mm

    def _refuse_miscopied_grid(self, dose: "Volume") -> None:
        try:
            placements_mm, shape = np.array([self._placement_mm, dose._placement_mm]), dose._header.shape[:3]
        except NotComputable:  # reading the dose reports that
            return
        if self._header.shape[:3] == shape and (cause := _miscopied(placements_mm, shape)):
            raise NotComputable(
                f"{self.file.name} and {dose.file.name} have the same voxels but lie in different places, and {cause}. "
                "Save both with their voxel size, origin and orientation"
            )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Unusable as cause:
            raise NotComputable(f"{self.file.name} {cause}") from None
        except (ValueError, KeyError, EOFError, OSError, struct.error, isal_zlib.error) as error:  # type: ignore[misc]  # isal's stubs
            if isinstance(error, OSError) and error.errno:  # the disk's fault, which may pass
                raise
            raise NotComputable(
                f"{self.file.name} cannot be read: it is cut short or damaged. Export it again"
            ) from None


def _miscopied(placements_mm: Floats, shape: tuple[int, ...]) -> str:
    """The sign that two grids of one shape are one grid, whose geometry was copied wrongly to one of the files."""
    spacings_mm, origins_mm = np.linalg.norm(placements_mm[:, :3], axis=2), placements_mm[:, 3]
    if np.ptp(spacings_mm, axis=0).max() > 0.005:
        if np.isclose(spacings_mm, 1).all(axis=1).any() and np.ptp(origins_mm, axis=0).max() < 0.05:
            return "voxels of 1 mm show that one has lost its voxel size"
        ratios = spacings_mm.max(axis=0) / spacings_mm.min(axis=0)
        return "their lengths are in another unit" if np.allclose(ratios, 10, rtol=0.01) else ""
    if np.ptp(np.append(np.subtract(shape, 1) / 2, 1) @ placements_mm, axis=0).max() <= 0.05:
        return ""
    if not origins_mm.any(axis=1).all():
        return "an origin of 0 shows that one has lost its geometry"
    is_mirrored = np.allclose(placements_mm[0] * [-1, -1, 1], placements_mm[1], atol=0.005)
    return "one has DICOM's coordinates (LPS) where NIfTI's (RAS) belong, or the reverse" if is_mirrored else ""
