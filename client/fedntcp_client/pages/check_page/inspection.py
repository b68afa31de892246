"""What the page shows of one patient's images, and the flags that need no other patient."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from fedntcp_client.intake.dicom.dose_files import read_stored_dvhs
from fedntcp_client.intake.exports.rois import Roi
from fedntcp_client.intake.exports.sources import PhaseSource, Sources
from fedntcp_client.intake.images.automatic_rois import AutomaticRoi
from fedntcp_client.intake.images.case import Case
from fedntcp_client.intake.images.patient_features import FeatureRequest, Problems
from fedntcp_client.intake.images.subtraction import Remainder
from fedntcp_client.pages.check_page.contour_shape import centre_mm, shape_flags, skipped_image_slices
from fedntcp_client.pages.check_page.flags import Flag, FlagKind
from fedntcp_client.pages.check_page.pictures import Picture, draw_organ, scale_top_gy
from fedntcp_common.dosimetry.dose import Dose, eqd2_gy
from fedntcp_common.dosimetry.features import parse_metric
from fedntcp_common.dosimetry.geometry import Image
from fedntcp_common.dosimetry.measure import IrradiatedOrgan
from fedntcp_common.dosimetry.organs import HEAD_AND_NECK, OF_A_PAIR, ORGANS, less_target
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.io.words import counted
from fedntcp_common.statistics.arrays import Floats

Curve = list[tuple[float, float]]
"""Physical dose in Gy, and the percentage of the organ that gets it or more."""

HIGH_DOSE = "the high-dose region"
_VERSION = 4
"""Rises whenever a stored inspection would come out differently."""
_CURVE_POINTS = 40
_ZERO_PATCH_SHARE, _ZERO_PATCH_BESIDE_GY = 0.002, 5.0
_LARGE_PATCH_SHARE, _LARGE_PATCH_LOSS_GY = 0.05, 1.0
_STORED_MEAN_SHARE, _STORED_MEAN_GY = 0.03, 0.3
_LANDMARKS = [
    organ for organ in dict.fromkeys((*HEAD_AND_NECK, *ORGANS)) if organ not in ("External", "SpinalCord", "Esophagus")
]
"""Not those that are drawn to any length."""
_MOST_LANDMARKS = 5
_MEAN, _MAX = parse_metric("Dmean"), parse_metric("Dmax")


@dataclass
class OrganView:
    structure: str
    roi: str
    automatic: bool
    volume_cc: float | None = None
    mean_hu: float | None = None
    picture: Picture | None = None
    """None where only DVHs were exported."""
    mean_gy: float | None = None
    mean_eqd2_gy: float | None = None
    curve: Curve = field(default_factory=list)
    stored_mean_gy: float | None = None
    stored_curve: Curve = field(default_factory=list)


@dataclass
class Course:
    peak_gy: float | None
    """None where only DVHs were exported, since they may leave out the target."""
    peak_eqd2_gy: float | None
    fractions: int | None
    """Of all phases."""
    confirmed: bool
    brachytherapy: bool
    top_gy: float = 0.0
    """Of its colour scale and its DVHs."""


@dataclass
class Inspection:
    problems: list[str]
    course: Course | None = None
    organs: list[OrganView] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    roi_names: list[str] = field(default_factory=list)
    has_ct: bool = False
    centres_mm: dict[str, list[float]] = field(default_factory=dict)
    """Of its organs, and of what else their positions are judged against."""


def also_shown(sources: Sources) -> object:
    """What an inspection depends on, beyond what a feature does."""
    return _VERSION, sources.ct_identity(), sources.stored_dvhs, sources.notes


def inspect_patient(request: FeatureRequest, sources: Sources) -> Inspection:
    case = Case(sources, request.reading)
    problems = Problems(list(sources.automatic.problems) if sources.automatic else [])
    seen = Inspection(problems.sentences, notes=[*sources.notes, *_describe_dose(sources)])
    dose, alpha_beta_gy = None, None
    with problems.caught():
        case.check_dose()
        dose = None if case.has_only_dvhs else case.dose
        needs_eqd2 = any("eqd2" in wanted for wanted in request.by_structure.values())
        with (problems if needs_eqd2 else Problems(seen.notes)).caught():
            case.check_eqd2()
            alpha_beta_gy = request.definition.alpha_beta_gy
        seen.course = _course(sources, dose, alpha_beta_gy)
    with problems.caught():
        seen.roi_names = [roi.name for roi in case.finder.rois]
    if not (seen.roi_names or (sources.automatic and sources.automatic.masks)):
        return seen

    ct_hu, stored, unreadable = None, {}, Problems()
    with unreadable.caught("The planning system's DVHs are not shown"):
        stored = read_stored_dvhs(sources.stored_dvhs.path) if sources.stored_dvhs else {}
    with unreadable.caught("The CT is not shown"):
        ct_hu = case.ct_hu if sources.ct_files else None
    seen.has_ct = ct_hu is not None
    seen.flags += [Flag(FlagKind.UNREADABLE, text) for text in unreadable.sentences]
    grids = [("dose", image.grid) for phase in (dose.phases if dose else ()) for image in phase.doses_gy]
    grids += [("CT", ct_hu.grid)] if ct_hu else []
    structures = _single_organs(case, list(request.by_structure))
    if course := seen.course:
        highest_gy = _highest_in_gy(case, structures) if course.brachytherapy or not dose else 0
        course.top_gy = scale_top_gy(highest_gy or course.peak_gy or 0)
    for structure, for_structures in structures.items():
        with problems.caught(structure):
            (roi,) = case.rois(structure)
            # What a target leaves of an organ can have any shape, so the whole organ is judged.
            whole = case.rois(_whole_of(structure))[0] if isinstance(roi, Remainder) else roi
            view = OrganView(structure, roi.name, isinstance(whole, AutomaticRoi))
            with suppress(NotComputable):  # some DVH exports leave it out
                view.volume_cc = roi.volume_cc
            if roi.has_shape:
                _add_picture(view, roi, dose, course.top_gy if course else 0, ct_hu)
                drawn = whole.occupancy
                seen.centres_mm[structure] = centre_mm(drawn).tolist()
                seen.flags += shape_flags(structure, drawn) + skipped_image_slices(structure, drawn, grids)
            seen.organs.append(view)
            seen.notes += [f"{structure}: {note}." for note in roi.notes]
            if course:
                _add_dvhs(seen, view, case, roi, alpha_beta_gy, stored)
            if dose:
                _add_zero_patch(seen, view, roi, dose, _uses_lowest_doses(request, for_structures))
    if seen.centres_mm:
        _add_landmarks(seen.centres_mm, case, dose)
    return seen


def _single_organs(case: Case, structures: list[str]) -> dict[str, list[str]]:
    """Each with the structures that it is part of. A combined organ is shown as its two sides, unless it is one ROI."""
    organs: dict[str, list[str]] = {}
    for structure in structures:
        whole, shown = _whole_of(structure), [structure]
        if whole in OF_A_PAIR:
            sides, as_one = [f"{OF_A_PAIR[whole][0]}_{side}" for side in "LR"], False
            with suppress(NotComputable):
                is_one = whole.endswith("s") and len(case.rois(structure)) == 1
                as_one = is_one and not any(map(case.finder.is_removed, sides))
            shown = shown if as_one else [side + structure.removeprefix(whole) for side in sides]
        for organ in shown:
            organs.setdefault(organ, []).append(structure)
    return organs


def _whole_of(structure: str) -> str:
    return (less_target(structure) or [structure])[0]


def _course(sources: Sources, dose: Dose | None, alpha_beta_gy: float | None) -> Course:
    counts = [
        count
        for phase in sources.phases
        for count in ([phase.fractions] if phase.fractions else phase.planned_fractions)
    ]
    return Course(
        peak_gy=_peak_gy(dose, None) if dose else None,
        peak_eqd2_gy=_peak_gy(dose, alpha_beta_gy) if dose and alpha_beta_gy else None,
        fractions=sum(filter(None, counts)) if all(counts) else None,
        confirmed=all(phase.confirmed for phase in sources.phases),
        brachytherapy=any(phase.brachytherapy for phase in sources.phases),
    )


def _peak_gy(dose: Dose, alpha_beta_gy: float | None) -> float:
    """Beams and phases peak in different places, so they are added first, where all of them were calculated."""
    peaks = []
    for phase in dose.phases:
        for image in phase.doses_gy:
            peak = image.values.max()
            peaks.append(eqd2_gy(peak, phase.fractions, alpha_beta_gy) if alpha_beta_gy and phase.fractions else peak)
    if len(peaks) > 1:
        grid = dose.phases[0].doses_gy[0].grid
        peaks.append((dose.at(grid, alpha_beta_gy) * dose.covers(grid)).max())
    return float(max(peaks))


def _highest_in_gy(case: Case, structures: Iterable[str]) -> float:
    """Of the organs alone: beside a brachytherapy source the dose has no limit, and DVHs tell no peak."""
    highest_gy = 0.0
    for structure in structures:
        with suppress(NotComputable):
            highest_gy = max(highest_gy, case.irradiated(case.rois(structure), None).value(_MAX))
    return highest_gy


def _describe_dose(sources: Sources) -> list[str]:
    notes = [f"{', '.join(_describe_phase(phase))}." for phase in sources.phases]
    if sources.summed_fractions:
        notes.append("EQD2 uses one number of fractions for several fraction groups.")
    return notes


def _describe_phase(phase: PhaseSource) -> Iterator[str]:
    names = (f"{first.name} and {len(others)} more planes" if others else first.name for first, *others in phase.doses)
    yield f"The dose was read from {', '.join(names)}"
    if phase.rbe != 1:
        yield f"multiplied by an RBE of {phase.rbe:g}"
    if phase.given_share != 1:
        yield f"scaled to {phase.given_share:.0%}"
    if phase.fractions:
        yield f"for {counted(phase.fractions, 'fraction')}"
    if phase.prescription_gy:
        yield f"with a prescription of {phase.prescription_gy:.4g} Gy"


def _add_picture(view: OrganView, roi: Roi, dose: Dose | None, top_gy: float, ct_hu: Image | None) -> None:
    organ = roi.occupancy
    if ct_hu and (weights := organ.cell_volumes_cc * ct_hu.grid.covers(organ.grid).take(organ.cells)).any():
        view.mean_hu = float(np.average(ct_hu.at(organ.grid).take(organ.cells), weights=weights))
    view.picture = draw_organ(organ, dose, top_gy, ct_hu, view.mean_hu or 0)


def _add_dvhs(
    seen: Inspection,
    view: OrganView,
    case: Case,
    roi: Roi,
    alpha_beta_gy: float | None,
    stored: dict[int, tuple[Floats, Floats]],
) -> None:
    organ = case.irradiated([roi], None)
    dvh = organ.dvh if isinstance(organ, IrradiatedOrgan) else organ
    view.curve = _thin(np.append(0, dvh.dose_gy), np.append(100, 100 * dvh.volume_cc / dvh.volume_cc[0]))
    view.mean_gy = dvh.value(_MEAN)
    if alpha_beta_gy:
        view.mean_eqd2_gy = case.irradiated([roi], alpha_beta_gy).value(_MEAN)
    if roi.number in stored:
        dose_gy, percent = stored[roi.number]
        view.stored_curve, view.stored_mean_gy = _thin(dose_gy, percent), float(np.trapezoid(percent, dose_gy) / 100)
        if abs(view.stored_mean_gy - dvh.mean_gy) > max(_STORED_MEAN_GY, _STORED_MEAN_SHARE * dvh.mean_gy):
            text = (
                f"{view.structure} has a mean dose of {dvh.mean_gy:.2f} Gy here, "
                f"but {view.stored_mean_gy:.2f} Gy in the planning system's DVH."
            )
            seen.flags.append(Flag(FlagKind.STORED_DVH, text, view.structure))


def _add_zero_patch(seen: Inspection, view: OrganView, roi: Roi, dose: Dose, uses_lowest_doses: bool) -> None:
    """A small patch gets only a note, unless the study uses a value that it decides, such as Dmin."""
    organ = roi.occupancy
    share = organ.cell_volumes_cc[dose.at(organ.grid, None).take(organ.cells) == 0].sum() / organ.volume_cc
    if share > _ZERO_PATCH_SHARE and ((view.mean_gy or 0) > _ZERO_PATCH_BESIDE_GY or share > 0.99):
        text = (
            f"{share:.1%} of {view.structure} has exactly 0 Gy, and the study counts that as its dose. "
            "This part may lie outside the region in which the dose was calculated."
        )
        lowers_the_mean = share > 0.99 or (view.mean_gy or 0) * share / (1 - share) > _LARGE_PATCH_LOSS_GY
        if (share > _LARGE_PATCH_SHARE and lowers_the_mean) or uses_lowest_doses:
            seen.flags.append(Flag(FlagKind.ZERO_DOSE, text, view.structure))
        else:
            seen.notes.append(text)


def _uses_lowest_doses(request: FeatureRequest, structures: list[str]) -> bool:
    metrics = (metric for name in structures for own in request.by_structure[name].values() for _, metric in own)
    return any(
        metric.kind == "min"
        or (metric.kind == "dose_at_percent" and metric.level >= 95)
        or (metric.kind == "geud" and metric.level <= 0)
        for metric in metrics
    )


def _add_landmarks(centres_mm: dict[str, list[float]], case: Case, dose: Dose | None) -> None:
    """Other organs of the export, even those that the study does not use. A lone organ has only the dose."""
    for organ in _LANDMARKS:
        if organ not in map(_whole_of, centres_mm) and len(centres_mm) < _MOST_LANDMARKS:
            with suppress(NotComputable):
                centres_mm[organ] = centre_mm(case.finder.find(organ).occupancy).tolist()
    if dose and len(centres_mm) == 1:
        image = dose.phases[0].doses_gy[0]
        indices = np.nonzero(image.values >= image.values.max() / 2)
        centre = [at[index].mean() for at, index in zip(image.grid.positions_mm, indices, strict=True)]
        centres_mm[HIGH_DOSE] = (centre @ image.grid.axes).tolist()


def _thin(dose_gy: Floats, percent: Floats) -> Curve:
    """Points at equal steps along the curve, so that steep parts keep their shape."""
    end = int(np.flatnonzero(percent > 0)[-1]) + 2
    dose_gy, percent = dose_gy[:end], percent[:end]
    along = dose_gy / (dose_gy[-1] or 1) - percent / 100
    kept = np.unique(np.searchsorted(along, np.linspace(along[0], along[-1], _CURVE_POINTS)).clip(0, len(along) - 1))
    return list(zip(dose_gy[kept].round(3).tolist(), percent[kept].round(1).tolist(), strict=True))
