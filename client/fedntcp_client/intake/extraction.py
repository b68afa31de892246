"""Dose features for many patients: in parallel, and cached by file content and feature definition."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic_core import from_json, to_json

from fedntcp_client.intake.image_matching import match_ids
from fedntcp_client.intake.image_settings import ImageSettings
from fedntcp_client.intake.images.cache import Cache, open_cache
from fedntcp_client.intake.images.case import Reading
from fedntcp_client.intake.images.discovery import Export, discover
from fedntcp_client.intake.images.patient_features import Measured, Problems, Request, measure_patient
from fedntcp_client.intake.images.patient_table import PatientChoices, read_patient_table
from fedntcp_client.intake.images.sources import Automatic, Sources
from fedntcp_client.intake.images.workers import Failure, map_patients
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.dosimetry.roi_names import standard_name
from fedntcp_common.errors import InputError, suggest
from fedntcp_common.files import private_folder
from fedntcp_common.progress import Progress
from fedntcp_common.variables import Predictor


@dataclass(frozen=True)
class PatientFeatures:
    values: dict[Predictor, float]
    """NaN where a value cannot be computed."""
    problems: tuple[str, ...]
    summed_fractions: bool
    """The site accepted one fraction count for a dose that covers several fraction groups."""


def list_patients(images: Path, settings: ImageSettings, cache: Path | None) -> list[str]:
    """Every patient ID that has files. Refuses a per-patient table that names anyone else."""
    with _open_site_cache(cache) as opened:
        patient_ids = discover([images], opened).patient_ids
    if settings.patients:
        table = read_patient_table(settings.patients)
        for stranger in sorted(table.keys() - match_ids(table, patient_ids, ignore_leading_zeros=False).pairs.keys()):
            raise InputError(
                f"{table[stranger].place}: {images} has no patient '{stranger}'. {suggest(stranger, patient_ids)}"
            )
    return patient_ids


def extract_site(
    images: Path,
    settings: ImageSettings,
    cache: Path | None,
    fractions: Mapping[str, int | None],
    predictors: Sequence[Predictor],
    definition: FeatureDefinition,
    progress: Progress | None = None,
    automatic: Mapping[str, Automatic] | None = None,
) -> dict[str, PatientFeatures]:
    """The keys of `fractions` are the wanted patients; those who have no files are left out of the result."""
    request = make_request(predictors, definition, settings)
    with _open_site_cache(cache) as opened:
        patients = choose_sources(discover([images], opened), settings, fractions, automatic)
        return {
            patient_id: PatientFeatures(
                dict(zip(predictors, measured.values, strict=True)), tuple(measured.problems), measured.summed_fractions
            )
            for patient_id, measured in measure_patients(request, patients, opened, progress)
        }


def make_request(predictors: Sequence[Predictor], definition: FeatureDefinition, settings: ImageSettings) -> Request:
    return Request(tuple(predictors), definition, reading_of(settings))


def reading_of(settings: ImageSettings) -> Reading:
    roi_names = {standard_name(structure) or structure: names for structure, names in settings.roi_names.items()}
    return Reading(roi_names, settings.dose_unit)


def choose_sources(
    export: Export,
    settings: ImageSettings,
    fractions: Mapping[str, int | None],
    automatic: Mapping[str, Automatic] | None = None,
) -> list[Sources]:
    """For each patient who is a key of `fractions` and has files."""
    patient_ids = export.patient_ids
    choices = {}
    if settings.patients:
        table = read_patient_table(settings.patients)
        pairs = match_ids(table, patient_ids, ignore_leading_zeros=False).pairs
        for near, in_images in match_ids(table, patient_ids, ignore_leading_zeros=True).pairs.items():
            if near not in pairs:
                raise InputError(
                    f"{table[near].place}: the images spell '{near}' as '{in_images}'. Spell it as they do."
                )
        choices = {in_images: table[in_table] for in_table, in_images in pairs.items()}
    no_choice = PatientChoices()
    chosen = [export.sources(p, choices.get(p, no_choice), fractions[p]) for p in patient_ids if p in fractions]
    return [replace(own, automatic=automatic.get(own.patient_id)) for own in chosen] if automatic else chosen


def measure_patients(
    request: Request, patients: Sequence[Sources], cache: Cache | None, progress: Progress | None
) -> Iterator[tuple[str, Measured]]:
    """Those in the cache come first."""
    report = progress or (lambda done, total: None)
    report(0, len(patients))
    request_key = Cache.key(request)
    missing: list[Sources] = []
    for seen, sources in enumerate(patients, 1):
        if cache and (stored := cache.get(Cache.key(request_key, sources))):
            yield sources.patient_id, Measured(**from_json(stored))
            report(seen - len(missing), len(patients))
        else:
            missing.append(sources)
    with closing(map_patients(measure_patient, request, missing)) as results:
        for done, (sources, result) in enumerate(zip(missing, results, strict=True), len(patients) - len(missing) + 1):
            if isinstance(result, Failure):
                problems = Problems()
                problems.add(result.cause)
                result = Measured([math.nan] * len(request.predictors), problems.sentences)
            elif cache:
                cache.put(Cache.key(request_key, sources), to_json(result))
            yield sources.patient_id, result
            report(done, len(patients))


def _open_site_cache(folder: Path | None) -> AbstractContextManager[Cache | None]:
    """This may be what creates the site's state folder, which will hold its keys."""
    if folder:
        private_folder(folder.parent)
    return open_cache(folder)
