"""A CT series as one volume, from a file a slice or from enhanced multi-frame files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedntcp_client.intake.dicom.elements import Dataset, DicomFile
from fedntcp_client.intake.dicom.pixels import plane_geometry, read_pixels
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_common.dosimetry.contours import SAME_PLANE_MM, THICKEST_SLICE_MM
from fedntcp_common.dosimetry.geometry import Image
from fedntcp_common.dosimetry.problems import NotComputable

_FUNCTIONAL_GROUPS = (
    Tag.PlanePositionSequence,
    Tag.PlaneOrientationSequence,
    Tag.PixelMeasuresSequence,
    Tag.PixelValueTransformationSequence,
)


def slices_of(root: Dataset) -> list[Dataset]:
    """Each frame of a file, with the attributes that a file of its own would have."""
    shared = root.items(Tag.SharedFunctionalGroupsSequence)
    slices = []
    for own in root.items(Tag.PerFrameFunctionalGroupsSequence):
        spans = dict(root.spans)
        for item in (item for groups in (*shared, own) for tag in _FUNCTIONAL_GROUPS for item in groups.items(tag)):
            spans |= item.spans
        slices.append(replace(root, spans=spans))
    return slices or [root]


def read_ct_hu(paths: Sequence[Path]) -> Image:
    """Slices are placed by their positions, so they may be unevenly spaced and the gantry may be tilted."""
    first = slices_of(DicomFile(paths[0]).read_through(Tag.PixelData))
    _, axes, in_plane_mm = plane_geometry(first[0], len(paths) * len(first))
    roots = (DicomFile(path).read_through(Tag.PixelData) for path in paths)
    # A second copy of a file counts once. Anonymisers sometimes give a whole series one UID.
    files = {(root.text(Tag.SOPInstanceUID), root.raw(Tag.ImagePositionPatient)): slices_of(root) for root in roots}
    slices = [own for frames in files.values() for own in frames]
    for own in slices:
        _check_alike(own, first[0])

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


def _check_alike(own: Dataset, first: Dataset) -> None:
    alike = all(own.unsigned_short(tag) == first.unsigned_short(tag) for tag in (Tag.Rows, Tag.Columns))
    for tag, count, tolerance in ((Tag.ImageOrientationPatient, 6, 1e-3), (Tag.PixelSpacing, 2, 1e-4)):
        if own.raw(tag) != first.raw(tag):
            alike &= np.allclose(own.numbers(tag, count), first.numbers(tag, count), atol=tolerance)
    if not alike:
        raise own.file.damaged("its size or orientation differs from the rest of its CT series")
