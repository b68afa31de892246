"""Predictors and maps that are computed from the images, joined to the rows of the table."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedntcp_client.cohort.dvh_columns import FRACTION_RULES
from fedntcp_client.cohort.imaged_patients import ImagedPatients
from fedntcp_client.cohort.screening import Screening
from fedntcp_client.intake.clinical_table import ClinicalTable
from fedntcp_client.intake.exports.sources import Sources
from fedntcp_client.intake.images.cache import open_cache
from fedntcp_client.intake.images.extraction import choose_sources, discover_site, measure_patients, reading_of
from fedntcp_client.intake.images.image_matching import Matching, match_ids
from fedntcp_client.intake.images.map_files import MapRequest, extract_maps
from fedntcp_client.intake.images.patient_features import FeatureRequest
from fedntcp_client.intake.images.stored import Folder
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh, WholeDvh
from fedntcp_common.dosimetry.map_definition import MapDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.progress import Progress
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor


class ImageColumns:
    """Only patients who are still included are computed, and those with no usable images are excluded."""

    def __init__(
        self,
        site: SiteFile,
        images: Path,
        clinical: ClinicalTable,
        screening: Screening,
        predictors: list[Predictor],
        needs: DataNeeds,
        progress: Progress | None,
        dvhs: tuple[WholeDvh, ...] = (),
    ) -> None:
        ids = clinical.table.ids
        self._site, self._images, self._screening, self._progress = site, images, screening, progress
        self.values = {predictor: np.full(len(ids), np.nan) for predictor in predictors}
        self.summed_fractions = np.zeros(len(ids), dtype=np.bool_)
        self.dvhs: dict[WholeDvh, dict[int, DifferentialDvh]] = {wanted: {} for wanted in dvhs}
        self.maps: dict[int, dict[MapDefinition, Path]] = {}
        """By row of the table, as are all the other results."""

        fractions = {}
        if predictors or dvhs or needs.maps:  # in physical dose too, a count can show that a phase was not exported
            fractions = read_fractions(clinical, screening)
        export = discover_site(images, site.imaging, site.cache)
        self.matching = match_ids(ids, export.patient_ids, ignore_leading_zeros=site.table.ignore_leading_zeros)
        _refuse_no_pairs(clinical, images, self.matching)
        self._rows = {}
        for row in screening.included():
            if ids[row] in self.matching.pairs:
                self._rows[self.matching.pairs[ids[row]]] = row
            else:
                detail = f"No files for this ID in {images}. {self.matching.doubts.get(ids[row], '')}"
                screening.exclude(row, ExclusionReason.NO_IMAGES, detail.strip())

        imaged = ImagedPatients(site, export, screening, self._rows, needs.features.proton_dose)
        self.scans = imaged.scans(needs.segmentation, progress) if needs.segmentation else {}
        structures = replace(needs, predictors=tuple(predictors)).structures
        drawn = imaged.automatic(needs.contours, structures, progress) if needs.contours else {}
        self.automatic = {self._rows[patient]: tuple(own.masks) for patient, own in drawn.items()}
        """The organs that a segmentation network drew."""
        counts = {patient: fractions.get(row) for patient, row in self._rows.items()}
        patients = choose_sources(export, site.imaging, counts, drawn, needs.features.proton_dose)
        reading = reading_of(site.imaging)
        self.from_dvh_files = {self._rows[own.patient_id] for own in patients if own.format == "dvhs"}
        if predictors or dvhs:
            features = FeatureRequest(tuple(predictors), needs.features, reading, dvhs)
            self._measure(features, self._still_in(patients), needs)
        if needs.maps:
            request = MapRequest(needs.maps, needs.features.alpha_beta_gy, reading, Folder.within(site.cache))
            self._map(request, self._still_in(patients))

    def _still_in(self, patients: list[Sources]) -> list[Sources]:
        included = set(self._screening.included())
        return [sources for sources in patients if self._rows[sources.patient_id] in included]

    def _measure(self, request: FeatureRequest, patients: list[Sources], needs: DataNeeds) -> None:
        problems = {}
        with open_cache(self._site.cache) as cache:
            for patient, measured in measure_patients(request, patients, cache, self._progress):
                for predictor, value in zip(request.predictors, measured.values, strict=True):
                    self.values[predictor][self._rows[patient]] = value
                for index, lists in measured.dvhs.items():
                    self.dvhs[request.dvhs[index]][self._rows[patient]] = DifferentialDvh(*map(np.array, lists))
                problems[patient] = self._note(patient, measured.problems, measured.summed_fractions)
        for predictor, values in self.values.items():
            if problems and predictor not in needs.optional and np.isnan(values).all():
                raise self._for_none(f"'{predictor.name}' could be computed", problems)
        for wanted, found in self.dvhs.items():
            if problems and not found:
                raise self._for_none(f"the DVH of {wanted.structure} could be computed", problems)

    def _map(self, request: MapRequest, patients: list[Sources]) -> None:
        problems = {}
        for patient, mapped in extract_maps(request, patients, self._site.cache, self._progress).items():
            problems[patient] = self._note(patient, mapped.problems, mapped.summed_fractions)
            if not mapped.problems:
                self.maps[self._rows[patient]] = dict(zip(request.definitions, mapped.paths, strict=True))
        if problems and not self.maps:
            raise self._for_none("the network's maps could be made", problems)

    def _note(self, patient: str, problems: list[str], summed_fractions: bool) -> str:
        self.summed_fractions[self._rows[patient]] |= summed_fractions
        if detail := " ".join(problems):
            self._screening.exclude(self._rows[patient], ExclusionReason.IMAGE_PROBLEM, detail)
        return detail

    def _for_none(self, what: str, problems: dict[str, str]) -> InputError:
        first = min(problems)
        return InputError(
            f"{self._images}: {what} for none of the {len(problems)} patients. For {first}: {problems[first]}"
        )


def read_fractions(clinical: ClinicalTable, screening: Screening) -> dict[int, int]:
    """By row, where the table gives a count."""
    if not clinical.has("fractions"):
        return {}
    column = clinical.read("fractions", FRACTION_RULES)
    screening.exclude_invalid(column)
    return {row: int(count) for row, count in enumerate(column.values.tolist()) if not math.isnan(count)}


def _refuse_no_pairs(clinical: ClinicalTable, images: Path, matching: Matching) -> None:
    if matching.pairs:
        return
    if not matching.images_without_row:
        raise InputError(f"{images}: holds no patient's dose or contours. Check images in the site file.")
    patient = min(matching.doubts or filter(None, clinical.table.ids))
    advice = matching.doubts.get(
        patient, f"The images have the likes of '{matching.images_without_row[0]}'. Use the same IDs in both."
    )
    raise clinical.fault("patient_id", f"no ID, such as '{patient}', is that of a patient in {images}. {advice}")
