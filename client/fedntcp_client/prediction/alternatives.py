"""Which of a patient's plans are alternatives. Only the user can say, since the phases of one course look the same."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path

from fedntcp_client.intake.dicom.dose_types import ProtonRule
from fedntcp_client.intake.exports.image_settings import ImageSettings
from fedntcp_client.intake.exports.patient_table import PatientChoices, parse_fractions
from fedntcp_client.intake.exports.sources import Sources, list_candidates, pick
from fedntcp_client.intake.images.discovery import Export
from fedntcp_client.intake.images.extraction import discover_site, patient_choices
from fedntcp_client.intake.tables.table import normalised_id, read_table
from fedntcp_client.intake.tables.table_settings import normalised_name
from fedntcp_common.io.errors import InputError, abridged, suggest

MAX_ALTERNATIVES = 8
_COLUMN = re.compile(r"(.+?)(?:[ _](plan|fractions|structure[ _]set))?", re.IGNORECASE)
_REMARKS = ("", "patientid", "comment", "comments", "note", "notes", "remark", "remarks")


@dataclass(frozen=True)
class PlanRequest:
    """What the user says of the alternatives. The first is the one that the others are compared with."""

    plans: Mapping[str, str] = field(default_factory=dict)
    """By each alternative's label, its plan's name for all patients. Empty for the label itself."""
    table: Path | None = None
    fractions: Mapping[str, str] = field(default_factory=dict)
    """By label, or under the empty one for all that have no count of their own."""
    whole_courses: bool = False


@dataclass(frozen=True)
class Alternative:
    label: str
    export: Export
    ids: dict[str, str]
    """The export's own spelling of each normalised ID."""
    choices: dict[str, PatientChoices]
    """By normalised ID. A patient who is not here does not have this alternative."""
    stated_fractions: int | None

    def sources(self, patient: str, protons: ProtonRule) -> Sources:
        if patient not in self.ids:
            problem = f"the folder '{self.label}' has no dose for this ID"
            return Sources(patient, "dicom", dose_problem=problem, roi_problem=problem)
        return self.export.sources(self.ids[patient], self.choices[patient], self.stated_fractions, protons)


def find_alternatives(
    request: PlanRequest, paths: Sequence[Path], imaging: ImageSettings, cache: Path
) -> list[Alternative]:
    cells = _read_plans(request.table) if request.table else {}
    labels = list(request.plans) or list(cells)
    folders = [path.resolve().name for path in paths] if len(paths) > 1 else []
    if len(set(folders)) < len(folders) or (folders and labels and set(labels) != set(folders)):
        raise InputError(
            f"Several folders are several alternatives, each called by its folder's name: {abridged(folders)}. Give "
            "them different names, and use no others. Or name one folder that holds all the plans."
        )
    exports = [discover_site(path, ImageSettings(), cache) for path in paths]
    labels = labels or folders
    _share_structure_sets(exports)
    if not 2 <= len(labels) <= MAX_ALTERNATIVES:
        raise InputError(_ask_for_alternatives(exports[0]))
    for label in (own for own in (*cells, *request.fractions) if own and own not in labels):
        raise InputError(f"'{label}' is not one of the alternatives. {suggest(label, labels)}")
    everyone = {normalised_id(patient) for export in exports for patient in export.patient_ids}
    alternatives = []
    for label in labels:
        export = exports[folders.index(label) if folders else 0]
        ids = {normalised_id(patient): patient for patient in export.patient_ids}
        if len(ids) < len(export.patient_ids):
            twin = min(set(export.patient_ids) - set(ids.values()))
            raise InputError(f"The IDs '{twin}' and '{ids[normalised_id(twin)]}' differ only in letter case. Use one.")
        settled, own = patient_choices(export, imaging), cells.get(label, {})
        for stranger in sorted(own.keys() - everyone):
            raise InputError(f"{own[stranger].place}: no files have this ID. {suggest(stranger, everyone)}")
        usual = PatientChoices(
            request.plans.get(label) or ("" if folders or not request.plans else label),
            fractions=parse_fractions(request.fractions.get(label, ""), f"--fractions {label}"),
        )
        choices = {}
        for patient in everyone:
            # The per-patient table's plan and fractions are those of the one treatment that was given.
            row, contours = own.get(patient, PatientChoices()), settled.get(ids.get(patient, ""), PatientChoices())
            if row.plan or usual.plan or folders:
                choices[patient] = replace(
                    contours,
                    plan=row.plan or usual.plan,
                    fractions=row.fractions or usual.fractions,
                    structure_set=row.structure_set or contours.structure_set,
                )
        named = [(ids[patient], row.plan) for patient, row in own.items() if row.plan and patient in ids]
        if named and not any(pick(plan, export.plan_names(patient)) for patient, plan in named):
            raise InputError(
                f"{request.table}: no cell under '{label}' names a plan, and patient '{named[0][0]}' has "
                f"{list_candidates(export.plan_names(named[0][0]))}. Correct the column, or remove it."
            )
        alternatives.append(Alternative(label, export, ids, choices, _one_count(request.fractions.get("", ""))))
    if folders and not any(alternatives[0].ids.keys() & own.ids.keys() for own in alternatives[1:]):
        raise InputError(
            f"No patient of '{labels[0]}' is also in {abridged(labels[1:])}. Give each alternative a folder, with the "
            "same patient IDs. Where a file holds no ID, its own name or that of its patient's folder is the ID."
        )
    return alternatives


def _share_structure_sets(exports: Sequence[Export]) -> None:
    """Plans that refer to one structure set are often exported with a single copy of it."""
    for export, other in permutations(exports, 2):
        for name in export.dicom.keys() & other.dicom.keys():
            patient, lender = export.dicom[name], other.dicom[name]
            wanted = {own.structure_set for own in patient.plans} | {own.structure_set for own in patient.doses}
            if not patient.structure_sets:
                patient.structure_sets += [own for own in lender.structure_sets if own.uid in wanted]
                patient.ct = patient.ct or lender.ct


def _one_count(text: str) -> int | None:
    phases = parse_fractions(text, "--fractions")
    if phases[1:] or (phases and phases[0].calculated):
        raise InputError(f"--fractions '{text}': say which alternative it is of, as in --fractions 'photons={text}'.")
    return phases[0].given if phases else None


def _ask_for_alternatives(export: Export) -> str:
    plans = ((patient, export.plan_names(patient)) for patient in export.patient_ids)
    found = next((f"Patient '{own}' has {list_candidates(names)}." for own, names in plans if len(names) > 1), None)
    return (
        f"Say which 2 to {MAX_ALTERNATIVES} plans are alternatives, since the phases of one course look the same: "
        "--plan VMAT --plan Protons, or --plan 'photons=Phase 1 + Boost' to add phases. Or give a table of plans "
        f"with --plans, or a folder for each alternative. {found or 'No patient here has more than one plan.'}"
    )


def _read_plans(path: Path) -> dict[str, dict[str, PatientChoices]]:
    """By label and normalised ID."""
    table = read_table(path)
    for index, cause in table.broken.items():
        raise InputError(f"{table.place(index)} {cause}")
    labels: dict[str, str] = {}
    columns: dict[str, dict[str, list[str]]] = {}
    for header in table.header:
        if normalised_name(header) in ("fractions", "structureset"):
            raise InputError(f"{table.source}: name the alternative that '{header}' is of, as in 'photons {header}'.")
        if normalised_name(header) not in _REMARKS and (match := _COLUMN.fullmatch(header)):
            own = columns.setdefault(labels.setdefault(normalised_name(match[1]), match[1]), {})
            if (kind := normalised_name(match[2] or "plan")) in own:
                raise InputError(f"{table.source}: two columns name the plan of '{match[1]}'. Keep one.")
            own[kind] = table.cells(header)
    empty = [""] * len(table.ids)
    return {
        label: {
            normalised_id(patient): PatientChoices(
                own.get("plan", empty)[row],
                own.get("structureset", empty)[row],
                parse_fractions(own.get("fractions", empty)[row], table.place(row)),
                place=table.place(row),
            )
            for row, patient in enumerate(table.ids)
        }
        for label, own in columns.items()
    }


def unused_plans(patient: str, alternatives: Sequence[Alternative], protons: ProtonRule) -> list[str]:
    """Lists of those that no alternative names. One could be a phase that was forgotten."""
    unused = []
    for first in {id(own.export): own for own in alternatives if patient in own.ids}.values():
        names = first.export.plan_names(first.ids[patient], protons)
        wanted = [
            own.choices[patient].plan for own in alternatives if own.export is first.export and patient in own.choices
        ]
        used = {index for plan in wanted for index in pick(plan, names)}
        if all(wanted) and (rest := [own for index, own in enumerate(names) if index not in used]):
            unused.append(list_candidates(rest))
    return unused
