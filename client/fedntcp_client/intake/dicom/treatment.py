"""Choosing the doses of the treatment that a patient had. Nothing is guessed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedntcp_client.intake.dicom.dose_types import ProtonRule, factor_for, preferred
from fedntcp_client.intake.dicom.headers import DoseHeader, FractionGroup, PlanHeader, RtHeader
from fedntcp_client.intake.dicom.organ_files import with_organs
from fedntcp_client.intake.dicom.patients import DicomPatient
from fedntcp_client.intake.exports.patient_table import PatientChoices
from fedntcp_client.intake.exports.sources import SETTLE, PhaseSource, Sources, file_names, list_candidates, pick
from fedntcp_common.dosimetry.problems import NotComputable

_UNKNOWN_GROUP = FractionGroup(None, None, ())
_OF_A_GROUP = ("FRACTION", "FRACTION_SESSION", "BRACHY", "BRACHY_SESSION")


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


def choose_treatment(patient_id: str, patient: DicomPatient, choices: PatientChoices, protons: ProtonRule) -> Sources:
    sources = Sources(patient_id, "dicom", chosen_rois=choices.rois, notes=tuple(patient.notes))
    if patient.damaged:
        return replace(sources, dose_problem=patient.damaged[0].problem, roi_problem=patient.damaged[0].problem)
    chosen = _candidates(patient, protons)
    try:
        chosen = _choose(chosen, choices.plan)
        phases = tuple(phase for candidate in chosen for phase in _phases(candidate, protons))
        frames = {dose.frame for candidate in chosen for dose in candidate.doses}
        if len(frames) > 1:
            raise NotComputable("its doses are in different frames of reference. Export them on one planning CT")
        notes = (*sources.notes, *(note for candidate in chosen for note in _describe(candidate)))
        sources = replace(sources, phases=phases, frame=frames.pop(), notes=notes)
    except NotComputable as problem:
        sources = replace(sources, dose_problem=str(problem))
    doses = [dose for candidate in chosen for dose in candidate.doses]
    referenced = {header.structure_set for c in chosen for header in (c.plans or c.doses)} - {""}
    referenced = referenced or {dose.structure_set for dose in doses} - {""}
    sources = with_organs(sources, patient, referenced, {dose.frame for dose in doses}, choices.structure_set)
    used = [header.uid for header in patient.structure_sets if header.file in sources.roi_files]
    if sources.phases and len(doses) == 1 and used == [doses[0].structure_set]:
        return replace(sources, stored_dvhs=doses[0].file)
    return sources


def dicom_plan_names(patient: DicomPatient, protons: ProtonRule) -> list[list[str]]:
    return [candidate.names for candidate in _candidates(patient, protons)]


def _candidates(patient: DicomPatient, protons: ProtonRule) -> list[_Candidate]:
    by_plans = defaultdict(list)
    only_pair = len(patient.plans) == 1 == len(patient.doses)
    for dose in patient.doses:
        if not dose.empty and dose.dose_type != "ERROR":
            by_plans[dose.plans or ((patient.plans[0].uid,) if only_pair else ())].append(dose)
    candidates = []
    for uids, doses in by_plans.items():
        plans = tuple(plan for plan in patient.plans if plan.uid in uids)
        doses = preferred(doses, plans, protons)
        whole = [_Candidate(plans, (dose,)) for dose in doses if _is_whole(dose)]
        parts = _Candidate(plans, tuple(dose for dose in doses if not _is_whole(dose)))
        by_group = len(plans) == 1 and len(plans[0].groups) > 1 and len(whole) == 1
        exact = by_group and all(_group_doses(group, parts) for group in plans[0].groups)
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
        raise NotComputable(f"the plan '{wanted}' is not one of {list_candidates(names)}")
    chosen = [candidates[index] for index in picked]
    uids = [uid for candidate in chosen for dose in candidate.doses[:1] for uid in dose.plans]
    if len(set(uids)) < len(uids):
        raise NotComputable(f"'{wanted}' would count one plan twice. Name only one of its doses")
    return chosen


def _phases(candidate: _Candidate, protons: ProtonRule) -> list[PhaseSource]:
    plans, doses = candidate.plans, candidate.doses
    if not doses:
        raise NotComputable(f"the plan '{candidate.names[0]}' has no dose. Export its RTDOSE")
    first = doses[0]
    if len({plan.uid for plan in plans}) < len(plans):
        raise NotComputable(f"different plans share one UID: {plans[0].file.name}, {plans[1].file.name}. Keep one")
    factor = max(factor_for(dose, plans, protons) for dose in doses)
    kinds = [plan.brachytherapy for plan in plans] + ["unknown" for d in doses if d.summation.startswith("BRACHY")]
    brachytherapy = next(filter(None, kinds), "")

    def phase(own: Sequence[DoseHeader], groups: Sequence[FractionGroup]) -> PhaseSource:
        return PhaseSource(
            tuple((dose.file, *dose.other_planes) for dose in own),
            tuple(group.fractions for group in groups),
            one_session=own[0].summation.endswith("SESSION"),
            rbe=factor,
            brachytherapy=brachytherapy,
            prescription_gy=max((plan.prescription_gy for plan in plans), default=0.0),
            session_gy=max(group.session_gy for group in groups),
        )

    if _is_whole(first):
        groups = [group for plan in plans for group in plan.groups or (_UNKNOWN_GROUP,)]
        missing = max(len(first.plans), 2 if first.summation == "MULTI_PLAN" else 1) - len(plans)
        return [phase([first], groups + [_UNKNOWN_GROUP] * missing)]
    if not plans or not plans[0].groups:
        if len(doses) == 1 and first.summation in _OF_A_GROUP:
            return [phase([first], [_UNKNOWN_GROUP])]
        raise NotComputable(
            f"{first.file.name} is a {first.summation or 'partial'} dose, and without its plan there is no telling "
            "whether all parts are there. Export the RTPLAN, or the dose of the whole plan"
        )
    phases = []
    for group in plans[0].groups:
        if not (own := _group_doses(group, candidate)):
            found = ", ".join(f"{dose.file.name} ({dose.summation})" for dose in doses[:12])
            raise NotComputable(
                f"the doses {found} do not cover each beam of fraction group {group.number} "
                f"(beams {', '.join(map(str, group.beams))}) exactly once. Export the dose of the whole plan"
            )
        phases.append(phase(own, [group]))
    return phases


def _group_doses(group: FractionGroup, candidate: _Candidate) -> list[DoseHeader]:
    """A fraction group's own dose, or else those of its beams."""
    only_group = len(candidate.plans[0].groups) == 1
    own = [dose for dose in candidate.doses if dose.groups == (group.number,) or (only_group and not dose.groups)]
    for summation in ("FRACTION", "BEAM", "FRACTION_SESSION", "BEAM_SESSION", "BRACHY", "BRACHY_SESSION"):
        doses = [dose for dose in own if dose.summation == summation]
        beams = [beam for dose in doses for beam in dose.beams]
        if summation in _OF_A_GROUP:
            complete = len(doses) == 1
        else:
            each_once = len(set(beams)) == len(beams) and all(dose.beams for dose in doses)
            complete = bool(doses) and each_once and set(beams) >= set(group.beams)
        if complete:
            return doses
    return []


def _describe(candidate: _Candidate) -> list[str]:
    notes = [f"Plan '{plan.label}' ({plan.file.name})." for plan in candidate.plans]
    if candidate.doses[0].dose_type == "EFFECTIVE":
        notes.append("The dose is RBE-weighted, and is taken as it stands.")
    return notes
