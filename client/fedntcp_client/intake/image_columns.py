"""Predictors and maps that are computed from the images, joined to the rows of the table."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedntcp_client.cohort import Scan
from fedntcp_client.contouring.screening import ImagedPatients
from fedntcp_client.intake.clinical_table import ClinicalTable, Rules
from fedntcp_client.intake.extraction import extract_site, list_patients
from fedntcp_client.intake.image_matching import Matching, match_ids
from fedntcp_client.intake.images.patient_table import MAX_FRACTIONS
from fedntcp_client.intake.map_files import extract_maps
from fedntcp_client.intake.screening import Screening
from fedntcp_client.site_file import SiteFile
from fedntcp_common.arrays import Bools, Floats
from fedntcp_common.dosimetry.map_definition import MapDefinition
from fedntcp_common.errors import InputError
from fedntcp_common.exclusions import ExclusionReason
from fedntcp_common.progress import Progress
from fedntcp_common.variables import DataNeeds, Predictor, Variable

FRACTION_RULES = Rules(
    Variable(range=(1, MAX_FRACTIONS)),
    "It must hold each patient's number of fractions, or be empty where the plan gives it.",
    whole_numbers=True,
    may_be_empty=True,
)


@dataclass(frozen=True)
class ImageColumns:
    """Arrays follow the rows of the table."""

    values: dict[Predictor, Floats]
    summed_fractions: Bools
    matching: Matching
    maps: dict[int, dict[MapDefinition, Path]]
    scans: dict[int, Scan]
    automatic: dict[int, tuple[str, ...]]
    """The organs that a segmentation network drew."""


def read_image_columns(
    site: SiteFile,
    images: Path,
    clinical: ClinicalTable,
    screening: Screening,
    predictors: list[Predictor],
    needs: DataNeeds,
    progress: Progress | None,
) -> ImageColumns:
    """Only patients who are still included are computed, and those with no usable images are excluded."""
    ids, cache = clinical.table.ids, site.state / "features"
    fractions = np.full(len(ids), np.nan)
    if clinical.has("fractions") and (predictors or needs.maps):  # in physical dose too, it shows a lost phase
        column = clinical.read("fractions", FRACTION_RULES)
        screening.exclude_invalid(column)
        fractions = column.values

    image_ids = list_patients(images, site.imaging, cache)
    matching = match_ids(ids, image_ids, ignore_leading_zeros=site.table.ignore_leading_zeros)
    _refuse_no_pairs(clinical, images, matching)
    wanted = {matching.pairs[ids[row]]: row for row in screening.included() if ids[row] in matching.pairs}
    imaged = ImagedPatients(site, images, screening, wanted)
    scans = imaged.scans(needs.segmentation, progress) if needs.segmentation else {}
    structures = replace(needs, predictors=tuple(predictors)).structures
    automatic = imaged.automatic(needs.contours, structures, progress) if needs.contours else {}
    wanted = {
        patient: row for patient, row in wanted.items() if not (patient in automatic and automatic[patient].problems)
    }
    counts = {patient: None if np.isnan(fractions[row]) else int(fractions[row]) for patient, row in wanted.items()}
    extracted = (
        extract_site(images, site.imaging, cache, counts, predictors, needs.features, progress, automatic)
        if predictors
        else {}
    )

    values = {predictor: np.full(len(ids), np.nan) for predictor in predictors}
    summed_fractions = np.zeros(len(ids), dtype=np.bool_)
    for row in screening.included():
        features = extracted.get(matching.pairs.get(ids[row], ""))
        if ids[row] not in matching.pairs or (predictors and features is None):
            detail = f"no files for this ID in {images}. {matching.doubts.get(ids[row], '')}"
            screening.exclude(row, ExclusionReason.NO_IMAGES, detail.strip())
        if features is None:
            continue
        for predictor in predictors:
            values[predictor][row] = features.values[predictor]
        summed_fractions[row] = features.summed_fractions
        if features.problems:
            screening.exclude(row, ExclusionReason.IMAGE_PROBLEM, " ".join(features.problems))

    for predictor, column_values in values.items():
        if extracted and np.isnan(column_values).all():
            patient, features = min(extracted.items(), key=lambda item: item[0])
            raise InputError(
                f"{images}: '{predictor.name}' could be computed for none of the {len(extracted)} patients. "
                f"For {patient}: {' '.join(features.problems)}"
            )

    maps = {}
    if needs.maps:
        included = set(screening.included())
        counts = {patient: count for patient, count in counts.items() if wanted[patient] in included}
        mapped = extract_maps(images, site.imaging, cache, counts, needs.maps, needs.features, progress, automatic)
        for patient, result in mapped.items():
            row = wanted[patient]
            summed_fractions[row] |= result.summed_fractions
            if result.problems:
                screening.exclude(row, ExclusionReason.IMAGE_PROBLEM, " ".join(result.problems))
            else:
                maps[row] = dict(zip(needs.maps, result.paths, strict=True))
        if mapped and not maps:
            raise InputError(
                f"{images}: the network's maps could be made for none of the {len(mapped)} patients. "
                f"For {min(mapped)}: {' '.join(mapped[min(mapped)].problems)}"
            )
    drawn = {wanted[patient]: tuple(own.masks) for patient, own in automatic.items() if patient in wanted}
    return ImageColumns(values, summed_fractions, matching, maps, scans, drawn)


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
