"""Dose features for many patients: in parallel, and cached by file content and feature definition."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fedntcp_client.intake.dicom.dose_types import ProtonRule
from fedntcp_client.intake.exports.image_settings import ImageSettings
from fedntcp_client.intake.exports.patient_table import PatientChoices, read_patient_table
from fedntcp_client.intake.exports.sources import Automatic, Sources
from fedntcp_client.intake.images.cache import Cache, open_cache
from fedntcp_client.intake.images.cached_work import map_cached
from fedntcp_client.intake.images.case import Reading
from fedntcp_client.intake.images.discovery import Export, discover
from fedntcp_client.intake.images.image_matching import match_ids
from fedntcp_client.intake.images.patient_features import FeatureRequest, Measured, measure_patient
from fedntcp_client.intake.images.workers import Failure
from fedntcp_common.dosimetry.features import ProtonDose
from fedntcp_common.dosimetry.roi_names import standard_name
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.files import private_folder
from fedntcp_common.io.progress import Progress


def discover_site(images: Path, settings: ImageSettings, cache: Path) -> Export:
    """Refuses a per-patient table that names anyone who has no files."""
    private_folder(cache.parent)  # this may be what creates the site's state folder, which will hold its keys
    with open_cache(cache) as opened:
        export = discover([images], opened)
    if settings.patients:
        table, ids = read_patient_table(settings.patients), export.patient_ids
        for stranger in sorted(table.keys() - match_ids(table, ids, ignore_leading_zeros=False).pairs.keys()):
            raise InputError(f"{table[stranger].place}: {images} has no patient '{stranger}'. {suggest(stranger, ids)}")
    return export


def reading_of(settings: ImageSettings) -> Reading:
    roi_names = {standard_name(structure) or structure: names for structure, names in settings.roi_names.items()}
    return Reading(roi_names, settings.dose_unit)


def choose_sources(
    export: Export,
    settings: ImageSettings,
    fractions: Mapping[str, int | None],
    automatic: Mapping[str, Automatic] | None = None,
    proton_dose: ProtonDose = "rbe",
) -> list[Sources]:
    """For each patient who is a key of `fractions` and has files."""
    choices, protons = patient_choices(export, settings), ProtonRule(proton_dose, settings.proton_rbe)
    usual = PatientChoices(settings.plan)
    chosen = [
        export.sources(p, choices.get(p, usual), fractions[p], protons) for p in export.patient_ids if p in fractions
    ]
    return [replace(own, automatic=automatic.get(own.patient_id)) for own in chosen] if automatic else chosen


def patient_choices(export: Export, settings: ImageSettings) -> dict[str, PatientChoices]:
    """The rows of the per-patient table, by ID in the images."""
    if not settings.patients:
        return {}
    table, patient_ids = read_patient_table(settings.patients), export.patient_ids
    pairs = match_ids(table, patient_ids, ignore_leading_zeros=False).pairs
    for near, in_images in match_ids(table, patient_ids, ignore_leading_zeros=True).pairs.items():
        if near not in pairs:
            raise InputError(f"{table[near].place}: the images spell '{near}' as '{in_images}'. Spell it as they do.")
    return {in_images: replace(table[own], plan=table[own].plan or settings.plan) for own, in_images in pairs.items()}


def measure_patients(
    request: FeatureRequest, patients: Sequence[Sources], cache: Cache | None, progress: Progress | None
) -> Iterator[tuple[str, Measured]]:
    for patient_id, result in map_cached(measure_patient, request, patients, cache, progress):
        if isinstance(result, Failure):
            result = Measured([math.nan] * len(request.predictors), [result.cause], worth_retrying=True)
        yield patient_id, result
