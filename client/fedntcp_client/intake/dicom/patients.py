"""Sorting DICOM files into patients."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from fedntcp_client.intake.dicom.elements import DicomFile
from fedntcp_client.intake.dicom.headers import (
    DamagedFile,
    DoseHeader,
    Header,
    PlanHeader,
    RtHeader,
    SliceHeader,
    StructureSetHeader,
)
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_client.intake.exports.source_files import SourceFile


@dataclass
class CtSeries:
    uid: str
    frame: str
    locations: list[str] = field(default_factory=list)
    z_by_image_mm: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """By the UID of each file. Anonymisers sometimes give a whole series one."""

    @property
    def z_mm(self) -> list[float]:
        return [z_mm for own in self.z_by_image_mm.values() for z_mm in own]


@dataclass
class DicomPatient:
    doses: list[DoseHeader] = field(default_factory=list)
    plans: list[PlanHeader] = field(default_factory=list)
    structure_sets: list[StructureSetHeader] = field(default_factory=list)
    ct: dict[str, CtSeries] = field(default_factory=dict)
    damaged: list[DamagedFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def rt_files(self) -> list[RtHeader]:
        return [*self.doses, *self.plans, *self.structure_sets]

    def add(self, header: Header) -> None:
        if isinstance(header, SliceHeader):
            series = self.ct.setdefault(header.series, CtSeries(header.series, header.frame))
            series.locations.append(header.file.location)
            series.z_by_image_mm[header.uid] = series.z_by_image_mm.get(header.uid, ()) + header.z_mm
        elif isinstance(header, DamagedFile):
            self.damaged.append(header)
        elif not any(_same_instance(header, other) for other in self.rt_files if other.uid == header.uid):
            match header:
                case DoseHeader():
                    self.doses.append(header)
                case PlanHeader():
                    self.plans.append(header)
                case StructureSetHeader():
                    self.structure_sets.append(header)


def group_by_patient(headers: Iterable[Header]) -> dict[str, DicomPatient]:
    """By PatientID, or by folder where that is empty."""
    patients: dict[str, DicomPatient] = defaultdict(DicomPatient)
    ownerless = []
    for header in headers:
        if isinstance(header, DamagedFile) and not header.patient_id:
            ownerless.append(header)
        else:
            patients[header.patient_id or header.file.patient_folder[-1]].add(header)
    if ownerless:
        _assign_by_folder(ownerless, patients)
    _follow_references(patients)
    for patient in patients.values():
        patient.doses = _with_planes_joined(patient.doses)
    return patients


def _with_planes_joined(doses: list[DoseHeader]) -> list[DoseHeader]:
    """Single planes that say the same of themselves are one dose. Where positions recur, the series tell them apart."""
    joined, alike = [dose for dose in doses if not dose.plane], defaultdict(list)
    for dose in doses:
        if dose.plane:
            alike[dose.frame, dose.summation, dose.dose_type, dose.plans, dose.groups, dose.beams].append(dose)
    for planes in alike.values():
        recur, stacks = len({dose.plane for dose in planes}) < len(planes), defaultdict(list)
        for dose in planes:
            stacks[dose.series if recur else ""].append(dose)
        for first, *others in stacks.values():
            empty = first.empty and all(dose.empty for dose in others)
            joined.append(replace(first, empty=empty, other_planes=tuple(dose.file for dose in others)))
    return joined


def _assign_by_folder(damaged: list[DamagedFile], patients: dict[str, DicomPatient]) -> None:
    """A file that is too damaged to name its patient could be a phase of the one whose folder it is in."""
    owners = defaultdict(set)
    for name, patient in patients.items():
        for header in patient.rt_files:
            owners[header.file.path.parent].add(name)
    for file in damaged:
        names = owners[file.file.path.parent]
        patients[min(names) if len(names) == 1 else f"{file.file.folders[-1]}/{file.file.name}"].add(file)


def _follow_references(patients: dict[str, DicomPatient]) -> None:
    """Files that a dose refers to by UID belong with it, even under another PatientID that has no dose itself."""
    holders = defaultdict(set)
    for name, patient in patients.items():
        if not patient.doses:
            for uid in (*(header.uid for header in patient.rt_files), *patient.ct):
                holders[uid].add(name)
    absorbed = set()
    for name, patient in patients.items():
        for _ in range(3 if patient.doses and holders else 0):  # dose to plan, plan to structures, structures to CT
            wanted = {uid for dose in patient.doses for uid in (*dose.plans, dose.structure_set)}
            wanted |= {plan.structure_set for plan in patient.plans}
            wanted |= {series for structures in patient.structure_sets for series in structures.series}
            wanted -= {"", *(header.uid for header in patient.rt_files), *patient.ct}
            for other in sorted({min(holders[uid]) for uid in wanted if len(holders.get(uid, ())) == 1}):
                for header in (*patients[other].rt_files, *patients[other].damaged):
                    patient.add(header)
                patient.ct |= patients[other].ct
                patient.notes.append(f"Files under the ID '{other}' are linked to the dose of '{name}' by UID.")
                absorbed.add(other)
    for name in absorbed:
        del patients[name]


def _same_instance(a: RtHeader, b: RtHeader) -> bool:
    """One object exported twice. Anonymisers sometimes give different objects one UID, so the content decides."""
    if replace(a, file=b.file, patient_id=b.patient_id) != b:
        return False
    return isinstance(a, PlanHeader) or _content(a.file) == _content(b.file)


def _content(file: SourceFile) -> bytes:
    """Everything after the elements that say when and by what the file was written."""
    dicom = DicomFile(file.path)
    spans = dicom.read_through(Tag.SeriesInstanceUID).spans
    return dicom.data[max((end for _, end in spans.values()), default=0) :]
