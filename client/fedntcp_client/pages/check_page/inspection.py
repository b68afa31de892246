"""What the page shows of one patient's images."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fedntcp_client.intake.dicom.dose_files import read_stored_dvhs
from fedntcp_client.intake.exports.rois import Roi
from fedntcp_client.intake.exports.sources import PhaseSource, Sources
from fedntcp_client.intake.images.automatic_rois import AutomaticRoi
from fedntcp_client.intake.images.case import Case
from fedntcp_client.intake.images.patient_features import FeatureRequest, Problems
from fedntcp_client.pages.check_page.overlay import draw_overlay
from fedntcp_common.dosimetry.dose import Dose
from fedntcp_common.dosimetry.measure import IrradiatedOrgan
from fedntcp_common.dosimetry.organs import OF_A_PAIR
from fedntcp_common.statistics.arrays import Floats

Curve = list[tuple[float, float]]
"""Physical dose in Gy, and the percentage of the organ that gets it or more."""

_CURVE_POINTS = 60
_ZERO_PATCH_SHARE, _ZERO_PATCH_BESIDE_GY = 0.002, 5.0
_STORED_MEAN_SHARE, _STORED_MEAN_GY = 0.03, 0.3


@dataclass
class OrganView:
    structure: str
    roi: str
    volume_cc: float
    overlay: str
    automatic: bool
    mean_gy: float | None = None
    curve: Curve = field(default_factory=list)
    stored_mean_gy: float | None = None
    stored_curve: Curve = field(default_factory=list)


@dataclass
class Inspection:
    problems: list[str]
    organs: list[OrganView] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    """Worth a look, though nothing is left out for them."""
    notes: list[str] = field(default_factory=list)
    roi_names: list[str] = field(default_factory=list)
    peak_gy: float | None = None


def also_shown(sources: Sources) -> object:
    """What an inspection depends on, beyond what a feature does."""
    return sources.ct_identity(), sources.stored_dvhs, sources.notes


def inspect_patient(request: FeatureRequest, sources: Sources) -> Inspection:
    case, problems = (
        Case(sources, request.reading),
        Problems(list(sources.automatic.problems) if sources.automatic else []),
    )
    seen = Inspection(problems.sentences, notes=[*sources.notes, *_describe_dose(sources)])
    dose, ct_hu, stored = None, None, {}
    with problems.caught():
        dose = case.dose
        if any("eqd2" in wanted for wanted in request.by_structure.values()):
            case.check_eqd2()
        seen.peak_gy = sum(phase.peak_gy for phase in dose.phases)
    with problems.caught():
        seen.roi_names = [roi.name for roi in case.finder.rois]
    if not (seen.roi_names or (sources.automatic and sources.automatic.masks)):
        return seen

    with Problems(seen.flags).caught("Not shown"):
        if sources.stored_dvhs:
            stored = read_stored_dvhs(sources.stored_dvhs.path)
        if sources.ct_files:
            ct_hu = case.ct_hu
    for structure in _single_organs(case, list(request.by_structure)):
        with problems.caught(structure):
            (roi,) = case.rois(structure)
            overlay, is_automatic = draw_overlay(roi.occupancy, dose, ct_hu), isinstance(roi, AutomaticRoi)
            view = OrganView(structure, roi.name, roi.occupancy.volume_cc, overlay, is_automatic)
            seen.organs.append(view)
            seen.notes += [f"{structure}: {note}." for note in roi.notes]
            if dose:
                seen.flags += _add_dvhs(view, roi, dose, stored)
    return seen


def _single_organs(case: Case, structures: list[str]) -> list[str]:
    """A combined organ is shown as its two sides, unless the export has it as one ROI."""
    organs = []
    for structure in structures:
        as_one = False
        with Problems().caught():
            as_one = structure in OF_A_PAIR and structure.endswith("s") and len(case.rois(structure)) == 1
        stem = OF_A_PAIR[structure][0] if structure in OF_A_PAIR and not as_one else None
        organs += [f"{stem}_L", f"{stem}_R"] if stem else [structure]
    return list(dict.fromkeys(organs))


def _describe_dose(sources: Sources) -> list[str]:
    notes = [f"{', '.join(_describe_phase(phase))}." for phase in sources.phases]
    if sources.summed_fractions:
        notes.append("EQD2 rests on a fraction count summed over fraction groups.")
    return notes


def _describe_phase(phase: PhaseSource) -> Iterator[str]:
    names = (f"{first.name} and {len(others)} more planes" if others else first.name for first, *others in phase.doses)
    yield f"Dose from {', '.join(names)}"
    if phase.rbe != 1:
        yield f"multiplied by an RBE of {phase.rbe:g}"
    if phase.given_share != 1:
        yield f"scaled to {phase.given_share:.0%}"
    if phase.fractions:
        yield f"in {phase.fractions} fractions"


def _add_dvhs(view: OrganView, roi: Roi, dose: Dose, stored: dict[int, tuple[Floats, Floats]]) -> list[str]:
    """Returns what is worth a look."""
    dvh = IrradiatedOrgan([roi.occupancy], dose, None).dvh
    view.mean_gy = dvh.mean_gy
    view.curve = _thin(np.append(0, dvh.dose_gy), np.append(100, 100 * dvh.volume_cc / dvh.volume_cc[0]))
    flags = []
    organ = roi.occupancy
    zero_share = organ.cell_volumes_cc[dose.at(organ.grid, None).take(organ.cells) == 0].sum() / organ.volume_cc
    if zero_share > _ZERO_PATCH_SHARE and (dvh.mean_gy > _ZERO_PATCH_BESIDE_GY or zero_share > 0.99):
        flags.append(
            f"{view.structure}: {zero_share:.1%} of it has exactly 0 Gy, which counts as dose. "
            "It may lie outside the volume in which dose was calculated."
        )
    if roi.number in stored:
        dose_gy, percent = stored[roi.number]
        view.stored_curve, view.stored_mean_gy = _thin(dose_gy, percent), float(np.trapezoid(percent, dose_gy) / 100)
        if abs(view.stored_mean_gy - dvh.mean_gy) > max(_STORED_MEAN_GY, _STORED_MEAN_SHARE * dvh.mean_gy):
            flags.append(
                f"{view.structure}: the mean dose is {dvh.mean_gy:.2f} Gy here, "
                f"but {view.stored_mean_gy:.2f} Gy by the planning system's DVH."
            )
    return flags


def _thin(dose_gy: Floats, percent: Floats) -> Curve:
    """Points at equal steps along the curve, so that steep parts keep their shape."""
    end = int(np.flatnonzero(percent > 0)[-1]) + 2
    dose_gy, percent = dose_gy[:end], percent[:end]
    along = dose_gy / (dose_gy[-1] or 1) - percent / 100
    kept = np.unique(np.searchsorted(along, np.linspace(along[0], along[-1], _CURVE_POINTS)).clip(0, len(along) - 1))
    return list(zip(dose_gy[kept].round(3).tolist(), percent[kept].round(1).tolist(), strict=True))
