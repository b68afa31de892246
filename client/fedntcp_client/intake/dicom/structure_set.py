"""The ROIs of a structure set."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fedntcp_client.intake.dicom.elements import Dataset, DicomFile
from fedntcp_client.intake.dicom.outlines import lies_within, on_common_planes, traced_once
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_client.intake.exports.rois import Roi
from fedntcp_common.dosimetry.contours import SAME_PLANE_MM, ContourStack, Slices, distinct_planes
from fedntcp_common.dosimetry.geometry import AXIAL
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.rasterise import rasterise
from fedntcp_common.statistics.arrays import Floats

MAX_POINTS_IN_AN_ROI = 3_000_000
_FURTHEST_MM = 10_000
_CLOSED_TYPES = (b"CLOSED", b"INTERPOLATED")


def image_references(file: DicomFile) -> list[tuple[str, float]]:
    """The UID of each image that a closed contour refers to, with the z of that contour's first point."""
    structure_set = StructureSet(file, "", ())
    return [
        (image.text(Tag.ReferencedSOPInstanceUID), float(z_mm))
        for roi in structure_set.rois
        for contour in roi.closed_contours
        for image in contour.items(Tag.ContourImageSequence)
        for z_mm in structure_set.first_vertices_mm([contour])[:, 2]
    ]


class StructureSet:
    def __init__(self, file: DicomFile, dose_frame: str, ct_z_mm: Sequence[float]) -> None:
        self.file, self.dose_frame, self._ct_z_mm = file, dose_frame, np.array(ct_z_mm)
        root = self.file.read_through(Tag.ROIContourSequence)
        if Tag.ROIContourSequence not in root:
            raise self.file.damaged()
        drawings = defaultdict(list)
        for drawing in root.items(Tag.ROIContourSequence):
            drawings[drawing.integer(Tag.ReferencedROINumber)].append(drawing)
        named = root.items(Tag.StructureSetROISequence)
        self.rois = [ContourRoi(self, roi, drawings[roi.integer(Tag.ROINumber)]) for roi in named]

    def slices(self, stack: ContourStack) -> Slices:
        """The CT's slices if the stack was drawn on them, and otherwise every plane that any ROI was drawn on."""
        if len(self._ct_z_mm) > 1 and np.array_equal(stack.axes, AXIAL):
            off_slice_mm = np.abs(stack.planes_mm[:, None] - self._ct_z_mm).min(axis=1)
            if off_slice_mm.max() < 2 * SAME_PLANE_MM:
                return Slices(distinct_planes(self._ct_z_mm), complete=True)
        return Slices(distinct_planes(self._all_first_vertices_mm @ stack.axes[0]), complete=False)

    @cached_property
    def _all_first_vertices_mm(self) -> Floats:
        return self.first_vertices_mm([contour for roi in self.rois for contour in roi.closed_contours])

    def first_vertices_mm(self, contours: list[Dataset]) -> Floats:
        starts = [contour.raw(Tag.ContourData, limit=200).split(b"\\", 3) for contour in contours]
        try:
            return np.array([start[:3] for start in starts if len(start) > 3], np.float64).reshape(-1, 3)
        except ValueError:
            raise self.file.damaged("its ContourData is not valid") from None


class ContourRoi(Roi):
    def __init__(self, structure_set: StructureSet, entry: Dataset, drawings: list[Dataset]) -> None:
        super().__init__(entry.text(Tag.ROIName), entry.integer(Tag.ROINumber))
        self._set, self._drawings = structure_set, drawings
        self._frame = entry.text(Tag.ReferencedFrameOfReferenceUID)

    @cached_property
    def closed_contours(self) -> list[Dataset]:
        return [contour for contour in self._contours() if _type_of(contour).startswith(_CLOSED_TYPES)]

    @cached_property
    def _open_contours(self) -> list[Dataset]:
        """Those of any other type that have the points to enclose something."""
        others = (contour for contour in self._contours() if not _type_of(contour).startswith(_CLOSED_TYPES))
        return [contour for contour in others if contour.raw(Tag.ContourData).count(b"\\") >= 8]

    def is_empty(self) -> bool:
        return not (self.closed_contours or self._open_contours)

    def centre_x_mm(self) -> float:
        x_mm = np.concatenate(self._points_mm)[:, 0]
        return float(x_mm.min() + x_mm.max()) / 2

    def read_occupancy(self) -> Occupancy:
        if self._frame and self._set.dose_frame not in ("", self._frame):
            raise NotComputable("it was drawn in another frame of reference than the dose's")
        if sum(roi.number == self.number for roi in self._set.rois) > 1:
            raise self._set.file.damaged(f"two of its ROIs have the number {self.number}")
        contours_mm = on_common_planes(list(map(traced_once, self._points_mm)))
        stack = ContourStack.of(contours_mm, exclusive=any(b"XOR" in _type_of(c) for c in self.closed_contours))
        for contour in self._open_contours:
            if not lies_within(self._read_points_mm(contour), stack):
                raise _not_closed(contour)
        if skipped := stack.skipped + len(self._contours()) - len(self.closed_contours):
            self.notes.append(f"specks and open contours skipped: {skipped}")
        if len(stack.planes_mm) == 1:
            self.notes.append("it has one contour plane, so its thickness is that of the image slices")
        return rasterise(stack, lambda: self._set.slices(stack))

    def _contours(self) -> list[Dataset]:
        return [contour for drawing in self._drawings for contour in drawing.items(Tag.ContourSequence)]

    @cached_property
    def _points_mm(self) -> list[Floats]:
        counts = [contour.raw(Tag.ContourData).count(b"\\") + 1 for contour in self.closed_contours]
        if sum(counts) > 3 * MAX_POINTS_IN_AN_ROI:
            raise NotComputable(f"it has more than the limit of {MAX_POINTS_IN_AN_ROI:,} contour points")
        contours = [self._read_points_mm(contour) for contour in self.closed_contours]
        points = np.concatenate(contours or [np.empty((0, 3))])
        if not len(points):
            raise _not_closed(self._open_contours[0]) if self._open_contours else NotComputable("it has no contours")
        if np.abs(points).max() > _FURTHEST_MM:
            raise self._set.file.damaged("a contour lies more than 10 m from the origin")
        return contours

    def _read_points_mm(self, contour: Dataset) -> Floats:
        numbers = contour.numbers(Tag.ContourData)
        if len(numbers) % 3 or contour.integer(Tag.NumberOfContourPoints) not in (None, len(numbers) // 3):
            raise self._set.file.damaged("a contour does not have the number of points that it states")
        return numbers.reshape(-1, 3)


def _type_of(contour: Dataset) -> bytes:
    return contour.raw(Tag.ContourGeometricType, limit=64).lstrip().upper()


def _not_closed(contour: Dataset) -> NotComputable:
    kind = contour.text(Tag.ContourGeometricType)[:32]
    return NotComputable(
        f"it has a contour {f'of the type {kind}' if kind else 'without a type'}, which is not known to enclose an "
        "area. Close or delete that contour, and export the structure set again"
    )
