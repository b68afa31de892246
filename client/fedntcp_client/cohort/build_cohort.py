"""From a site's table and images to its patients for one study."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedntcp_client.cohort.absent_columns import absent_columns, is_from_images
from fedntcp_client.cohort.cohort import Cohort, Exclusion
from fedntcp_client.cohort.dvh_columns import dvhs_from_columns
from fedntcp_client.cohort.eligibility import select_eligible
from fedntcp_client.cohort.endpoint import read_outcome
from fedntcp_client.cohort.predictor_columns import metric_of, read_predictor
from fedntcp_client.cohort.screening import Screening
from fedntcp_client.cohort.wild_values import broken_relations, wild_values
from fedntcp_client.intake.clinical_table import ClinicalTable
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh
from fedntcp_common.io.errors import InputError, abridged
from fedntcp_common.io.progress import Progress
from fedntcp_common.outcomes.endpoint import as_endpoint
from fedntcp_common.outcomes.observed import Outcomes
from fedntcp_common.segmentation.model import organs_of
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor
from fedntcp_common.variables.terms import levels_of

if TYPE_CHECKING:
    from fedntcp_client.cohort.image_columns import ImageColumns


def build_cohort(
    site: SiteFile, needs: DataNeeds, progress: Progress | None = None, clinical: ClinicalTable | None = None
) -> Cohort:
    """One bad patient is excluded; a fault of the whole table raises InputError.

    A variable that no model uses excludes nobody, nor does an empty cell of one that is imputed: the column holds NaN.
    `progress(done, total)` follows the extraction from images, where there is one.
    `clinical` saves reading the table again.
    """
    clinical = clinical or ClinicalTable(site)
    table = clinical.table
    screening = Screening(table)
    absent = absent_columns(clinical, site, needs)

    def measure(view: ClinicalTable, predictors: list[Predictor]) -> dict[Predictor, Floats]:
        alone = replace(needs, maps=(), dvhs=(), optional=frozenset(predictors if needs.is_survey else ()))
        return _from_images(site, view, screening, predictors, alone, progress).values

    clinical = select_eligible(site, clinical, needs, screening, absent, measure)
    for name in (name for name in needs.outcome_columns if name in absent):
        screening.exclude_all(ExclusionReason.MISSING_OUTCOME, f"the table has no column '{name}'")
    if needs.is_survey and not screening.included():
        return _nobody(clinical, screening, needs, absent)
    outcome = None
    if needs.outcome:
        outcome = read_outcome(clinical, as_endpoint(needs.outcome), needs.variables, screening)

    candidates = screening.included()
    columns, optional = {}, []
    from_images = []
    for predictor in dict.fromkeys(needs.predictors):
        if predictor.name in absent:
            columns[predictor] = np.full(len(table.ids), np.nan)
            continue
        if is_from_images(clinical, site, predictor):
            from_images.append(predictor)
            continue
        column = read_predictor(clinical, site, needs, predictor)
        if predictor in needs.optional:
            optional.append(column)
        else:
            screening.exclude_invalid(column)
            screening.exclude_empty(column, ExclusionReason.MISSING_VALUE, among=predictor not in needs.imputed)
        columns[predictor] = column.values
    of_criteria = (own for own in needs.criteria_predictors if not is_from_images(clinical, site, own))
    measured = [own for own in (*columns, *of_criteria) if own.name not in absent]
    tabulated = tuple(dict.fromkeys(predictor.name for predictor in measured if metric_of(predictor)))
    in_table = () if site.images else needs.dvhs
    dvhs = {own: dvhs_from_columns(clinical, own, needs.features.alpha_beta_gy, screening) for own in in_table}
    if needs.contours and needs.contours.use == "replace":
        for structure in replace(needs, predictors=tuple(measured), maps=(), dvhs=in_table).structures:
            if set(organs_of(structure)) & set(needs.contours.model.layout.organs):
                raise InputError(
                    f"{site.clinical}: holds metrics of {structure}, but the study replaces that contour. "
                    "Remove those columns, and set images in the site file."
                )

    if (needs.maps or needs.segmentation) and not site.images:
        raise InputError(f"Site '{site.name}' has no images, and a network needs them. Set images in its site file.")
    modelled = [predictor for predictor in from_images if predictor not in needs.optional]
    described = [predictor for predictor in from_images if predictor in needs.optional]
    passes, with_values = [], screening.included()
    if modelled or needs.maps or needs.segmentation or (needs.dvhs and site.images):
        passes.append(_from_images(site, clinical, screening, modelled, needs, progress))
    lenient = screening.copy()
    if described:
        passes.append(_from_images(site, clinical, lenient, described, replace(needs, maps=(), dvhs=()), progress))
    for column in optional:
        lenient.exclude_invalid(column)
    unusable = sorted(set(lenient.exclusions()) - set(screening.exclusions()), key=lambda own: own.patient_id)

    imaged = passes[0] if passes else None
    automatic: dict[int, tuple[str, ...]] = {}
    for own in passes:
        columns |= own.values
        dvhs |= own.dvhs
        automatic |= {row: tuple(dict.fromkeys(automatic.get(row, ()) + new)) for row, new in own.automatic.items()}
    excluded_without = {}
    for predictor in (
        own for own in columns if own not in needs.optional and (own in from_images or own not in needs.imputed)
    ):
        read = np.array(with_values if predictor in from_images else candidates, np.int64)
        excluded_without[predictor.name] = frozenset(table.ids[row] for row in read[np.isnan(columns[predictor][read])])
    # Without an outcome, no sum of these values leaves the site.
    wild = _settle_wild_values(columns, clinical, screening, needs, site.privacy.min_count) if needs.outcome else ()

    rows = np.array(screening.included(), dtype=np.int64)
    patient_ids = tuple(map(table.ids.__getitem__, rows.tolist()))
    summed_ids = frozenset(table.ids[row] for own in passes for row in rows[own.summed_fractions[rows]])
    if any(own.from_dvh_files.intersection(rows.tolist()) for own in passes):
        tabulated = tuple(dict.fromkeys((*tabulated, *(predictor.name for predictor in from_images))))
        in_table = needs.dvhs
    return Cohort(
        patient_ids=patient_ids,
        outcomes=outcome and outcome.only(rows),
        columns={predictor: columns[predictor][rows] for predictor in needs.predictors},
        exclusions=screening.exclusions(),
        tabulated=(*tabulated, *dict.fromkeys(f"the DVH of {own.structure}" for own in in_table)),
        dvhs={own: DifferentialDvh.stacked([dvhs[own][row] for row in rows]) for own in needs.dvhs},
        summed_fractions=len(summed_ids),
        summed_ids=summed_ids,
        image_ids=tuple(imaged.matching.pairs.get(patient, "") for patient in patient_ids) if imaged else (),
        images_without_row=imaged.matching.images_without_row if imaged else (),
        notes=(
            *clinical.notes,
            *(f"{own.patient_id} stays in, without a value that no model uses: {own.detail}" for own in unusable),
        ),
        maps={maps: tuple(imaged.maps[row][maps] for row in rows) for maps in needs.maps} if imaged else {},
        scans=tuple(imaged.scans[row] for row in rows) if imaged and needs.segmentation else None,
        automatic=tuple(automatic[row] for row in rows if row in automatic),
        automatic_ids=tuple(table.ids[row] for row in rows if row in automatic),
        wild=wild,
        ineligible=screening.ineligible_ids(),
        excluded_without=excluded_without,
        absent=absent,
    )


def _nobody(clinical: ClinicalTable, screening: Screening, needs: DataNeeds, absent: tuple[str, ...]) -> Cohort:
    return Cohort(
        patient_ids=(),
        outcomes=Outcomes(np.zeros(0, bool)),
        columns=dict.fromkeys(needs.predictors, np.zeros(0)),
        exclusions=screening.exclusions(),
        tabulated=(),
        summed_fractions=0,
        notes=tuple(clinical.notes),
        ineligible=screening.ineligible_ids(),
        absent=absent,
    )


def _settle_wild_values(
    columns: dict[Predictor, Floats], clinical: ClinicalTable, screening: Screening, needs: DataNeeds, min_count: int
) -> tuple[Exclusion, ...]:
    """Each counts as invalid: its patient is excluded, or lacks it if no model uses it."""

    def value(row: int, predictor: Predictor) -> str:
        number, levels = columns[predictor][row], levels_of(predictor.name, needs.variables)
        shown = levels[int(number)] if levels else f"{number:g}"
        source = "in column" if clinical.has(predictor.name) else "from the images for"
        return f"{shown} {source} '{clinical.header(predictor.name)}'"

    found = []
    for row, predictor in wild_values(columns, np.array(screening.included(), np.int64), needs, min_count):
        detail = (
            f"{value(row, predictor)} is far from the other patients' values. Correct it. If it is right, "
            f'ask for a range that allows it in the study, under [variables."{predictor.name}"].'
        )
        if predictor in needs.optional:
            columns[predictor][row] = np.nan
            found.append(screening.exclusion(row, ExclusionReason.INVALID_VALUE, detail))
        else:
            found.append(screening.exclude(row, ExclusionReason.INVALID_VALUE, detail))
    for row, predictors in broken_relations(columns, np.array(screening.included(), np.int64), needs, min_count):
        detail = (
            f"{abridged(value(row, own) for own in predictors)} do not fit together: in the other patients, one "
            "follows from the rest. Correct the wrong one. If all are right, ask for a model without one of them."
        )
        found.append(screening.exclude(row, ExclusionReason.INVALID_VALUE, detail))
    return tuple(dict.fromkeys(found))


def _from_images(
    site: SiteFile,
    clinical: ClinicalTable,
    screening: Screening,
    predictors: list[Predictor],
    needs: DataNeeds,
    progress: Progress | None,
) -> "ImageColumns":
    from fedntcp_client.cohort.image_columns import ImageColumns

    assert site.images
    return ImageColumns(site, site.images, clinical, screening, predictors, needs, progress, needs.dvhs)
