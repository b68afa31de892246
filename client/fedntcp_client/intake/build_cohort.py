"""From a site's table and images to its complete cases for one study."""

from dataclasses import replace

import numpy as np

from fedntcp_client.cohort import Cohort
from fedntcp_client.intake.clinical_table import ClinicalTable
from fedntcp_client.intake.endpoint import read_outcome
from fedntcp_client.intake.predictor_columns import metric_of, read_predictor
from fedntcp_client.intake.screening import Screening
from fedntcp_client.site_file import SiteFile
from fedntcp_common.contouring.model import organs_of
from fedntcp_common.errors import InputError
from fedntcp_common.exclusions import ExclusionReason
from fedntcp_common.progress import Progress
from fedntcp_common.variables import DataNeeds, as_endpoint


def build_cohort(
    site: SiteFile, needs: DataNeeds, progress: Progress | None = None, clinical: ClinicalTable | None = None
) -> Cohort:
    """One bad patient is excluded; a fault of the whole table raises InputError.

    `progress(done, total)` follows the extraction from images, where there is one.
    `clinical` saves reading the table again.
    """
    clinical = clinical or ClinicalTable(site)
    table = clinical.table
    screening = Screening(table)
    outcome_columns = as_endpoint(needs.outcome).columns if needs.outcome else ()
    clinical.require([*outcome_columns, *(own.name for own in needs.predictors if not metric_of(own))])
    if needs.outcome is None:
        outcome = np.zeros(len(table.ids), dtype=np.bool_)
    else:
        outcome = read_outcome(clinical, as_endpoint(needs.outcome), needs.variables, screening)

    columns = {}
    from_images = []
    for predictor in dict.fromkeys(needs.predictors):
        if site.images and metric_of(predictor) and not clinical.has(predictor.name):
            from_images.append(predictor)
            continue
        column = read_predictor(clinical, site, needs, predictor)
        screening.exclude_invalid(column)
        screening.exclude_empty(column, ExclusionReason.MISSING_VALUE)
        columns[predictor] = column.values
    tabulated = tuple(dict.fromkeys(predictor.name for predictor in columns if metric_of(predictor)))
    if needs.contours and needs.contours.use == "replace":
        for structure in replace(needs, predictors=tuple(columns), maps=()).structures:
            if set(organs_of(structure)) & set(needs.contours.model.layout.organs):
                raise InputError(
                    f"{site.clinical}: holds metrics of {structure}, but the study replaces that contour. "
                    "Remove those columns, and set images in the site file."
                )

    if (needs.maps or needs.segmentation) and not site.images:
        raise InputError(f"Site '{site.name}' has no images, and a network needs them. Set images in its site file.")
    imaged = None
    if site.images and (from_images or needs.maps or needs.segmentation):
        from fedntcp_client.intake.image_columns import ImageColumns

        imaged = ImageColumns(site, site.images, clinical, screening, from_images, needs, progress)
        columns |= imaged.values

    rows = np.array(screening.included(), dtype=np.int64)
    patient_ids = tuple(map(table.ids.__getitem__, rows.tolist()))
    return Cohort(
        patient_ids=patient_ids,
        outcome=outcome[rows],
        columns={predictor: columns[predictor][rows] for predictor in needs.predictors},
        exclusions=screening.exclusions(),
        tabulated=tabulated,
        summed_fractions=int(imaged.summed_fractions[rows].sum()) if imaged else 0,
        image_ids=tuple(imaged.matching.pairs[patient] for patient in patient_ids) if imaged else (),
        images_without_row=imaged.matching.images_without_row if imaged else (),
        notes=table.notes,
        maps={maps: tuple(imaged.maps[row][maps] for row in rows) for maps in needs.maps} if imaged else {},
        scans=tuple(imaged.scans[row] for row in rows) if imaged and needs.segmentation else None,
        automatic=tuple(imaged.automatic[row] for row in rows if row in imaged.automatic) if imaged else (),
    )
