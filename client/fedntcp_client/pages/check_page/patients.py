"""Every patient of the site: whether they are in, and what their images show."""

from dataclasses import dataclass, field, replace
from pathlib import Path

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
from fedntcp_client.pages.check_page.flags import Flag
from fedntcp_client.pages.check_page.inspection import Inspection, also_shown, inspect_patient
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.progress import Progress
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor

_NO_ROW = "no row in the clinical table"


@dataclass
class Patient:
    id: str
    reason: str = ""
    """Why the patient is out. Empty for one who is in."""
    detail: str = ""
    seen: Inspection | None = None
    flags: list[Flag] = field(default_factory=list)

    @property
    def status(self) -> str:
        return "Out" if self.reason else "Check" if self.flags else "In"


def from_images(needs: DataNeeds, clinical: ClinicalTable) -> list[Predictor]:
    """A network's structures, and whole DVHs, stand as their mean doses."""
    of_maps = [
        Predictor(f"{name}.Dmean", definition.dose) for definition in needs.maps for name in definition.structures
    ]
    of_maps += [Predictor(f"{structure}.Dmean", dose) for structure, dose in needs.dvhs]
    of_maps += (
        [Predictor(f"{organ}.Dmean", "physical") for organ in needs.segmentation.organs] if needs.segmentation else []
    )
    return [p for p in needs.predictors if metric_of(p) and not clinical.has(p.name)] + of_maps


def add_images(
    patients: dict[str, Patient],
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
    patients |= {name: Patient(name, _NO_ROW) for name in matching.images_without_row}

    tabulated = {ids[row]: count for row, count in read_fractions(clinical, Screening(clinical.table)).items()}
    counts = {own: tabulated.get(in_table.get(own, "")) for own in export.patient_ids}
    definition = needs.features if needs else FeatureDefinition()
    chosen = choose_sources(export, site.imaging, counts, proton_dose=definition.proton_dose)
    usual = [Predictor(f"{organ}.Dmean", "eqd2") for organ in export.usual_organs(site.imaging.roi_names)]
    request = FeatureRequest(
        tuple(from_images(needs, clinical) if needs else usual), definition, reading_of(site.imaging)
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
