"""Choosing the doses, structure set and CT of the treatment that a patient had. Nothing is guessed."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

from fedntcp_client.intake.dicom.headers import DoseHeader, FractionGroup, PlanHeader, RtHeader, StructureSetHeader
from fedntcp_client.intake.dicom.patients import DicomPatient
from fedntcp_client.intake.images.patient_table import PatientChoices
from fedntcp_client.intake.images.source_files import SourceFile
from fedntcp_client.intake.images.sources import (
    NO_STRUCTURE_SET,
    SETTLE,
    PhaseSource,
    Sources,
    file_names,
    list_candidates,
    pick,
)
from fedntcp_common.dosimetry.problems import NotComputable


@dataclass(frozen=True)
class _Candidate:
    """A plan with the doses that add up to it. Either may be missing from the export."""

    plans: tuple[PlanHeader, ...]
    doses: tuple[DoseHeader, ...]

    @property
    def names(self) -> list[str]:
        label = " & ".join(plan.label for plan in self.plans)
        headers: list[RtHeader] = [*self.doses, *self.plans]
        names = [label, *(name for header in headers for name in file_names(header.file)), *(h.uid for h in headers)]
        return list(filter(None, names))


def choose_treatment(patient_id: str, patient: DicomPatient, choices: PatientChoices) -> Sources:
    sources = Sources(patient_id, "dicom", chosen_rois=choices.rois, notes=tuple(patient.notes))
    if patient.damaged:
        return replace(sources, dose_problem=patient.damaged[0].problem, roi_problem=patient.damaged[0].problem)
    chosen = _candidates(patient)
    try:
        chosen = _choose(chosen, choices.plan)
        phases = tuple(phase for candidate in chosen for phase in _phases(candidate))
        frames = {dose.frame for candidate in chosen for dose in candidate.doses}
        if len(frames) > 1:
            raise NotComputable("its doses are in different frames of reference. Export them on one planning CT")
        notes = (*sources.notes, *(note for candidate in chosen for note in _describe(candidate)))
        sources = replace(sources, phases=phases, frame=frames.pop(), notes=notes)
    except NotComputable as problem:
        sources = replace(sources, dose_problem=str(problem))
    if not patient.structure_sets:  # a segmentation network can still draw on the dose's CT
        return _with_ct(replace(sources, roi_problem=NO_STRUCTURE_SET), patient, [sources.frame], (), "dose")
    try:
        structure_set = _choose_structure_set(patient.structure_sets, chosen, choices.structure_set)
    except NotComputable as problem:
        return replace(sources, roi_problem=str(problem))
    sources = replace(sources, roi_files=(structure_set.file,))
    if sources.frame and structure_set.frames and sources.frame not in structure_set.frames:
        mismatch = (
            f"the dose and {structure_set.file.name} are in different frames of reference. "
            "Export the structure set of the planning CT"
        )
        sources = replace(sources, phases=(), frame="", dose_problem=mismatch)
    doses = [dose for candidate in chosen for dose in candidate.doses]
    if sources.phases and len(doses) == 1 and doses[0].structure_set == structure_set.uid:
        sources = replace(sources, stored_dvhs=doses[0].file)
    return _with_ct(sources, patient, structure_set.frames, structure_set.series, "structure set")


def _candidates(patient: DicomPatient) -> list[_Candidate]:
    by_plans = defaultdict(list)
    only_pair = len(patient.plans) == 1 == len(patient.doses)
    for dose in patient.doses:
        if not dose.empty and dose.dose_type != "ERROR":
            by_plans[dose.plans or ((patient.plans[0].uid,) if only_pair else ())].append(dose)
    candidates = []
    for uids, doses in by_plans.items():
        plans = tuple(plan for plan in patient.plans if plan.uid in uids)
        if not any(plan.ions for plan in plans):
            doses = [dose for dose in doses if dose.dose_type != "EFFECTIVE"] or doses
        whole = [_Candidate(plans, (dose,)) for dose in doses if _is_whole(dose)]
        parts = _Candidate(plans, tuple(dose for dose in doses if not _is_whole(dose)))
        by_group = len(plans) == 1 and len(plans[0].groups) > 1 and len(whole) == 1
        exact = by_group and all(_group_phase(group, parts) for group in plans[0].groups)
        candidates += [parts] if exact or not whole else whole
    with_dose = {uid for uids in by_plans for uid in uids}
    candidates += [_Candidate((plan,), ()) for plan in patient.plans if plan.uid not in with_dose]
    return [c for c in candidates if not any(plan.verification for plan in c.plans)] or candidates


def _is_whole(dose: DoseHeader) -> bool:
    return dose.summation in ("PLAN", "MULTI_PLAN", "TOTAL")  # TOTAL is Pinnacle's own word for PLAN


def _choose(candidates: list[_Candidate], wanted: str) -> list[_Candidate]:
    if not any(candidate.doses for candidate in candidates):
        raise NotComputable("no dose was found, or only one that is all zeros. Export the RTDOSE")
    if len(candidates) == 1 and not wanted:
        return candidates
    names = [candidate.names for candidate in candidates]
    if not wanted:
        undosed = sum(not candidate.doses for candidate in candidates)
        apart = len({dose.frame for candidate in candidates for dose in candidate.doses}) > 1
        raise NotComputable(
            f"there are {len(candidates)} plans or doses{f', {undosed} of them without a dose' if undosed else ''}: "
            f"{list_candidates(names)}. Under plan {SETTLE}, name the one that was given"
            + (". They lie on different CTs: are they one patient's?" if apart else ", or join phases with +")
        )
    if not (picked := pick(wanted, names)):
        raise NotComputable(f"the plan '{wanted}' {SETTLE} is not one of {list_candidates(names)}")
    chosen = [candidates[index] for index in picked]
    uids = [uid for candidate in chosen for dose in candidate.doses[:1] for uid in dose.plans]
    if len(set(uids)) < len(uids):
        raise NotComputable(f"'{wanted}' {SETTLE} would count one plan twice. Name only one of its doses")
    return chosen


def _phases(candidate: _Candidate) -> list[PhaseSource]:
    plans, doses = candidate.plans, candidate.doses
    if not doses:
        raise NotComputable(f"the plan '{candidate.names[0]}' has no dose. Export its RTDOSE")
    first = doses[0]
    if len({plan.uid for plan in plans}) < len(plans):
        raise NotComputable(f"different plans share one UID: {plans[0].file.name}, {plans[1].file.name}. Keep one")
    if any(dose.dose_type == "EFFECTIVE" for dose in doses) and not any(plan.ions for plan in plans):
        raise NotComputable(
            f"{first.file.name} holds biologically effective dose, which may be EQD2 already. "
            "Export physical dose or, for protons and ions, the plan as well"
        )
    if _is_whole(first):
        counts = tuple(group.fractions for plan in plans for group in plan.groups or (FractionGroup(None, None, ()),))
        missing = max(len(first.plans), 2 if first.summation == "MULTI_PLAN" else 1) - len(plans)
        return [PhaseSource((first.file,), counts + (None,) * missing)]
    if not plans or not plans[0].groups:
        if len(doses) == 1 and first.summation in ("FRACTION", "FRACTION_SESSION"):
            return [PhaseSource((first.file,), one_session=first.summation == "FRACTION_SESSION")]
        raise NotComputable(
            f"{first.file.name} is a {first.summation or 'partial'} dose, and without its plan there is no telling "
            "whether all parts are there. Export the RTPLAN, or the dose of the whole plan"
        )
    phases = []
    for group in plans[0].groups:
        if not (phase := _group_phase(group, candidate)):
            found = ", ".join(f"{dose.file.name} ({dose.summation})" for dose in doses[:12])
            raise NotComputable(
                f"the doses {found} do not cover each beam of fraction group {group.number} "
                f"(beams {', '.join(map(str, group.beams))}) exactly once. Export the dose of the whole plan"
            )
        phases.append(phase)
    return phases


def _group_phase(group: FractionGroup, candidate: _Candidate) -> PhaseSource | None:
    """A fraction group's own dose, or else those of its beams."""
    only_group = len(candidate.plans[0].groups) == 1
    own = [dose for dose in candidate.doses if dose.groups == (group.number,) or (only_group and not dose.groups)]
    for summation in ("FRACTION", "BEAM", "FRACTION_SESSION", "BEAM_SESSION"):
        doses = [dose for dose in own if dose.summation == summation]
        beams = [beam for dose in doses for beam in dose.beams]
        if summation.startswith("FRACTION"):
            complete = len(doses) == 1
        else:
            each_once = len(set(beams)) == len(beams) and all(dose.beams for dose in doses)
            complete = bool(doses) and each_once and set(beams) >= set(group.beams)
        if complete:
            return PhaseSource(tuple(dose.file for dose in doses), (group.fractions,), summation.endswith("SESSION"))
    return None


def _describe(candidate: _Candidate) -> list[str]:
    notes = [f"Plan '{plan.label}' ({plan.file.name})." for plan in candidate.plans]
    if candidate.doses[0].dose_type == "EFFECTIVE":
        notes.append("The dose is RBE-weighted, and is taken as it stands.")
    return notes


def _choose_structure_set(sets: list[StructureSetHeader], chosen: list[_Candidate], wanted: str) -> StructureSetHeader:
    referenced = {header.structure_set for c in chosen for header in (c.plans or c.doses)} - {""}
    referenced = referenced or {dose.structure_set for c in chosen for dose in c.doses} - {""}
    frames = {dose.frame for candidate in chosen for dose in candidate.doses}
    if referenced:
        linked = [header for header in sets if header.uid in referenced]
    else:
        linked = [header for header in sets if frames & set(header.frames)] or sets
    if len(linked) == 1 and not wanted:
        return linked[0]
    names = [[header.label, *file_names(header.file), header.uid] for header in sets]
    if len(picked := pick(wanted, names) if wanted else []) == 1:
        return sets[picked[0]]
    if wanted:
        raise NotComputable(f"the structure set '{wanted}' {SETTLE} is not one of {list_candidates(names)}")
    cause = "there are several structure sets" if linked else "the plan refers to a structure set that was not exported"
    if not linked and not any(frames & set(header.frames) for header in sets):
        cause += ", and those that were are in different frames of reference"
    raise NotComputable(f"{cause}. Under structure_set {SETTLE}, name the one to use: {list_candidates(names)}")


def _with_ct(
    sources: Sources, patient: DicomPatient, frames: Collection[str], uids: Collection[str], of: str
) -> Sources:
    in_frame = [series for series in patient.ct.values() if series.frame in frames]
    linked = [series for series in in_frame if series.uid in uids] or in_frame
    if len(linked) != 1:
        cause = f"several CT series fit the {of}" if linked else f"there is no CT in the {of}'s frame of reference"
        return replace(sources, ct_problem=f"{cause}. Export the planning CT")
    files = tuple(SourceFile(location, "") for location in linked[0].locations)
    return replace(sources, ct_files=files, ct_z_mm=tuple(sorted(linked[0].z_mm)))
