"""Finding the patients under some paths, in any folder layout and under any file names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache as remembered
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter
from pydantic_core import to_json

from fedntcp_client.intake.dicom.dose_types import ProtonRule
from fedntcp_client.intake.dicom.headers import DamagedFile, Header, read_header
from fedntcp_client.intake.dicom.patients import DicomPatient, group_by_patient
from fedntcp_client.intake.dicom.treatment import choose_treatment, dicom_plan_names
from fedntcp_client.intake.dvhs.dvh_files import TEXT_SUFFIX, is_pinnacle_listing
from fedntcp_client.intake.dvhs.dvh_patients import DvhFile, choose_dvhs, dvh_plan_names, group_dvh_files, identify_dvhs
from fedntcp_client.intake.exports.patient_table import PatientChoices
from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_client.intake.exports.sources import Sources
from fedntcp_client.intake.images.cache import Cache
from fedntcp_client.intake.images.fractions import with_fractions
from fedntcp_client.intake.images.volume_folders import (
    LABEL_TABLE,
    VOLUME_SUFFIX,
    choose_volumes,
    dose_names,
    doses_among,
    group_by_folder,
    has_more_than_ct,
    is_ct,
    stem,
)
from fedntcp_client.intake.images.walk import stamp, walk
from fedntcp_client.intake.tables.table import normalised_id
from fedntcp_common.dosimetry.organs import HEAD_AND_NECK, ORGANS
from fedntcp_common.dosimetry.roi_names import standard_name
from fedntcp_common.io.words import counted

_Found = Annotated[Header, Field(discriminator="kind")] | SourceFile | DvhFile | None
_UNREAD_SUFFIX = re.compile(r"\.(zip|7z|rar|tar|tgz|(tar|dcm)\.(gz|bz2|xz)|mha|mhd|nhdr|hdr|dvh)$", re.IGNORECASE)


@dataclass(frozen=True)
class Export:
    """Every patient's files, sorted but not yet chosen among."""

    dicom: dict[str, DicomPatient]
    volumes: dict[str, list[list[SourceFile]]]
    only_ct: list[str]
    """IDs that have nothing else, which makes no patient."""
    unread: list[str]
    """The paths of archives, and of images in other formats."""
    dvhs: dict[str, list[DvhFile]] = field(default_factory=dict)
    """Of the patients who have no images."""

    @property
    def omissions(self) -> list[str]:
        """What could be patients, but is passed over."""
        return [
            *_passed_over(self.only_ct, "ID", "with a CT but no dose, plan or contours", "Export the rest"),
            *_passed_over(
                self.unread,
                "file",
                "of an archive or image format that is not read",
                "Unpack, or convert to NIfTI or NRRD",
            ),
        ]

    @property
    def patient_ids(self) -> list[str]:
        return sorted(self.dicom.keys() | self.volumes.keys() | self.dvhs.keys())

    def usual_organs(self, also_found: Iterable[str] = ()) -> list[str]:
        """The head-and-neck organs that some patient has, or failing those the other known organs."""
        masks = {stem(file) for folders in self.volumes.values() for files in folders for file in files}
        drawn = {
            organ for patient in self.dicom.values() for header in patient.structure_sets for organ in header.organs
        }
        drawn.update(organ for files in self.dvhs.values() for file in files for organ in file.organs)
        found = {*drawn, *map(standard_name, (*masks, *also_found))} - {"External"}
        head_and_neck = [organ for organ in HEAD_AND_NECK if organ in found]
        return head_and_neck or [organ for organ in ORGANS if organ in found] or list(HEAD_AND_NECK)

    def plan_names(self, patient_id: str, protons: ProtonRule | None = None) -> list[list[str]]:
        """For each of the patient's plans, the names by which it can be chosen."""
        if patient_id in self.dvhs:
            return dvh_plan_names(self.dvhs[patient_id])
        if patient_id in self.dicom:
            return dicom_plan_names(self.dicom[patient_id], protons or ProtonRule())
        return [names for files in self.volumes[patient_id] for names in dose_names(doses_among(files))]

    def sources(
        self,
        patient_id: str,
        choices: PatientChoices,
        tabulated_fractions: int | None,
        protons: ProtonRule | None = None,
    ) -> Sources:
        if patient_id in self.dvhs:
            sources = choose_dvhs(patient_id, self.dvhs[patient_id], choices)
            return with_fractions(sources, choices.fractions, tabulated_fractions)
        folders = self.volumes.get(patient_id, [])
        dosed = [files for files in folders if doses_among(files)]
        places = [str(files[0].path.parent) for files in dosed]
        if patient_id in self.dicom:
            places.append("DICOM files")
        if len(places) > 1:
            problem = f"this ID has a dose in more than one place: {' and '.join(map(ascii, places))}. Keep one"
            return Sources(patient_id, "volumes", dose_problem=problem, roi_problem=problem)
        if patient_id in self.dicom:
            sources = choose_treatment(patient_id, self.dicom[patient_id], choices, protons or ProtonRule())
        else:
            sources = choose_volumes(patient_id, (dosed or folders)[0], choices)
        return with_fractions(sources, choices.fractions, tabulated_fractions)


def discover(paths: Sequence[Path], cache: Cache | None) -> Export:
    volumes: list[SourceFile] = []
    unread: list[str] = []
    dvh_files: list[DvhFile] = []

    def headers() -> Iterator[Header]:
        for path in walk(paths):
            found = _identify(path, cache)
            if isinstance(found, SourceFile):
                volumes.append(found)
            elif isinstance(found, DvhFile):
                dvh_files.append(found)
            elif found:
                yield found
            elif _UNREAD_SUFFIX.search(path):
                unread.append(path)

    by_id, by_folder = group_by_patient(headers()), group_by_folder(volumes)
    dicom = {name: patient for name, patient in by_id.items() if patient.rt_files or patient.damaged}
    folders = {name: kept for name, own in by_folder.items() if (kept := list(filter(has_more_than_ct, own)))}
    dvhs = {}
    if dvh_files:  # an export beside a patient's images is not another patient, whatever it is called
        imaged = {normalised_id(name) for name in (*dicom, *folders)}
        places = {own.file.patient_folder for patient in dicom.values() for own in patient.rt_files}
        places |= {file.patient_folder for file in volumes}
        apart = (own for own in dvh_files if own.patient_id or own.file.patient_folder not in places)
        dvhs = {name: own for name, own in group_dvh_files(apart, paths).items() if normalised_id(name) not in imaged}
    return Export(dicom, folders, sorted({*by_id, *by_folder} - {*dicom, *folders, *dvhs}), unread, dvhs)


def _passed_over(names: list[str], noun: str, why: str, remedy: str) -> Iterator[str]:
    if names:
        examples = ", ".join(map(repr, names[:3])) + (" and more" if len(names) > 3 else "")
        yield f"Passed over {counted(len(names), noun)} {why}: {examples}. {remedy}."


def _identify(path: str, cache: Cache | None) -> Header | SourceFile | DvhFile | None:
    """A file that has the size and times that it had before is not opened again."""
    is_volume = VOLUME_SUFFIX.search(path) or LABEL_TABLE.search(path)
    key = Cache.key(stamped) if cache and (stamped := stamp(path)) else None
    if cache and key and (stored := cache.get(key)) is not None:
        return _found_adapter().validate_json(stored)
    try:
        with_digest = cache is not None and not (is_volume and is_ct(SourceFile.at(path)))
        found: Header | SourceFile | DvhFile | None
        found = (SourceFile.at if is_volume else read_header)(path, with_digest=with_digest)
        if found is None and TEXT_SUFFIX.search(path):
            found = identify_dvhs(path, with_digest=with_digest)
            if is_pinnacle_listing(Path(path)) or (found and found.problem):  # other files, or time, may change it
                return found
    except OSError as error:
        file = SourceFile.at(path)
        if is_volume:
            return file
        return DamagedFile(file, "", f"{file.name} cannot be read ({error.strerror}). Put that right, or remove it")
    if cache and key:
        cache.put(key, to_json(found))
    return found


@remembered
def _found_adapter() -> TypeAdapter[Header | SourceFile | DvhFile | None]:
    return TypeAdapter(_Found)
