"""Flags for the patients who differ from the others at their site. The site itself says what is usual."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fedntcp_client.intake.exports.sources import SETTLE
from fedntcp_client.pages.check_page.flags import Flag, FlagKind
from fedntcp_client.pages.check_page.inspection import Inspection, OrganView
from fedntcp_common.dosimetry.organs import OF_A_PAIR, ORGANS
from fedntcp_common.io.lists import listed
from fedntcp_common.io.words import counted
from fedntcp_common.statistics.arrays import Floats

FEWEST_TO_COMPARE = 5
FAR = 4
"""In robust standard deviations."""
_SIMILAR_PEAK, _SIMILAR_FRACTIONS = math.log(1.15), math.log(1.2)
_ABLATIVE_GY, _ABLATIVE_GY_A_FRACTION = 60, 6
_FAR_IN_SPACE, _LEAST_SPREAD_MM, _LEAST_SPREAD_OF_DISTANCE = 4.5, 4.5, 0.06
_MIRRORED = ("Parotid", "Glnd_Submand", "Cochlea")
_MIRRORED_SPREAD_MM = np.array([np.inf, 5.5, 5.5])
"""The two glands of a pair lie level with each other, which holds with no other patient to compare."""
_DIRECTIONS = (
    ("to the right", "to the left"),
    ("to the front", "to the back"),
    ("towards the feet", "towards the head"),
)
_ORGAN_VALUES = (
    # The least spread keeps a uniform cohort from flagging trifles. A volume's is that of its logarithm.
    (FlagKind.VOLUME, "volume_cc", "a volume of {:.1f} cc", 0.1),
    (FlagKind.MEAN_DOSE, "mean_gy", "a mean physical dose of {:.1f} Gy", 2.0),
    (FlagKind.CT_NUMBER, "mean_hu", "a mean CT number of {:.0f} HU", 30.0),
)


def flag_unusual(inspections: Sequence[Inspection]) -> None:
    _flag_courses([seen for seen in inspections if seen.course and not seen.course.brachytherapy])
    _flag_positions(inspections)
    by_structure: dict[str, list[tuple[Inspection, OrganView]]] = defaultdict(list)
    for seen in inspections:
        for view in seen.organs:
            by_structure[view.structure].append((seen, view))
    for structure, views in by_structure.items():
        _flag_organ_values(structure, views)
        _accept_usual_parts(structure, [seen for seen, _ in views])
    for seen in inspections:
        seen.flags.sort(key=lambda flag: list(FlagKind).index(flag.kind))


def robust_scores(values: Floats, least_spread: float | Floats) -> Floats:
    """How many standard deviations each value lies from the median, along the first axis.

    The spread on each side reaches to that side's outermost tenth, so a skewed or two-peaked cohort is not flagged
    wholesale. It is widened in a small cohort, where it may be narrow by chance.
    """
    deviations = values - np.median(values, axis=0)
    ordered, tail = np.sort(deviations, axis=0), max(2, len(values) // 10)
    spread = np.maximum(np.where(deviations < 0, -ordered[tail], ordered[-1 - tail]) / 1.28, 0)
    spread = np.maximum(spread, 1.4826 * np.median(np.abs(deviations), axis=0)) * (1 + 3 / len(values))
    return np.asarray(deviations / np.maximum(spread, least_spread))


def _flag_courses(inspections: list[Inspection]) -> None:
    """A site has a few regimens, and a wrong plan can lie between them. So a plan is unusual if few are like it."""
    courses = [seen.course for seen in inspections if seen.course]
    peaks = np.array([course.peak_gy or np.nan for course in courses])
    counts = np.array([course.fractions or np.nan for course in courses])
    enough = max(3, min(len(courses) / 10, math.sqrt(len(courses))))
    log_peaks, log_counts = np.log(peaks), np.log(counts)
    ordered = np.sort(log_peaks)
    alike = np.searchsorted(ordered, log_peaks + _SIMILAR_PEAK) - np.searchsorted(ordered, log_peaks - _SIMILAR_PEAK)
    alike[np.isnan(peaks)] = 0
    has_regimens = np.isfinite(peaks).sum() >= 4 and (alike >= enough).sum() >= np.isfinite(peaks).sum() / 2
    ablative = (peaks > _ABLATIVE_GY) & (peaks / counts > _ABLATIVE_GY_A_FRACTION)
    is_stereotactic_site = ablative.sum() >= max(FEWEST_TO_COMPARE, len(courses) / 2)
    for index, (seen, course) in enumerate(zip(inspections, courses, strict=True)):
        peers = np.isfinite(counts)
        if alike[index] >= enough:
            peers &= np.abs(log_peaks - log_peaks[index]) < _SIMILAR_PEAK
        elif has_regimens and course.peak_gy:
            text = (
                f"The highest dose is {course.peak_gy:.1f} Gy, and the median at this site is "
                f"{np.nanmedian(peaks):.1f} Gy. Check that the right plan was exported, with all its phases."
            )
            seen.flags.append(Flag(FlagKind.HIGHEST_DOSE, text))
        if not course.fractions:
            continue
        same = (np.abs(log_counts[peers] - log_counts[index]) < _SIMILAR_FRACTIONS).sum()
        text = f"The plan gives up to {course.peak_gy:.1f} Gy in " if course.peak_gy else "The plan has "
        text += counted(course.fractions, "fraction")
        if same < min(enough, peers.sum() / 3):
            usual = np.quantile(counts[peers], 0.5, method="nearest")
            text += f", where {usual:.0f} fractions are usual at this site. A wrong number changes every EQD2 value."
            seen.flags.append(Flag(FlagKind.FRACTIONS, text))
        elif ablative[index] and not (course.confirmed or is_stereotactic_site):
            text += f", as only stereotactic treatments do. Correct or confirm the number of fractions {SETTLE}."
            seen.flags.append(Flag(FlagKind.FRACTIONS, text))


def _flag_positions(inspections: Sequence[Inspection]) -> None:
    """Each pair of organs has its usual offset. Of a pair that lacks it, the one that fits the rest worse has moved."""
    offsets: dict[tuple[str, str], dict[int, Floats]] = defaultdict(dict)
    for index, seen in enumerate(inspections):
        for first, second in combinations(sorted(seen.centres_mm), 2):
            offsets[first, second][index] = np.subtract(seen.centres_mm[first], seen.centres_mm[second])
    misfits: list[dict[tuple[str, str], tuple[float, Floats]]] = [{} for _ in inspections]
    for (first, second), own in offsets.items():
        offsets_mm = np.array(list(own.values()))
        is_mirrored = first[:-2] == second[:-2] and first[:-2] in _MIRRORED
        if len(own) >= FEWEST_TO_COMPARE:
            usual_mm = np.median(offsets_mm, axis=0)
            scores = robust_scores(offsets_mm, np.maximum(_LEAST_SPREAD_MM, _LEAST_SPREAD_OF_DISTANCE * abs(usual_mm)))
            shifts_mm = offsets_mm - usual_mm
        else:
            scores, shifts_mm = np.zeros_like(offsets_mm), offsets_mm * [0, 1, 1]
        if is_mirrored:
            scores = np.maximum(abs(scores), abs(shifts_mm) / _MIRRORED_SPREAD_MM)
        elif not scores.any():
            continue
        for index, score, shift_mm in zip(own, np.linalg.norm(scores, axis=1).tolist(), shifts_mm, strict=True):
            misfits[index] |= {(first, second): (score, shift_mm), (second, first): (score, -shift_mm)}
    for seen, pairs in zip(inspections, misfits, strict=True):
        seen.flags += _moved_organs(pairs, {view.structure for view in seen.organs})


def _moved_organs(pairs: dict[tuple[str, str], tuple[float, Floats]], shown: set[str]) -> list[Flag]:
    flags = []

    def misfit(organ: str) -> tuple[float, bool]:
        return float(np.mean([score**2 for pair, (score, _) in pairs.items() if pair[0] == organ])), organ in shown

    while pairs and pairs[worst := max(pairs, key=lambda pair: pairs[pair][0])][0] > _FAR_IN_SPACE:
        moved = max(worst, key=misfit)
        others = {other: shift_mm for (organ, other), (_, shift_mm) in pairs.items() if organ == moved}
        shift_mm = np.mean(list(others.values()), axis=0)
        axis = int(np.abs(shift_mm).argmax())
        text = (
            f"{moved} lies {np.linalg.norm(shift_mm):.0f} mm from its usual position relative to {listed(others)}, "
            f"mainly {_DIRECTIONS[axis][int(shift_mm[axis] > 0)]}."
        )
        text += " Either of the two may be in the wrong place." if len(others) == 1 else ""
        flags += [Flag(FlagKind.POSITION, text, moved)] if moved in shown else []
        pairs = {pair: fit for pair, fit in pairs.items() if moved not in pair}
    return flags


def _flag_organ_values(structure: str, views: list[tuple[Inspection, OrganView]]) -> None:
    for kind, name, words, least_spread in _ORGAN_VALUES:
        known = [(seen, value) for seen, view in views if (value := getattr(view, name)) is not None]
        if len(known) < 2 * FEWEST_TO_COMPARE:
            continue
        values = np.array([value for _, value in known])
        scores = robust_scores(np.log(values) if kind == FlagKind.VOLUME else values, least_spread)
        for index in np.flatnonzero(np.abs(scores) > FAR):
            seen, value = known[index]
            median = words.partition(" of ")[2].format(np.median(values))
            text = f"{structure} has {words.format(value)}, and the median at this site is {median}."
            seen.flags.append(Flag(kind, text, structure))


def _accept_usual_parts(structure: str, inspections: list[Inspection]) -> None:
    """Some structures come in parts by nature, as a thyroid or a nodal target may. Their flags become notes."""
    is_an_organ = structure in ORGANS or structure in OF_A_PAIR
    kinds = [FlagKind.PARTS] if is_an_organ else [FlagKind.PARTS, FlagKind.ISLAND, FlagKind.MISSING_SLICES]
    parted = [
        (seen, own) for seen in inspections for own in seen.flags if own.kind in kinds and own.structure == structure
    ]
    if len({id(seen) for seen, _ in parted}) >= max(FEWEST_TO_COMPARE, len(inspections) / 5):
        for seen, flag in parted:
            seen.flags.remove(flag)
            seen.notes.append(f"{flag.text} That is common at this site.")
