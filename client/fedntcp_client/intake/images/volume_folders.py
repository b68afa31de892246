"""Patients who are a folder of NIfTI or NRRD files: which file is the dose, which the CT, and which are masks."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from fedntcp_client.intake.images.patient_table import PatientChoices
from fedntcp_client.intake.images.source_files import PART_OF_A_PATIENT, SourceFile
from fedntcp_client.intake.images.sources import SETTLE, PhaseSource, Sources, file_names, list_candidates, pick

VOLUME_SUFFIX = re.compile(r"(\.seg)?\.(nii|nii\.gz|nrrd)$", re.IGNORECASE)
LABEL_TABLE = re.compile(r"(\.ctbl|\.label|(label|colou?rtable)[^/\\]*\.txt)$", re.IGNORECASE)

_DOSE = re.compile(r"(?<![a-z])(rt)?(dose|dosis)(?![a-z])|^rd(?![a-z])")
_CONVERTED = re.compile(r"eqd2|(?<![a-z])bed(?![a-z])")
_CT = re.compile(r"(?<![a-z])(p?ct|image|img)(?![a-z])")
_MASK = re.compile(r"mask|label|seg|struct")


def group_by_folder(files: Iterable[SourceFile]) -> dict[str, list[list[SourceFile]]]:
    """By patient ID, which is the folder's name: the files of each folder of that name."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.patient_folder].append(file)
    patients = defaultdict(list)
    for folder, own in by_folder.items():
        if any(VOLUME_SUFFIX.search(file.name) for file in own):
            patients[folder[-1].strip()].append(own)
    return patients


def has_more_than_ct(files: Iterable[SourceFile]) -> bool:
    return any(VOLUME_SUFFIX.search(file.name) and not is_ct(file) for file in files)


def has_dose(files: Iterable[SourceFile]) -> bool:
    return any(map(_is_dose, files))


def choose_volumes(patient_id: str, files: list[SourceFile], choices: PatientChoices) -> Sources:
    doses, cts = list(filter(_is_dose, files)), list(filter(is_ct, files))
    masks = tuple(file for file in files if file not in doses and file not in cts)
    sources = Sources(patient_id, "volumes", roi_files=masks, chosen_rois=choices.rois)
    if len(cts) == 1:
        sources = replace(sources, ct_files=(cts[0],))
    else:
        sources = replace(sources, ct_problem="the folder needs one file with 'ct' in its name")

    if not doses:
        return replace(sources, dose_problem="no dose was found. Put 'dose' in the name of its file")
    if len(doses) > 1 or choices.plan:
        names = [[*file_names(file), stem(file)] for file in doses]
        if not (picked := pick(choices.plan, names) if choices.plan else []):
            return replace(
                sources,
                dose_problem=f"the doses are {list_candidates(names)}. "
                f"Under plan {SETTLE}, name the one that was given, or join phases with +",
            )
        doses = [doses[index] for index in picked]
    for file in doses:
        if _CONVERTED.search(file.name.casefold()):
            return replace(sources, dose_problem=f"{file.name} is named as a converted dose. Supply the physical dose")
    return replace(sources, phases=tuple(PhaseSource((file,)) for file in doses))


def stem(file: SourceFile) -> str:
    """The file's name without its suffix, and without the patient's ID where it starts with that."""
    name = VOLUME_SUFFIX.sub("", file.name)
    for folder in file.folders[-2:]:
        if name.startswith((f"{folder}_", f"{folder}-")) and not PART_OF_A_PATIENT.fullmatch(folder):
            return name[len(folder) + 1 :]
    return name


def _words(file: SourceFile) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", stem(file)).casefold()


def _is_image(file: SourceFile) -> bool:
    suffix = VOLUME_SUFFIX.search(file.name)
    return bool(suffix and not suffix[1])


def _is_dose(file: SourceFile) -> bool:
    words = _words(file)
    return bool(_DOSE.search(words) and not _MASK.search(words) and _is_image(file))


def is_ct(file: SourceFile) -> bool:
    words = _words(file)
    return bool(_CT.search(words) and not _MASK.search(words) and not _DOSE.search(words) and _is_image(file))
