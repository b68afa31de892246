"""A CT series as one volume, from a file a slice or from enhanced multi-frame files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedntcp_client.intake.dicom.elements import DicomFile
from fedntcp_client.intake.dicom.pixels import is_alike, plane_geometry, read_pixels, slices_of
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_common.dosimetry.contours import SAME_PLANE_MM, THICKEST_SLICE_MM
from fedntcp_common.dosimetry.geometry import Image
from fedntcp_common.dosimetry.problems import NotComputable


def read_ct_hu(paths: Sequence[Path]) -> Image:
    """Slices are placed by their positions, so they may be unevenly spaced and the gantry may be tilted."""
    first = slices_of(DicomFile(paths[0]).read_through(Tag.PixelData))
    _, axes, in_plane_mm = plane_geometry(first[0], len(paths) * len(first))
    roots = (DicomFile(path).read_through(Tag.PixelData) for path in paths)
    # A second copy of a file counts once. Anonymisers sometimes give a whole series one UID.
    files = {(root.text(Tag.SOPInstanceUID), root.raw(Tag.ImagePositionPatient)): slices_of(root) for root in roots}
    slices = [own for frames in files.values() for own in frames]
    for own in slices:
        if not is_alike(own, first[0]):
            raise own.file.damaged("its size or orientation differs from the rest of its CT series")

    positions_mm = np.array([own.numbers(Tag.ImagePositionPatient, count=3) for own in slices])
    order = np.argsort(positions_mm @ axes[0])
    from_first = positions_mm[order] - positions_mm[order[0]]
    steps_mm = np.diff(from_first @ axes[0])
    if len(slices) < 2 or steps_mm.min() < SAME_PLANE_MM:
        raise NotComputable("the CT series has a single slice, or two at one position. Export the planning CT alone")
    if steps_mm.max() > THICKEST_SLICE_MM:
        raise NotComputable(f"the CT has a gap of {steps_mm.max():.0f} mm between two slices. Export all its slices")

    hu = np.empty((len(slices), *map(len, in_plane_mm)), np.float32)
    planes = (plane for frames in files.values() for plane in read_pixels(frames[0], len(frames)))
    for own, plane, rank in zip(slices, planes, np.argsort(order), strict=True):
        slope, intercept = (np.float32(own.numbers(t, count=1)[0]) for t in (Tag.RescaleSlope, Tag.RescaleIntercept))
        np.add(plane * slope, intercept, out=hu[rank])
    offsets_mm = np.linalg.norm(from_first, axis=1)
    axes[0] = from_first[-1] / offsets_mm[-1]
    return Image.oriented(hu, positions_mm[order[0]], axes, [offsets_mm, *in_plane_mm])
