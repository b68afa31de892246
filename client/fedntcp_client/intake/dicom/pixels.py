"""Pixel data, dose grids and the planning system's own DVHs."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_client.intake.dicom.elements import Dataset, DicomFile
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_client.intake.images.source_files import refuse_large_grid
from fedntcp_common.arrays import Floats
from fedntcp_common.dosimetry.geometry import AXIAL, Image, Voxels
from fedntcp_common.dosimetry.problems import NotComputable


def read_dose_gy(path: Path) -> Image:
    dicom = DicomFile(path)
    root = dicom.read_through(Tag.PixelData)
    if (units := root.text(Tag.DoseUnits)).upper() != "GY":
        raise NotComputable(f"{dicom.name} is in {units.lower() or 'unstated'} dose units. Export absolute dose, in Gy")
    frames = root.integer(Tag.NumberOfFrames) or 1
    if frames < 2:
        raise NotComputable(f"{dicom.name} is a single plane of dose. Export the dose as one 3D file")
    origin_mm, axes, in_plane_mm = plane_geometry(root, frames)
    offsets_mm = root.numbers(Tag.GridFrameOffsetVector, count=frames)
    absolute = np.allclose(axes, AXIAL, atol=1e-4) and abs(offsets_mm[0] - origin_mm[2]) < 0.01
    if abs(offsets_mm[0]) > 0.01 and not absolute:
        raise dicom.damaged("its GridFrameOffsetVector starts neither at 0 nor at the first frame's z")
    if not ((np.diff(offsets_mm) > 0).all() or (np.diff(offsets_mm) < 0).all()):
        raise dicom.damaged("its GridFrameOffsetVector neither rises nor falls")
    dose_gy = np.multiply(read_pixels(root, frames), root.numbers(Tag.DoseGridScaling, count=1)[0], dtype=np.float32)
    return Image.oriented(dose_gy, origin_mm, axes, [offsets_mm - offsets_mm[0], *in_plane_mm])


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


def plane_geometry(root: Dataset, frames: int) -> tuple[Floats, Floats, list[Floats]]:
    """The first pixel's centre; the directions of frames, rows and columns; and the offsets of rows and columns."""
    shape = (frames, root.unsigned_short(Tag.Rows), root.unsigned_short(Tag.Columns))
    refuse_large_grid(root.file.name, shape)
    along_row, along_column = root.numbers(Tag.ImageOrientationPatient, count=6).reshape(2, 3)
    axes = np.array([np.cross(along_row, along_column), along_column, along_row])
    spacing_mm = root.numbers(Tag.PixelSpacing, count=2)
    if not np.allclose(axes @ axes.T, np.eye(3), atol=1e-2) or spacing_mm.min() <= 0 or min(shape[1:]) < 2:
        raise root.file.damaged("its orientation, pixel spacing or size is not valid")
    offsets_mm = [np.arange(count) * step for count, step in zip(shape[1:], spacing_mm, strict=True)]
    return root.numbers(Tag.ImagePositionPatient, count=3), axes, offsets_mm


def read_pixels(root: Dataset, frames: int) -> NDArray[Any]:
    """The stored values, by frame, row and column."""
    shape = (frames, root.unsigned_short(Tag.Rows), root.unsigned_short(Tag.Columns))
    bits, signed = root.unsigned_short(Tag.BitsAllocated), root.unsigned_short(Tag.PixelRepresentation)
    if bits not in (16, 32):
        raise root.file.damaged(f"its pixels have {bits} bits, where 16 or 32 are allowed")
    if not root.file.has_plain_pixels:
        return _decoded_pixels(root, bits).reshape(shape)
    stored = root.view(Tag.PixelData)
    if len(stored) != np.prod(shape) * bits // 8:
        raise root.file.damaged("its pixel data do not match its rows, columns and frames")
    pixels = np.frombuffer(stored, f"<{'i' if signed else 'u'}{bits // 8}")
    if 0 < (unused := bits - root.unsigned_short(Tag.BitsStored)) < bits:
        pixels = pixels << unused >> unused
    return pixels.reshape(shape)


def _decoded_pixels(root: Dataset, bits: int) -> Voxels:
    """pydicom decodes RLE and JPEG 2000. SimpleITK brings the lossless JPEG codecs, which CT archives use."""
    import SimpleITK as sitk
    from pydicom.pixels.utils import pixel_array

    try:
        if Tag.RescaleSlope in root and bits == 16 and root.text(Tag.DoseUnits) == "":
            hu = sitk.GetArrayFromImage(sitk.ReadImage(root.file.path, sitk.sitkFloat32, "GDCMImageIO"))
            return np.asarray((hu - root.numbers(Tag.RescaleIntercept)) / root.numbers(Tag.RescaleSlope), np.float32)
        return pixel_array(root.file.path).astype(np.float32)
    except (RuntimeError, ValueError, AttributeError):
        raise NotComputable(f"the pixels of {root.file.name} cannot be decoded. Export it uncompressed") from None
