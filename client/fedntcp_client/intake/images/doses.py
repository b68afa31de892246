"""Reading a treatment's dose, and refusing one that cannot be that of a whole course in Gy."""

import numpy as np

from fedntcp_client.intake.dicom.dose_files import read_dose_gy
from fedntcp_client.intake.exports.image_settings import DoseUnit
from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_client.intake.exports.sources import SETTLE, PhaseSource, Sources
from fedntcp_client.intake.images.course_checks import check_course
from fedntcp_client.intake.images.volumes import Volume
from fedntcp_common.dosimetry.dose import Dose, Phase
from fedntcp_common.dosimetry.geometry import Image
from fedntcp_common.dosimetry.problems import NotComputable

_HIGHEST_GY = 1000
_UNLABELLED_GY = (1.5, 180)
"""The peak of a dose that states no unit. Less is a normalised dose or a mask, and more is cGy, from one session up."""
_MOST_GY_A_FRACTION = 25


def read_dose(sources: Sources, dose_unit: DoseUnit) -> Dose:
    if sources.dose_problem:
        raise NotComputable(sources.dose_problem)
    phases = []
    for phase in sources.phases:
        is_dicom = sources.format == "dicom"
        images = [_read_dicom(files, phase) if is_dicom else _read_volume(files[0], dose_unit) for files in phase.doses]
        phases.append(_as_given(phase, images))
    check_course(sources.phases, [phase.peak_gy for phase in phases])
    return Dose(tuple(phases))


def check_fractions(sources: Sources, dose: Dose) -> None:
    """Raises NotComputable unless each phase has a count that EQD2 can rest on."""
    for source, phase in zip(sources.phases, dose.phases, strict=True):
        # 1 stands in plans whose count was never entered, and 2 in columns that hold the dose a fraction.
        if phase.fractions in (1, 2) and not source.confirmed:
            peak_gy = phase.peak_gy / phase.fractions
            if peak_gy > _MOST_GY_A_FRACTION:
                raise NotComputable(
                    f"{source.name} reaches {peak_gy:.0f} Gy a fraction, so the count of {phase.fractions} "
                    f"may be wrong. Correct or confirm it under fractions {SETTLE}"
                )


def _as_given(source: PhaseSource, images: list[Image]) -> Phase:
    if (share := source.fractions if source.one_session else source.given_share) is None:
        raise NotComputable(f"{source.name} is the dose of one session, and the number of fractions is not known")
    if (scale := share * source.rbe) != 1:
        images = [Image(image.values * np.float32(scale), image.grid) for image in images]
    return Phase(tuple(images), source.fractions)


def _read_dicom(files: tuple[SourceFile, ...], source: PhaseSource) -> Image:
    image, peak = _checked(read_dose_gy(*(file.path for file in files)), files[0])
    if peak > _HIGHEST_GY and not source.brachytherapy:  # beside a source there is no limit
        raise NotComputable(f"{source.name} reaches {peak:g}, which is too high for Gy. Export it in Gy")
    return image


def _read_volume(file: SourceFile, unit: DoseUnit) -> Image:
    image, peak = _checked(Volume(file).image(), file)
    least, most = _UNLABELLED_GY
    if peak < least:
        raise NotComputable(f"{file.name} reaches only {peak:g}, as a normalised dose or a mask does. Export it in Gy")
    if unit == "cGy" and peak <= most:
        raise NotComputable(f"{file.name} reaches only {peak:g}, so it looks like Gy, though dose_unit is cGy")
    if peak > (100 * _HIGHEST_GY if unit == "cGy" else most):
        remedy = "Export it in Gy, or set the dose unit to cGy" if unit == "Gy" else "Export it in Gy"
        raise NotComputable(f"{file.name} reaches {peak:g}, which is too high for {unit}. {remedy}")
    return Image(image.values / np.float32(100), image.grid) if unit == "cGy" else image


def _checked(image: Image, file: SourceFile) -> tuple[Image, float]:
    """With its peak, and without the small negative ripples that resampling by splines leaves."""
    least, most = image.extremes.tolist()
    if not np.isfinite([least, most]).all():
        raise NotComputable(f"{file.name} holds values that are not numbers. Export it again")
    if most <= 0 or least < -0.02 * most:
        raise NotComputable(f"{file.name} runs from {least:g} to {most:g}, so it is no dose. Export it again")
    return image if least >= 0 else Image(np.maximum(image.values, 0), image.grid), most
