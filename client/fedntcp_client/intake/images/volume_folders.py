"""Patients who are a folder of NIfTI or NRRD files: which file is the dose, which the CT, and which are masks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fedntcp_client.intake.exports.patient_table import PatientChoices
from fedntcp_client.intake.exports.source_files import PART_OF_A_PATIENT, SourceFile
from fedntcp_client.intake.exports.sources import SETTLE, PhaseSource, Sources, file_names, list_candidates, pick
from fedntcp_common.dosimetry.problems import NotComputable

VOLUME_SUFFIX = re.compile(r"(\.seg)?\.(nii|nii\.gz|nrrd)$", re.IGNORECASE)
LABEL_TABLE = re.compile(r"(\.ctbl|\.label|(label|colou?rtable)[^/\\]*\.txt)$", re.IGNORECASE)

_DOSE = re.compile(r"(?<![a-z])(rt)?(dose|dosis)(?![a-z])|^rd(?![a-z])")
_DOSE_FOLDER = re.compile("(rt)?doses?", re.IGNORECASE)
_CONVERTED = re.compile(r"eqd2|(?<![a-z])bed(?![a-z])")
_BRACHYTHERAPY = re.compile(r"(?<![a-z])(brachy(?:therapy)?|[hlp]dr)(?![a-z])")
_CT = re.compile(r"(?<![a-z])(p?ct|image|img)(?![a-z])")
_MASK = re.compile(r"mask|label|seg|struct")
_PLATIPY_NAMES = {
    "DOSES": re.compile(r"(\d+)_((?:(?:MULTI_)?PLAN|TOTAL|FRACTION|BEAM|BRACHY|CONTROL_POINT|RECORD).*)"),
    "IMAGES": re.compile(r"(\d+)_((?:CT|MR|PT|NM|US)_.*)"),
    "STRUCTURES": re.compile(r"(\d+)_RTSTRUCT_(.+)"),
}


class _PlatipyFile(NamedTuple):
    """platipy writes `<ID>/<folder>/<ID>_<study>_<name>`."""

    folder: str
    study: str
    name: str
    """A dose's summation type, an image's modality and description, or an ROI's name."""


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


def doses_among(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Those that are named as doses, or else the images in a folder that is."""
    return list(filter(_is_dose, files)) or [
        file for file in files if _DOSE_FOLDER.fullmatch(file.folders[-1]) and _is_image(file) and not is_ct(file)
    ]


def choose_volumes(patient_id: str, files: list[SourceFile], choices: PatientChoices) -> Sources:
    doses, sources = doses_among(files), Sources(patient_id, "volumes", chosen_rois=choices.rois)
    others = [file for file in files if file not in doses]
    try:
        chosen = _choose_doses(doses, choices.plan)
        # Another study of the patient is another CT, with coordinates of its own.
        if studies := {own.study for own in map(_as_platipy, chosen) if own}:
            if len(studies) > 1:
                raise NotComputable("its doses are of different studies. Export them on one planning CT")
            others = [file for file in others if not (own := _as_platipy(file)) or own.study in studies]
        sources = replace(sources, phases=tuple(map(_phase, chosen)))
    except NotComputable as problem:
        sources = replace(sources, dose_problem=str(problem))
    cts = tuple(filter(is_ct, others))
    sources = replace(sources, roi_files=tuple(file for file in others if file not in cts))
    if len(cts) != 1:
        return replace(sources, ct_problem="the folder needs one file with 'ct' in its name")
    return replace(sources, ct_files=cts)


def _choose_doses(doses: list[SourceFile], wanted: str) -> list[SourceFile]:
    if not doses:
        raise NotComputable("no dose was found. Put 'dose' in the name of its file")
    if not (doses := _whole(doses)):
        raise NotComputable("its doses are those of single beams, which may not all be there. Export the plan's dose")
    if len(doses) == 1 and not wanted:
        return doses
    names = dose_names(doses)
    if not (picked := pick(wanted, names) if wanted else []):
        raise NotComputable(
            f"the doses are {list_candidates(names)}. "
            f"Under plan {SETTLE}, name the one that was given, or join phases with +"
        )
    return [doses[index] for index in picked]


def _whole(doses: list[SourceFile]) -> list[SourceFile]:
    return [file for file in doses if not _summation(file).startswith(("BEAM", "CONTROL_POINT"))]


def dose_names(doses: list[SourceFile]) -> list[list[str]]:
    return [[*file_names(file), stem(file), VOLUME_SUFFIX.sub("", file.name)] for file in _whole(doses)]


def _phase(file: SourceFile) -> PhaseSource:
    if _CONVERTED.search(file.name.casefold()):
        raise NotComputable(f"{file.name} is named as a converted dose. Supply the physical dose")
    kinds = _BRACHYTHERAPY.findall(_words(file))
    brachytherapy = "HDR" if "hdr" in kinds else "unknown" if kinds else ""
    return PhaseSource(((file,),), one_session="SESSION" in _summation(file), brachytherapy=brachytherapy)


def stem(file: SourceFile) -> str:
    """The file's name without its suffix, and without the patient's ID where it starts with that."""
    if own := _as_platipy(file):
        return own.name
    name = VOLUME_SUFFIX.sub("", file.name)
    for folder in file.folders[-2:]:
        if name.startswith((f"{folder}_", f"{folder}-")) and not PART_OF_A_PATIENT.fullmatch(folder):
            return name[len(folder) + 1 :]
    return name


def _as_platipy(file: SourceFile) -> _PlatipyFile | None:
    patient, folder = ["", *file.folders][-2:]
    if folder not in _PLATIPY_NAMES:
        return None
    name = VOLUME_SUFFIX.sub("", file.name).removeprefix(re.sub("_+", "_", f"{patient}_"))
    return _PlatipyFile(folder, match[1], match[2]) if (match := _PLATIPY_NAMES[folder].fullmatch(name)) else None


def _summation(dose: SourceFile) -> str:
    return own.name if (own := _as_platipy(dose)) else ""


def _words(file: SourceFile) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", stem(file)).casefold()


def _is_image(file: SourceFile) -> bool:
    suffix = VOLUME_SUFFIX.search(file.name)
    return bool(suffix and not suffix[1] and not _MASK.search(_words(file)))


def _is_dose(file: SourceFile) -> bool:
    if own := _as_platipy(file):
        return own.folder == "DOSES"
    return bool(_DOSE.search(_words(file)) and _is_image(file))


def is_ct(file: SourceFile) -> bool:
    if own := _as_platipy(file):
        return own.folder == "IMAGES" and own.name.startswith("CT_")
    words = _words(file)
    return bool(_CT.search(words) and not _DOSE.search(words) and _is_image(file))
