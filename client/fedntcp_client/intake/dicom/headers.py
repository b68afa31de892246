"""What linking needs to know about each DICOM file, read without its contours or pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from fedntcp_client.intake.dicom.ct import slices_of
from fedntcp_client.intake.dicom.elements import Dataset, DicomFile, NotDicom
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_client.intake.images.source_files import SourceFile
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.roi_names import standard_name

_CT, _ENHANCED_CT, _CONVERTED_CT, _DOSE, _STRUCTURES, _PLAN, _ION_PLAN = (
    f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("2", "2.1", "2.2", "481.2", "481.3", "481.5", "481.8")
)


@dataclass(frozen=True)
class FractionGroup:
    number: int | None
    fractions: int | None
    beams: tuple[int, ...]
    """Those that deliver treatment."""


@dataclass(frozen=True)
class PlanHeader:
    file: SourceFile
    patient_id: str
    uid: str
    label: str
    structure_set: str
    groups: tuple[FractionGroup, ...]
    ions: bool
    verification: bool
    kind: Literal["plan"] = "plan"


@dataclass(frozen=True)
class DoseHeader:
    file: SourceFile
    patient_id: str
    uid: str
    frame: str
    summation: str
    dose_type: str
    plans: tuple[str, ...]
    groups: tuple[int, ...]
    beams: tuple[int, ...]
    structure_set: str
    empty: bool
    """It has no pixels, or only zeros."""
    kind: Literal["dose"] = "dose"


@dataclass(frozen=True)
class StructureSetHeader:
    file: SourceFile
    patient_id: str
    uid: str
    label: str
    frames: tuple[str, ...]
    series: tuple[str, ...]
    organs: tuple[str, ...]
    kind: Literal["structures"] = "structures"


@dataclass(frozen=True)
class SliceHeader:
    file: SourceFile
    patient_id: str
    series: str
    frame: str
    z_mm: tuple[float, ...]
    """Of each of the file's slices that is axial."""
    kind: Literal["slice"] = "slice"


@dataclass(frozen=True)
class DamagedFile:
    file: SourceFile
    patient_id: str
    problem: str
    kind: Literal["damaged"] = "damaged"


RtHeader = PlanHeader | DoseHeader | StructureSetHeader
Header = RtHeader | SliceHeader | DamagedFile


def read_header(path: str, *, with_digest: bool) -> Header | None:
    """None for a file that plays no part, such as a report or an MR image."""
    try:
        dicom = DicomFile(Path(path), mapped=True)
    except NotDicom:
        problem = f"{SourceFile.at(path).name} is not a DICOM file, or is cut short. Export it again, or remove it"
        return DamagedFile(SourceFile.at(path), "", problem) if path.lower().endswith(".dcm") else None
    try:
        root = dicom.read_through(Tag.FrameOfReferenceUID)
        sop_class, patient_id = _sop_class(dicom), root.text(Tag.PatientID)
        if sop_class in (_ENHANCED_CT, _CONVERTED_CT):
            dicom.read_through(Tag.PerFrameFunctionalGroupsSequence)
        if sop_class in (_CT, _ENHANCED_CT, _CONVERTED_CT):
            return _read_slice(root, SourceFile.at(path), patient_id)
        if sop_class in _RT_READERS:
            return _RT_READERS[sop_class](dicom, SourceFile.at(path, with_digest=with_digest), patient_id)
    except NotComputable as problem:
        if (sop_class := _sop_class(dicom)) in _RT_READERS or (dicom.has_preamble and not sop_class):
            return DamagedFile(SourceFile.at(path), dicom.root.text(Tag.PatientID), str(problem))
    finally:
        dicom.close()
    return None


def _sop_class(dicom: DicomFile) -> str:
    return dicom.root.text(Tag.SOPClassUID) or dicom.meta.text(Tag.MediaStorageSOPClassUID)


def _read_slice(root: Dataset, file: SourceFile, patient_id: str) -> SliceHeader | None:
    if "LOCALIZER" in root.text(Tag.ImageType):
        return None
    axial = (own for own in slices_of(root) if abs(own.numbers(Tag.ImageOrientationPatient, 6)[2::3]).sum() < 1e-4)
    z_mm = tuple(float(own.numbers(Tag.ImagePositionPatient, count=3)[2]) for own in axial)
    return SliceHeader(file, patient_id, root.text(Tag.SeriesInstanceUID), root.text(Tag.FrameOfReferenceUID), z_mm)


def _read_dose(dicom: DicomFile, file: SourceFile, patient_id: str) -> DoseHeader:
    root = dicom.read_through(Tag.PixelData)
    if Tag.PixelData not in root and (root.unsigned_short(Tag.Rows) or Tag.DVHSequence not in root):
        raise dicom.damaged()
    plans = root.items(Tag.ReferencedRTPlanSequence)
    groups = [group for plan in plans for group in plan.items(Tag.ReferencedFractionGroupSequence)]
    beams = [beam for group in groups for beam in group.items(Tag.ReferencedBeamSequence)]
    return DoseHeader(
        file,
        patient_id,
        uid=root.text(Tag.SOPInstanceUID),
        frame=root.text(Tag.FrameOfReferenceUID),
        summation=root.text(Tag.DoseSummationType).upper(),
        dose_type=root.text(Tag.DoseType).upper(),
        plans=tuple(dict.fromkeys(plan.text(Tag.ReferencedSOPInstanceUID) for plan in plans)),
        groups=_integers(groups, Tag.ReferencedFractionGroupNumber),
        beams=_integers(beams, Tag.ReferencedBeamNumber),
        structure_set=_referenced_structure_set(root),
        empty=_is_all_zeros(root.view(Tag.PixelData)),
    )


def _is_all_zeros(stored: memoryview) -> bool:
    pixels = np.frombuffer(stored, np.uint8)
    return not (pixels[len(pixels) // 2 :][:65536].any() or pixels.any())


def _read_structure_set(dicom: DicomFile, file: SourceFile, patient_id: str) -> StructureSetHeader:
    root = dicom.read_through(Tag.StructureSetROISequence)
    references = root.items(Tag.ReferencedFrameOfReferenceSequence)
    rois = root.items(Tag.StructureSetROISequence)
    frames = {roi.text(Tag.ReferencedFrameOfReferenceUID) for roi in rois} - {""}
    frames = frames or {reference.text(Tag.FrameOfReferenceUID) for reference in references} - {""}
    series = [
        series.text(Tag.SeriesInstanceUID)
        for reference in references
        for study in reference.items(Tag.RTReferencedStudySequence)
        for series in study.items(Tag.RTReferencedSeriesSequence)
    ]
    uid, label = root.text(Tag.SOPInstanceUID), root.text(Tag.StructureSetLabel)
    organs = tuple(filter(None, (standard_name(roi.text(Tag.ROIName)) for roi in rois)))
    return StructureSetHeader(file, patient_id, uid, label, tuple(sorted(frames)), tuple(series), organs)


def _read_plan(dicom: DicomFile, file: SourceFile, patient_id: str) -> PlanHeader:
    root = dicom.read_through(Tag.ReferencedStructureSetSequence)
    not_treatment = {
        beam.integer(Tag.BeamNumber)
        for beam in root.items(Tag.BeamSequence) + root.items(Tag.IonBeamSequence)
        if beam.text(Tag.TreatmentDeliveryType) in ("SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM")
    }
    groups = []
    for group in root.items(Tag.FractionGroupSequence):
        listed = group.items(Tag.ReferencedBeamSequence)
        delivering = [beam for beam in listed if beam.numbers(Tag.BeamMeterset).all()]
        beams = tuple(n for n in _integers(delivering, Tag.ReferencedBeamNumber) if n not in not_treatment)
        fractions = max(group.integer(Tag.NumberOfFractionsPlanned) or 0, 0) or None
        if not listed or not not_treatment.issuperset(_integers(listed, Tag.ReferencedBeamNumber)):
            groups.append(FractionGroup(group.integer(Tag.FractionGroupNumber), fractions, beams))
    return PlanHeader(
        file,
        patient_id,
        uid=root.text(Tag.SOPInstanceUID),
        label=root.text(Tag.RTPlanLabel),
        structure_set=_referenced_structure_set(root),
        groups=tuple(groups),
        ions=_sop_class(dicom) == _ION_PLAN,
        verification=root.text(Tag.PlanIntent) == "VERIFICATION",
    )


def _integers(items: list[Dataset], tag: Tag) -> tuple[int, ...]:
    return tuple(number for item in items if (number := item.integer(tag)) is not None)


def _referenced_structure_set(root: Dataset) -> str:
    references = root.items(Tag.ReferencedStructureSetSequence)
    return references[0].text(Tag.ReferencedSOPInstanceUID) if references else ""


_RT_READERS: dict[str, Callable[[DicomFile, SourceFile, str], RtHeader]] = {
    _DOSE: _read_dose,
    _STRUCTURES: _read_structure_set,
    _PLAN: _read_plan,
    _ION_PLAN: _read_plan,
}
