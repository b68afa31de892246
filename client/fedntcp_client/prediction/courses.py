"""Signs that two plans are not alternatives: a phase taken for a whole course, or two courses added as phases."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from fedntcp_client.intake.dicom.headers import DoseHeader
from fedntcp_client.intake.dvhs.dvh_rois import dvh_as_given, read_dvh_rois
from fedntcp_client.intake.exports.sources import Sources
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_common.dosimetry.dose import Dose, eqd2_gy
from fedntcp_common.dosimetry.features import parse_metric
from fedntcp_common.dosimetry.organs import TARGET
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.roi_names import standard_name

_TUMOUR_ALPHA_BETA_GY = 10
_LEAST_RATIO = 0.8
"""Of two alternatives' highest doses. 60 Gy against 70 Gy passes, and a first phase of 54 Gy against 70 Gy does not."""
_CONFIRM = "If each is a whole course, add --whole-courses."


@dataclass(frozen=True)
class Course:
    peaks_gy: list[float]
    """Of each phase. Empty where the export does not tell."""
    fractions: list[int | None]

    def peak_eqd2_gy(self) -> float:
        phases = zip(np.array(self.peaks_gy), filter(None, self.fractions), strict=True)
        return float(sum(eqd2_gy(peak_gy, count, _TUMOUR_ALPHA_BETA_GY) for peak_gy, count in phases))


def course_of(request: Reading, sources: Sources) -> Course:
    peaks_gy = []
    with suppress(NotComputable):  # measuring the organs reports that
        case = Case(sources, request)
        case.check_dose()
        if case.has_only_dvhs:  # an organ's own dose may differ to any degree
            rois = [own for own in read_dvh_rois(sources) if _reaches_the_peak(own.name) and not own.is_empty()]
            highest = [dvh_as_given([own], sources.phases[0], None).value(parse_metric("Dmax")) for own in rois]
            peaks_gy = [max(highest)] if highest else []
        elif not any(phase.brachytherapy for phase in sources.phases):
            peaks_gy = [
                float(Dose((own,)).at(own.doses_gy[0].grid, None).max()) if own.doses_gy[1:] else own.peak_gy
                for own in case.dose.phases
            ]
    return Course(peaks_gy, [phase.fractions for phase in sources.phases])


def _reaches_the_peak(roi: str) -> bool:
    return bool(re.match(TARGET, roi.strip().upper())) or standard_name(roi) == "External"


def same_dose(plans: Mapping[str, Sources]) -> str:
    """A sentence if two alternatives, by label, are one."""
    for (first, one), (second, other) in combinations(plans.items(), 2):
        if one.phases and repr((one.phases, one.dvh_plan)) == repr((other.phases, other.dvh_plan)):  # by content
            return f"'{first}' and '{second}' are the same dose. Name or export each alternative's own."
    return ""


def added_elsewhere(plans: Mapping[str, Sources], doses: list[DoseHeader]) -> str:
    """A sentence if the planning system has added two of the alternatives, as it does with phases."""
    files = {label: {part[0] for phase in own.phases for part in phase.doses} for label, own in plans.items()}
    uids = {label: {uid for dose in doses if dose.file in own for uid in dose.plans} for label, own in files.items()}
    for (first, one), (second, other) in combinations(uids.items(), 2):
        for dose in doses if one and other and one.isdisjoint(other) else ():
            if one | other <= set(dose.plans):
                return (
                    f"{dose.file.name} is the sum of '{first}' and '{second}', so they look like phases of one course. "
                    f"Join phases with +. {_CONFIRM}"
                )
    return ""


def unequal_doses(courses: Mapping[str, Course]) -> str:
    """A sentence if one alternative gives the tumour much less than another."""
    known = {label: own for label, own in courses.items() if own.peaks_gy}
    for (first, low), (second, high) in permutations(known.items(), 2):
        low_gy, high_gy = sum(low.peaks_gy), sum(high.peaks_gy)
        # Fewer fractions make up for a lower dose. EQD2 alone would magnify a stereotactic plan's hot spot.
        made_up_for = all(low.fractions + high.fractions) and low.peak_eqd2_gy() >= _LEAST_RATIO * high.peak_eqd2_gy()
        if low_gy < _LEAST_RATIO * high_gy and not made_up_for:
            return (
                f"'{first}' reaches {low_gy:.0f} Gy and '{second}' {high_gy:.0f} Gy, so one may be only a phase, or "
                f"the other a sum of alternatives. Join phases, and only phases, with +. {_CONFIRM}"
            )
    return ""
