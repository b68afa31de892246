"""Dose grids, and the planning system's own DVHs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedntcp_client.intake.dicom.elements import Dataset, DicomFile
from fedntcp_client.intake.dicom.pixels import is_alike, plane_geometry, read_pixels
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_common.dosimetry.contours import SAME_PLANE_MM, THICKEST_SLICE_MM
from fedntcp_common.dosimetry.geometry import AXIAL, Image
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Floats


def read_dose_gy(*paths: Path) -> Image:
    """From one 3D file, or from a file for each plane."""
    if len(paths) > 1:
        return _read_planes(paths)
    root = DicomFile(paths[0], mapped=True).read_through(Tag.PixelData)
    frames = root.integer(Tag.NumberOfFrames) or 1
    if frames < 2:
        raise NotComputable(f"{root.file.name} is a single plane of dose. Export the whole 3D dose")
    origin_mm, axes, in_plane_mm = plane_geometry(root, frames)
    offsets_mm = root.numbers(Tag.GridFrameOffsetVector, count=frames)
    _check_first_offset(root, offsets_mm, origin_mm, axes)
    if not ((np.diff(offsets_mm) > 0).all() or (np.diff(offsets_mm) < 0).all()):
        raise root.file.damaged("its GridFrameOffsetVector neither rises nor falls")
    scale_gy, along_axes_mm = _scale_gy(root), [offsets_mm - offsets_mm[0], *in_plane_mm]
    return Image.oriented(read_pixels(root, frames), origin_mm, axes, along_axes_mm, scale_gy)


def _read_planes(paths: Sequence[Path]) -> Image:
    first = DicomFile(paths[0]).read_through(Tag.PixelData)
    first_mm, axes, in_plane_mm = plane_geometry(first, len(paths))
    dose_gy, levels_mm = np.empty((len(paths), *map(len, in_plane_mm)), np.float32), np.empty(len(paths))
    for index, path in enumerate(paths):
        root = DicomFile(path).read_through(Tag.PixelData)
        origin_mm = root.numbers(Tag.ImagePositionPatient, count=3)
        levels_mm[index], *sideways_mm = axes @ (origin_mm - first_mm)
        if not is_alike(root, first) or np.abs(sideways_mm).max() > SAME_PLANE_MM:
            raise NotComputable(
                f"{root.file.name} and {first.file.name} are planes of dose on different grids. Export one 3D dose"
            )
        _check_first_offset(root, root.numbers(Tag.GridFrameOffsetVector), origin_mm, axes)
        dose_gy[index] = np.multiply(_scale_gy(root), read_pixels(root, 1)[0], dtype=np.float32)
    order = np.argsort(levels_mm)
    steps_mm = np.diff(levels_mm[order])
    if steps_mm.min() < SAME_PLANE_MM:
        raise NotComputable(f"two planes of the dose of {first.file.name} lie at one position. Export one 3D dose")
    # The spacing may change along the patient, as a CT's does, but no step stands out from those beside it.
    beside_mm = np.maximum(np.append(steps_mm[1:], 0), np.append(0, steps_mm[:-1]))
    if (gaps := (steps_mm > 1.5 * beside_mm) | (steps_mm > THICKEST_SLICE_MM)).any():
        raise NotComputable(
            f"the dose is stored as a file a slice, with a gap of {steps_mm[gaps].max():.0f} mm. Export all its files"
        )
    lowest_mm = levels_mm.min()
    return Image.oriented(
        dose_gy[order], first_mm + lowest_mm * axes[0], axes, [levels_mm[order] - lowest_mm, *in_plane_mm]
    )


def _check_first_offset(root: Dataset, offsets_mm: Floats, origin_mm: Floats, axes: Floats) -> None:
    if len(offsets_mm) and abs(offsets_mm[0]) > 0.01:
        is_absolute = np.allclose(axes, AXIAL, atol=1e-4) and abs(offsets_mm[0] - origin_mm[2]) < 0.01
        if not is_absolute:
            raise root.file.damaged("its GridFrameOffsetVector starts neither at 0 nor at the first frame's z")


def _scale_gy(root: Dataset) -> float:
    if (units := root.text(Tag.DoseUnits)).upper() != "GY":
        raise NotComputable(
            f"{root.file.name} is in {units.lower() or 'unstated'} dose units. Export absolute dose, in Gy"
        )
    return float(root.numbers(Tag.DoseGridScaling, count=1)[0])


def read_stored_dvhs(path: Path) -> dict[int, tuple[Floats, Floats]]:
    """By ROI number: physical dose in Gy, and the percentage of the volume that gets it or more."""
    curves = {}
    for dvh in DicomFile(path).read_through(Tag.DVHSequence).items(Tag.DVHSequence):
        rois, kind = dvh.items(Tag.DVHReferencedROISequence), dvh.text(Tag.DVHType)
        one_roi = len(rois) == 1 and rois[0].text(Tag.DVHROIContributionType) != "EXCLUDED"
        data = dvh.numbers(Tag.DVHData)
        if not (one_roi and kind in ("CUMULATIVE", "DIFFERENTIAL") and dvh.text(Tag.DoseUnits) == "GY"):
            continue
        volumes = data[1::2] if kind == "CUMULATIVE" else data[1::2][::-1].cumsum()[::-1]
        number = rois[0].integer(Tag.ReferencedROINumber)
        if number is not None and len(data) % 2 == 0 and volumes[:1].any():
            widths_gy = data[::2] * dvh.numbers(Tag.DVHDoseScaling).prod()
            curves[number] = (np.append(0, widths_gy.cumsum()), np.append(100 * volumes / volumes[0], 0))
    return curves
