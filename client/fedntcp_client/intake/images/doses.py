"""Reading a treatment's dose, and refusing one that cannot be that of a whole course in Gy."""

import numpy as np

from fedntcp_client.intake.dicom.pixels import read_dose_gy
from fedntcp_client.intake.image_settings import DoseUnit
from fedntcp_client.intake.images.source_files import SourceFile
from fedntcp_client.intake.images.sources import SETTLE, PhaseSource, Sources
from fedntcp_common.dosimetry.dose import Dose, Phase
from fedntcp_common.dosimetry.geometry import Image
from fedntcp_common.dosimetry.problems import NotComputable

_HIGHEST_GY = 1000
"""Brachytherapy goes high."""
_UNLABELLED_GY = (1.5, 250)
"""The peak of a dose that states no unit. Less is a normalised dose or a mask, and more is cGy."""
_LEAST_GY_A_FRACTION = 0.15
_LONG_COURSE_FRACTIONS, _LEAST_GY_A_LONG_COURSE = 10, 4.0
_MOST_GY_A_FRACTION = 25


def read_dose(sources: Sources, dose_unit: DoseUnit) -> Dose:
    if sources.dose_problem:
        raise NotComputable(sources.dose_problem)
    phases = []
    for phase in sources.phases:
        images = [_read_dicom(f) if sources.format == "dicom" else _read_volume(f, dose_unit) for f in phase.files]
        phases.append(_as_given(phase, images))
    return Dose(tuple(phases))


def check_fractions(sources: Sources, dose: Dose) -> None:
    """Raises NotComputable unless each phase has a count that EQD2 can rest on."""
    if sources.eqd2_problem:
        raise NotComputable(sources.eqd2_problem)
    for source, phase in zip(sources.phases, dose.phases, strict=True):
        # 1 stands in plans whose count was never entered, and 2 in columns that hold the dose a fraction.
        if phase.fractions in (1, 2) and not source.confirmed:
            peak_gy = phase.peak_gy / phase.fractions
            if peak_gy > _MOST_GY_A_FRACTION:
                raise NotComputable(
                    f"{source.files[0].name} reaches {peak_gy:.0f} Gy a fraction, so the count of {phase.fractions} "
                    f"may be wrong. Correct or confirm it under fractions {SETTLE}"
                )


def _as_given(source: PhaseSource, images: list[Image]) -> Phase:
    name, scale = source.files[0].name, source.fractions if source.one_session else source.given_share
    if scale is None:
        raise NotComputable(f"{name} is the dose of one session, and the number of fractions is not known")
    if scale != 1:
        images = [Image(image.values * np.float32(scale), image.grid) for image in images]
    phase = Phase(tuple(images), source.fractions)
    count = source.fractions or sum(filter(None, source.planned_fractions))
    least_gy = max(count * _LEAST_GY_A_FRACTION, _LEAST_GY_A_LONG_COURSE * (count >= _LONG_COURSE_FRACTIONS))
    if count > 1 and phase.peak_gy < least_gy:
        raise NotComputable(
            f"{name} reaches only {phase.peak_gy:.2f} Gy, which looks like one session of {count}. "
            f"Export the dose of the whole course, or write '{count} of 1' under fractions {SETTLE}"
        )
    return phase


def _read_dicom(file: SourceFile) -> Image:
    image, peak = _checked(read_dose_gy(file.path), file)
    if peak > _HIGHEST_GY:
        raise NotComputable(f"{file.name} reaches {peak:g}, which is too high for Gy. Export it in Gy")
    return image


def _read_volume(file: SourceFile, unit: DoseUnit) -> Image:
    from fedntcp_client.intake.images.volumes import Volume  # SimpleITK is slow to import

    image, peak = _checked(Volume(file).image(), file)
    least, most = _UNLABELLED_GY
    if peak < least:
        raise NotComputable(f"{file.name} reaches only {peak:g}, as a normalised dose or a mask does. Export it in Gy")
    if unit == "cGy" and peak <= most:
        raise NotComputable(f"{file.name} reaches only {peak:g}, so it looks like Gy, though dose_unit is cGy")
    if peak > (100 * _HIGHEST_GY if unit == "cGy" else most):
        remedy = "Export it in Gy" + ", or set the dose unit to cGy" * (unit == "Gy")
        raise NotComputable(f"{file.name} reaches {peak:g}, which is too high for {unit}. {remedy}")
    return Image(image.values / np.float32(100), image.grid) if unit == "cGy" else image


def _checked(image: Image, file: SourceFile) -> tuple[Image, float]:
    """With its peak, and without the small negative ripples that resampling by splines leaves."""
    least, most = float(image.values.min()), float(image.values.max())
    if not np.isfinite([least, most]).all():
        raise NotComputable(f"{file.name} holds values that are not numbers. Export it again")
    if most <= 0 or least < -0.02 * most:
        raise NotComputable(f"{file.name} runs from {least:g} to {most:g}, so it is no dose. Export it again")
    return image if least >= 0 else Image(np.maximum(image.values, 0), image.grid), most
