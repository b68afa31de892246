"""Gathering what the page shows, and writing it."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.image_columns import read_fractions
from fedntcp_client.cohort.predictor_columns import metric_of
from fedntcp_client.cohort.screening import Screening
from fedntcp_client.intake.clinical_table import ClinicalTable
from fedntcp_client.intake.images.automatic_contours import automatic_contours
from fedntcp_client.intake.images.cache import open_cache
from fedntcp_client.intake.images.cached_work import map_cached
from fedntcp_client.intake.images.extraction import choose_sources, discover_site, reading_of
from fedntcp_client.intake.images.image_matching import match_ids
from fedntcp_client.intake.images.patient_features import FeatureRequest
from fedntcp_client.intake.images.workers import Failure
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.pages.check_page.inspection import Inspection, also_shown, inspect_patient
from fedntcp_client.pages.check_page.overlay import DOSE_COLOURS
from fedntcp_client.pages.check_page.summary import summarise_organs
from fedntcp_common.dosimetry.dose import DOSE_MAP_SCALE_GY
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import private_folder, write_atomically
from fedntcp_common.io.progress import Progress
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor

_PATIENTS_WITH_PICTURES = 500
_NO_NEEDS = DataNeeds(None, (), {}, FeatureDefinition())
_NOTHING_SEEN = Inspection([])
_NO_ROW = "no row in the clinical table"


@dataclass
class _Patient:
    id: str
    reason: str = ""
    """Why the patient is out. Empty for one who is in."""
    detail: str = ""
    seen: Inspection = field(default_factory=lambda: _NOTHING_SEEN)


def write_check_page(
    site: SiteFile,
    needs: DataNeeds | None,
    path: Path,
    progress: Progress | None = None,
    protect: Callable[[Cohort], Cohort] | None = None,
    *,
    study_name: str = "",
) -> None:
    """With no study's `needs`, it checks the head-and-neck organs that the images have, in EQD2.

    A fault that would stop the study heads the page, since the rest of the page helps to find its cause.
    `protect` sets patients aside because of the site's earlier studies.
    """
    private_folder(site.state)
    clinical = ClinicalTable(site)
    patients, notes, fault = {name: _Patient(name) for name in clinical.table.ids if name}, clinical.table.notes, ""
    without_id = []
    try:
        cohort = build_cohort(site, needs or _NO_NEEDS, None, clinical)
        for exclusion in (protect(cohort) if protect else cohort).exclusions:
            excluded = _Patient(exclusion.patient_id, exclusion.reason.value, exclusion.detail)
            if excluded.id:
                patients[excluded.id] = excluded
            else:
                without_id.append(excluded)
    except InputError as error:
        fault = str(error)

    if site.images and (not needs or _from_images(needs, clinical)):
        try:
            _add_images(patients, site, site.images, clinical, needs, progress, decides=not needs or bool(fault))
        except InputError as error:
            fault = fault or str(error)

    listed = sorted([*without_id, *patients.values()], key=lambda patient: patient.id)
    organs = summarise_organs([patient.seen for patient in listed])
    listed.sort(key=lambda patient: (not patient.reason, not patient.seen.flags))
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        site=site,
        study_name=study_name,
        has_study=needs is not None,
        fault=fault,
        notes=notes,
        total=len(listed),
        included=sum(not patient.reason for patient in listed),
        flagged=sum(bool(patient.seen.flags and not patient.reason) for patient in listed),
        patients=[patient for patient in listed if patient.reason or patient.seen is not _NOTHING_SEEN],
        others=[patient.id for patient in listed if not patient.reason and patient.seen is _NOTHING_SEEN],
        reasons=Counter(patient.reason for patient in listed if patient.reason).most_common(),
        organs=organs,
        has_automatic=any(view.automatic for patient in listed for view in patient.seen.organs),
        with_pictures=_PATIENTS_WITH_PICTURES,
        dose_colours=DOSE_COLOURS,
        dose_scale_gy=DOSE_MAP_SCALE_GY,
        axis_end_gy=_axis_end_gy,
    )
    write_atomically(path, page, private=True)


def _from_images(needs: DataNeeds, clinical: ClinicalTable) -> list[Predictor]:
    """A network's structures stand as their mean doses."""
    of_maps = [
        Predictor(f"{name}.Dmean", definition.dose) for definition in needs.maps for name in definition.structures
    ]
    of_maps += (
        [Predictor(f"{organ}.Dmean", "physical") for organ in needs.segmentation.organs] if needs.segmentation else []
    )
    return [p for p in needs.predictors if metric_of(p) and not clinical.has(p.name)] + of_maps


def _add_images(
    patients: dict[str, _Patient],
    site: SiteFile,
    images: Path,
    clinical: ClinicalTable,
    needs: DataNeeds | None,
    progress: Progress | None,
    *,
    decides: bool,
) -> None:
    """Where no study's cohort says who is in, what is seen in the images `decides`."""
    export, ids = discover_site(images, site.imaging, site.cache), clinical.table.ids
    matching = match_ids(ids, export.patient_ids, ignore_leading_zeros=site.table.ignore_leading_zeros)
    for name, patient in patients.items():
        if decides and not patient.reason and name not in matching.pairs:
            patient.reason, patient.detail = ExclusionReason.NO_IMAGES.value, matching.doubts.get(name, "")
    in_table = {image_id: name for name, image_id in matching.pairs.items()}
    patients |= {name: _Patient(name, _NO_ROW) for name in matching.images_without_row}

    tabulated = {ids[row]: count for row, count in read_fractions(clinical, Screening(clinical.table)).items()}
    counts = {own: tabulated.get(in_table.get(own, "")) for own in export.patient_ids}
    chosen = choose_sources(export, site.imaging, counts, proton_dose=(needs or _NO_NEEDS).features.proton_dose)
    usual = [Predictor(f"{organ}.Dmean", "eqd2") for organ in export.usual_organs(site.imaging.roi_names)]
    request = FeatureRequest(
        tuple(_from_images(needs, clinical) if needs else usual), FeatureDefinition(), reading_of(site.imaging)
    )
    if needs and needs.contours:
        with_row = [sources for sources in chosen if sources.patient_id in in_table]
        drawn = automatic_contours(
            needs.contours, request.by_structure, with_row, request.reading, site.cache, progress
        )
        chosen = [replace(sources, automatic=drawn.get(sources.patient_id)) for sources in chosen]
    with open_cache(site.state / "pictures") as cache:  # apart, since they would make the features' cache slow to open
        for image_id, seen in map_cached(inspect_patient, request, chosen, cache, progress, also_keyed_by=also_shown):
            patient = patients[in_table.get(image_id, image_id)]
            patient.seen = Inspection([seen.cause]) if isinstance(seen, Failure) else seen
            if decides and not patient.reason and patient.seen.problems:
                patient.reason, patient.detail = ExclusionReason.IMAGE_PROBLEM.value, " ".join(patient.seen.problems)


def _axis_end_gy(seen: Inspection) -> float:
    """A round dose, beyond every curve, that four ticks divide evenly."""
    highest = max(curve[-1][0] for view in seen.organs for curve in (view.curve, view.stored_curve) if curve)
    step = 10 ** math.floor(math.log10(max(highest, 0.4) / 4))
    return float(4 * step * math.ceil(max(highest, 0.4) / 4 / step))
