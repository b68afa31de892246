"""Refusing a dose whose size shows that it is not that of a whole course."""

from collections.abc import Sequence

from fedntcp_client.intake.exports.sources import SETTLE, PhaseSource
from fedntcp_common.dosimetry.problems import NotComputable

_LEAST_GY_A_FRACTION = 0.15
_USUAL_GY_A_FRACTION, _LEAST_GY_A_PHASE = 1.2, 4.0
_LARGE_SESSION_GY = 13.0
"""The peak of a stereotactic session of 10 Gy."""
_PEAK_SHARES = (0.8, 1.7)
"""Of the dose that a plan states for a target."""
_MOST_SESSION_GY = 25
"""A plan that states more means the whole course."""
_LEAST_SHARE_OF_PRESCRIPTION = 0.6
_MOST_TIMES_PRESCRIPTION = 2.6
"""Radiosurgery prescribes to as little as 40% of the peak."""
_HIGHEST_EXTERNAL_GY = 250


def check_course(phases: Sequence[PhaseSource], peaks_gy: Sequence[float]) -> None:
    """Each peak is of a phase's dose as given, so after any scaling."""
    for phase, peak_gy in zip(phases, peaks_gy, strict=True):
        count = phase.fractions or _planned(phase)
        if len(phase.doses) == 1 and not phase.brachytherapy and _is_too_high(phase, peak_gy, count):
            raise NotComputable(_too_high(phase, peak_gy))
        if count > 1 and peak_gy < count * _LEAST_GY_A_FRACTION:
            raise NotComputable(_one_session(phase, peak_gy, count, can_be_whole=False))
        if not phase.vouched_for and _is_one_session(phase, peak_gy, count, peaks_gy):
            raise NotComputable(_one_session(phase, peak_gy, count, can_be_whole=True))
        if not (phase.vouched_for or phase.brachytherapy) and _exceeds_prescription(phase, peak_gy):
            raise NotComputable(
                f"{phase.name} reaches {peak_gy:.0f} Gy, though {phase.prescription_gy:.4g} Gy were prescribed. It may "
                "be in cGy or percent, or a sum of several plans. Export this plan's dose in Gy or, if it is what was "
                f"given, say so as in '{count or 5} of {count or 5}' under fractions {SETTLE}"
            )

    if not any(phase.vouched_for or phase.brachytherapy for phase in phases):
        prescribed_gy = max(_prescribed_gy(phase) for phase in phases)
        if sum(peaks_gy) < _LEAST_SHARE_OF_PRESCRIPTION * prescribed_gy:
            raise NotComputable(
                f"the dose reaches only {sum(peaks_gy):.1f} Gy, though {prescribed_gy:.4g} Gy were prescribed. Look "
                "for a beam or a phase that was not exported. If it is all that was given, say so as in '5 of 5' "
                f"under fractions {SETTLE}"
            )


def _is_too_high(phase: PhaseSource, peak_gy: float, count: int) -> bool:
    """For external beams, or for one session because it meets the prescription of the whole course by itself."""
    was_multiplied = phase.one_session and count > 1 and phase.prescription_gy > _MOST_SESSION_GY
    return peak_gy > _HIGHEST_EXTERNAL_GY or (was_multiplied and peak_gy > count * phase.prescription_gy)


def _exceeds_prescription(phase: PhaseSource, peak_gy: float) -> bool:
    """A smaller prescription may be that of one session, and each of several plans states only its own."""
    is_of_the_course = phase.prescription_gy > _MOST_SESSION_GY and len(phase.planned_fractions) == 1
    return is_of_the_course and peak_gy / phase.given_share > _MOST_TIMES_PRESCRIPTION * phase.prescription_gy


def _is_one_session(phase: PhaseSource, peak_gy: float, count: int, peaks_gy: Sequence[float]) -> bool:
    low, high = _PEAK_SHARES
    fits_its_beams = count > 2 and low * count * phase.session_gy < peak_gy < high * count * phase.session_gy
    if count == 1 or phase.one_session or fits_its_beams:
        return False
    if not _planned(phase) and len(peaks_gy) == 1 and phase.given_share <= 1:
        return peak_gy < _LARGE_SESSION_GY * phase.given_share
    if peak_gy < (min(_USUAL_GY_A_FRACTION * count, _LARGE_SESSION_GY) if count else _LEAST_GY_A_PHASE):
        return True
    # A boost's plan may state the prescription of the whole course.
    of_all_phases = len(peaks_gy) > 1 and low < sum(peaks_gy) / (phase.prescription_gy or 1) < high
    planned = _planned(phase) or count
    sessions_gy = [
        phase.session_gy if phase.session_gy < _MOST_SESSION_GY else 0,
        phase.prescription_gy / planned if planned and not of_all_phases else 0,
    ]
    exported_gy = peak_gy / phase.given_share
    return phase.given_share <= 1 and any(low * gy < exported_gy < min(high, low * planned) * gy for gy in sessions_gy)


def _planned(phase: PhaseSource) -> int:
    return sum(filter(None, phase.planned_fractions))


def _prescribed_gy(phase: PhaseSource) -> float:
    """Less the fractions that were not given."""
    planned = _planned(phase)
    return phase.prescription_gy * (min(phase.fractions / planned, 1) if phase.fractions and planned else 1)


def _one_session(phase: PhaseSource, peak_gy: float, count: int, *, can_be_whole: bool) -> str:
    of = f" of {count}" if count else ", and no plan says otherwise"
    example = count or 5
    whole = f", or '{example} of {example}' if it is all that was given" if can_be_whole else ""
    return (
        f"{phase.name} reaches only {peak_gy:.2f} Gy, which looks like one session{of}. Export the dose of the whole "
        f"course. Or, under fractions {SETTLE}, write {'' if count else 'the likes of '}'{example} of 1' to multiply "
        f"it{whole}"
    )


def _too_high(phase: PhaseSource, peak_gy: float) -> str:
    if phase.one_session or phase.given_share > 1:
        return (
            f"{phase.name} would reach {peak_gy:.0f} Gy in {phase.fractions} fractions, so it is not the dose of one "
            "session. Export the dose of the whole plan, and leave it unscaled"
        )
    return (
        f"{phase.name} reaches {peak_gy:g}, which is too high for Gy from external beams. Export it in Gy or, if it is "
        "brachytherapy, export its plan as well"
    )
