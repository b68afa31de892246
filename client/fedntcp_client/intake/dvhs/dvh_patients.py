"""Which DVH exports are whose, and which of a patient's plans to read."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedntcp_client.intake.dvhs.dvh_files import is_pinnacle_listing, read_dvh_file
from fedntcp_client.intake.dvhs.exported import Plan
from fedntcp_client.intake.dvhs.pinnacle import files_beside
from fedntcp_client.intake.exports.patient_table import PatientChoices
from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_client.intake.exports.sources import SETTLE, PhaseSource, Sources, file_names, list_candidates, pick
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.roi_names import standard_name

ONLY_DVHS = "only DVHs were exported, with no dose grid, contours or CT. Export DICOM-RT, NIfTI or NRRD"
_NAMES_NOBODY = re.compile(r"(?:[\W_]*(?:[cd]?dvhs?|exports?|data|info|files?|te?xt))+", re.IGNORECASE)


@dataclass(frozen=True)
class DvhFile:
    """What is kept of an export until its numbers are needed."""

    file: SourceFile
    patient_id: str
    plans: tuple[Plan, ...]
    organs: tuple[str, ...] = ()
    problem: str = ""
    beside: tuple[SourceFile, ...] = ()


def identify_dvhs(path: str, *, with_digest: bool) -> DvhFile | None:
    try:
        if (export := read_dvh_file(Path(path))) is None:
            return None
    except NotComputable as problem:
        return DvhFile(SourceFile.at(path), "", (), problem=str(problem))
    beside = files_beside(Path(path)) if is_pinnacle_listing(Path(path)) else []
    return DvhFile(
        SourceFile.at(path, with_digest=with_digest),
        export.patient_id,
        tuple(dict.fromkeys(dvh.plan for dvh in export.dvhs)),
        tuple(filter(None, (standard_name(dvh.roi) for dvh in export.dvhs))),
        "" if export.dvhs else "it holds no structure. Export it again",
        tuple(SourceFile.at(os.fspath(own), with_digest=with_digest) for own in beside),
    )


def group_dvh_files(files: Iterable[DvhFile], roots: Sequence[Path]) -> dict[str, list[DvhFile]]:
    """By the ID in the file. Failing that by its folder's name or, where it has no folder of its own, by its own."""
    tops = {Path(os.path.abspath(root)) for root in roots}  # noqa: PTH100 (as `walk` spells them)
    patients = defaultdict(list)
    for found in files:
        chain = [found.file.path, *found.file.path.parents]
        depth = next((at for at, path in enumerate(chain) if path in tops), 0)
        own = re.sub(r"(?i)^dvh[ _-]|[ _-]dvh$", "", Path(found.file.name).stem)
        above = found.file.folders[::-1]
        names = [*above[: max(depth - 1, 0)], own, *above]
        patients[
            found.patient_id or next((n.strip() for n in names if not _NAMES_NOBODY.fullmatch(n)), "") or own
        ].append(found)
    return patients


def choose_dvhs(patient_id: str, files: Sequence[DvhFile], choices: PatientChoices) -> Sources:
    sources = Sources(patient_id, "dvhs", chosen_rois=choices.rois, ct_problem=ONLY_DVHS)
    try:
        plan, chosen = _choose_plan(files, choices.plan)
    except NotComputable as problem:
        return replace(sources, dose_problem=str(problem), roi_problem=str(problem))
    phase = PhaseSource(tuple((own.file,) for own in chosen), plan.fractions)
    roi_files = tuple(file for own in chosen for file in (own.file, *own.beside))
    return replace(sources, phases=(phase,), roi_files=roi_files, dvh_plan=(plan.name, plan.course))


def _plans(files: Sequence[DvhFile]) -> list[tuple[Plan, list[DvhFile]]]:
    """Files that name the same plan are one export. A file that names none is a plan of its own."""
    by_plan: dict[tuple[Plan, str], list[DvhFile]] = defaultdict(list)
    for own in files:
        for plan in own.plans or (Plan(),):
            same = by_plan[plan, "" if plan.name else own.file.location]
            if not any(_is_copy(own, other) for other in same):
                same.append(own)
    return [(plan, found) for (plan, _), found in by_plan.items()]


def dvh_plan_names(files: Sequence[DvhFile]) -> list[list[str]]:
    return [
        [
            *([plan.name, f"{plan.course}/{plan.name}"] if plan.name else []),
            *(name for own in found for name in (*file_names(own.file), Path(own.file.name).stem)),
        ]
        for plan, found in _plans(files)
    ]


def _choose_plan(files: Sequence[DvhFile], wanted: str) -> tuple[Plan, list[DvhFile]]:
    plans, names = _plans(files), dvh_plan_names(files)
    picked = pick(wanted, names) if wanted else list(range(len(plans)))
    if not picked:
        raise NotComputable(f"the plan '{wanted}' is not one of {list_candidates(names)}")
    if len(picked) > 1:
        raise NotComputable(
            f"it has DVHs of several plans: {list_candidates(names)}. Name one under plan {SETTLE}. DVHs cannot be "
            "added, so export those of the plan sum for a treatment in phases"
        )
    plan, chosen = plans[picked[0]]
    for own in (own for own in chosen if own.problem):
        raise NotComputable(f"{own.file.name}: {own.problem}")
    return plan, chosen


def _is_copy(first: DvhFile, second: DvhFile) -> bool:
    return not first.beside and filecmp.cmp(first.file.path, second.file.path, shallow=False)
