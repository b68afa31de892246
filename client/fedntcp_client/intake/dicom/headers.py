"""What linking needs to know about each DICOM file, read without its contours or pixels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedntcp_client.intake.dicom.elements import Dataset, DicomFile, NotDicom
from fedntcp_client.intake.dicom.pixels import slices_of
from fedntcp_client.intake.dicom.segmentation import segment_names
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.roi_names import standard_name

_CT, _ENHANCED_CT, _CONVERTED_CT, _DOSE, _STRUCTURES, _PLAN, _ION_PLAN, _RADIATION_SET, _SEG, _LABEL_MAP = (
    f"1.2.840.10008.5.1.4.1.1.{end}"
    for end in ("2", "2.1", "2.2", "481.2", "481.3", "481.5", "481.8", "481.12", "66.4", "66.7")
)
_VARIAN_PLAN = "1.2.246.352.70.1.70"
_CLASS_OF_MODALITY = {"RTPLAN": _PLAN, "RTDOSE": _DOSE, "RTSTRUCT": _STRUCTURES}
_WITH_RADIOBIOLOGICAL_EFFECTS = "121377"
_MOST_STATED_GY = 150

Radiation = Literal["photons", "protons", "ions"]
"""Electrons count as photons, and neutrons as ions."""
_RADIATION: dict[str, Radiation] = {
    "PHOTON": "photons",
    "ELECTRON": "photons",
    "PROTON": "protons",
    "ION": "ions",
    "MIXED_ION": "ions",
    "NEUTRON": "ions",
}


@dataclass(frozen=True)
class FractionGroup:
    number: int | None
    fractions: int | None
    beams: tuple[int, ...]
    """Those that deliver treatment."""
    session_gy: float = 0.0
    """What the beams are stated to give in one session, or 0."""


@dataclass(frozen=True)
class PlanHeader:
    file: SourceFile
    patient_id: str
    uid: str
    label: str
    structure_set: str
    groups: tuple[FractionGroup, ...]
    radiation: tuple[Radiation, ...]
    brachytherapy: str
    """Its type, such as HDR. Empty for external beams."""
    prescription_gy: float
    """The highest for a target, or 0."""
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
    coded_type: tuple[str, ...]
    """The meanings of its codes, where the type is CODED."""
    descriptions: tuple[str, ...]
    converted: bool
    """It is coded as composed with radiobiological effects."""
    plans: tuple[str, ...]
    radiation: tuple[Radiation, ...]
    """As far as the class of its plans shows it."""
    groups: tuple[int, ...]
    beams: tuple[int, ...]
    structure_set: str
    empty: bool
    """It has no pixels, or only zeros."""
    series: str
    plane: str
    """Its position, if it is a single plane."""
    other_planes: tuple[SourceFile, ...] = ()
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
    is_segmentation: bool = False
    kind: Literal["structures"] = "structures"


@dataclass(frozen=True)
class SliceHeader:
    file: SourceFile
    patient_id: str
    uid: str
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
        dicom = DicomFile(Path(path), header_only=True)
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
            header = _RT_READERS[sop_class](dicom, SourceFile.at(path, with_digest=with_digest), patient_id)
            is_blank = isinstance(header, PlanHeader) and not (header.label or header.groups)
            # A plan's printout, say, can have the modality of a plan.
            return None if is_blank and _stated_class(dicom) not in _RT_READERS else header
    except NotComputable as problem:
        if (sop_class := _sop_class(dicom)) in _RT_READERS or (dicom.has_preamble and not sop_class):
            return DamagedFile(SourceFile.at(path), dicom.root.text(Tag.PatientID), str(problem))
    return None


def _stated_class(dicom: DicomFile) -> str:
    return dicom.root.text(Tag.SOPClassUID) or dicom.meta.text(Tag.MediaStorageSOPClassUID)


def _sop_class(dicom: DicomFile) -> str:
    """Makers have private classes, as Varian has for Halcyon and Ethos. The modality tells what those are."""
    stated = _stated_class(dicom)
    if stated.startswith("1.2.840.10008.") and (stated in _RT_READERS or dicom.root.text(Tag.Modality) != "RTPLAN"):
        return stated
    return _CLASS_OF_MODALITY.get(dicom.root.text(Tag.Modality).upper(), stated)


def _read_slice(root: Dataset, file: SourceFile, patient_id: str) -> SliceHeader | None:
    if "LOCALIZER" in root.text(Tag.ImageType):
        return None
    axial = (own for own in slices_of(root) if abs(own.numbers(Tag.ImageOrientationPatient, 6)[2::3]).sum() < 1e-4)
    z_mm = tuple(float(own.numbers(Tag.ImagePositionPatient, count=3)[2]) for own in axial)
    uid, series, frame = map(root.text, (Tag.SOPInstanceUID, Tag.SeriesInstanceUID, Tag.FrameOfReferenceUID))
    return SliceHeader(file, patient_id, uid, series, frame, z_mm)


def _read_dose(dicom: DicomFile, file: SourceFile, patient_id: str) -> DoseHeader:
    root = dicom.read_through(Tag.PixelData)
    if Tag.PixelData not in root and (root.unsigned_short(Tag.Rows) or Tag.DVHSequence not in root):
        raise dicom.damaged()
    plans = root.items(Tag.ReferencedRTPlanSequence)
    groups = [group for plan in plans for group in plan.items(Tag.ReferencedFractionGroupSequence)]
    beams = [beam for group in groups for beam in group.items(Tag.ReferencedBeamSequence)]
    codes = root.items(Tag.RTDoseInterpretedTypeCodeSequence)
    codes = codes + [own for code in codes for own in code.items(Tag.RTDoseInterpretedTypeCodeModifierSequence)]
    is_plane = Tag.PixelData in root and (root.integer(Tag.NumberOfFrames) or 1) == 1
    dose_type = root.text(Tag.DoseType).upper()
    return DoseHeader(
        file,
        patient_id,
        uid=root.text(Tag.SOPInstanceUID),
        frame=root.text(Tag.FrameOfReferenceUID),
        summation=root.text(Tag.DoseSummationType).upper(),
        dose_type=dose_type,
        coded_type=tuple(code.text(Tag.CodeMeaning) for code in codes if dose_type == "CODED"),
        descriptions=(root.text(Tag.DoseComment), root.text(Tag.SeriesDescription)),
        converted=any(
            code.text(Tag.CodeValue) == _WITH_RADIOBIOLOGICAL_EFFECTS for code in root.items(Tag.DerivationCodeSequence)
        ),
        plans=tuple(dict.fromkeys(plan.text(Tag.ReferencedSOPInstanceUID) for plan in plans)),
        radiation=("ions",) if any(plan.text(Tag.ReferencedSOPClassUID) == _ION_PLAN for plan in plans) else (),
        groups=_integers(groups, Tag.ReferencedFractionGroupNumber),
        beams=_integers(beams, Tag.ReferencedBeamNumber),
        structure_set=_referenced_structure_set(root),
        empty=_is_all_zeros(dicom, *root.spans.get(Tag.PixelData, (0, 0))),
        series=root.text(Tag.SeriesInstanceUID),
        plane=root.text(Tag.ImagePositionPatient) if is_plane else "",
    )


def _is_all_zeros(dicom: DicomFile, start: int, end: int) -> bool:
    middle = (start + end) // 2
    return not (dicom.stored(middle, min(middle + 65536, end)).any() or dicom.stored(start, end).any())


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


def _read_segmentation(dicom: DicomFile, file: SourceFile, patient_id: str) -> StructureSetHeader:
    root = dicom.read_through(Tag.ContentLabel)
    return StructureSetHeader(
        file,
        patient_id,
        uid=root.text(Tag.SOPInstanceUID),
        label=root.text(Tag.SeriesDescription) or root.text(Tag.ContentLabel),
        frames=tuple(filter(None, [root.text(Tag.FrameOfReferenceUID)])),
        series=tuple(series.text(Tag.SeriesInstanceUID) for series in root.items(Tag.ReferencedSeriesSequence)),
        organs=tuple(filter(None, map(standard_name, segment_names(root).values()))),
        is_segmentation=True,
    )


def _read_plan(dicom: DicomFile, file: SourceFile, patient_id: str) -> PlanHeader:
    root = dicom.read_through(Tag.ReferencedStructureSetSequence)
    all_beams = root.items(Tag.BeamSequence) + root.items(Tag.IonBeamSequence)
    not_treatment = {
        beam.integer(Tag.BeamNumber)
        for beam in all_beams
        if beam.text(Tag.TreatmentDeliveryType) in ("SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM")
    }
    groups = []
    for group in root.items(Tag.FractionGroupSequence):
        listed = group.items(Tag.ReferencedBeamSequence)
        delivering = [beam for beam in listed if beam.numbers(Tag.BeamMeterset).all()]
        beams = tuple(n for n in _integers(delivering, Tag.ReferencedBeamNumber) if n not in not_treatment)
        fractions = max(group.integer(Tag.NumberOfFractionsPlanned) or 0, 0) or None
        if not listed or not not_treatment.issuperset(_integers(listed, Tag.ReferencedBeamNumber)):
            session_gy = math.fsum(_stated_gy(beam, Tag.BeamDose) for beam in delivering)
            groups.append(FractionGroup(group.integer(Tag.FractionGroupNumber), fractions, beams, session_gy))
    treating = [beam for beam in all_beams if beam.integer(Tag.BeamNumber) not in not_treatment]
    radiation = {_RADIATION[kind] for beam in treating if (kind := beam.text(Tag.RadiationType).upper()) in _RADIATION}
    if not radiation:
        radiation = {"ions" if _sop_class(dicom) == _ION_PLAN or root.items(Tag.IonBeamSequence) else "photons"}
    has_sources = root.items(Tag.ApplicationSetupSequence) or any(
        group.integer(Tag.NumberOfBrachyApplicationSetups) for group in root.items(Tag.FractionGroupSequence)
    )
    targets = [own for own in root.items(Tag.DoseReferenceSequence) if own.text(Tag.DoseReferenceType) == "TARGET"]
    for group in root.items(Tag.FractionGroupSequence):
        targets += group.items(Tag.ReferencedDoseReferenceSequence)
    return PlanHeader(
        file,
        patient_id,
        uid=root.text(Tag.SOPInstanceUID),
        label=root.text(Tag.RTPlanLabel),
        structure_set=_referenced_structure_set(root),
        groups=tuple(groups),
        radiation=tuple(sorted(radiation)),
        brachytherapy=root.text(Tag.BrachyTreatmentType).upper() or ("unknown" if has_sources else ""),
        prescription_gy=max((_stated_gy(target, Tag.TargetPrescriptionDose) for target in targets), default=0.0),
        verification=root.text(Tag.PlanIntent) == "VERIFICATION",
    )


def _stated_gy(item: Dataset, tag: Tag) -> float:
    """0 where it is absent or cannot be a dose. It serves only as a check, so it makes no plan unreadable."""
    try:
        dose_gy = float(item.text(tag))
    except ValueError:
        return 0.0
    if dose_gy > _MOST_STATED_GY:  # in cGy
        dose_gy /= 100
    return dose_gy if 0 < dose_gy <= _MOST_STATED_GY else 0.0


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
    _VARIAN_PLAN: _read_plan,
    _RADIATION_SET: _read_plan,
    _SEG: _read_segmentation,
    _LABEL_MAP: _read_segmentation,
}
