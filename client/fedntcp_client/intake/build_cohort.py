"""From a site's table and images to its complete cases for one study."""

from collections.abc import Callable

import numpy as np

from fedntcp_client.cohort import Cohort
from fedntcp_client.intake.clinical_table import ClinicalTable
from fedntcp_client.intake.endpoint import read_outcome
from fedntcp_client.intake.predictor_columns import metric_of, read_predictor
from fedntcp_client.intake.screening import Screening
from fedntcp_client.site_file import SiteFile
from fedntcp_common.exclusions import ExclusionReason
from fedntcp_common.variables import DataNeeds, as_endpoint


def build_cohort(site: SiteFile, needs: DataNeeds, progress: Callable[[int, int], None] | None = None) -> Cohort:
    """One bad patient is excluded; a fault of the whole table raises InputError.

    `progress(done, total)` follows the extraction from images, where there is one.
    """
    clinical = ClinicalTable(site)
    table = clinical.table
    screening = Screening(table)
    if needs.outcome is None:
        outcome = np.zeros(len(table.ids), dtype=np.bool_)
    else:
        outcome = read_outcome(clinical, as_endpoint(needs.outcome), needs.variables, screening)

    columns = {}
    for predictor in needs.predictors:
        column = read_predictor(clinical, site, needs, predictor)
        screening.exclude_invalid(column)
        screening.exclude_empty(column, ExclusionReason.MISSING_VALUE)
        columns[predictor] = column.values
    rows = screening.included()
    return Cohort(
        patient_ids=tuple(table.ids[index] for index in rows),
        outcome=outcome[rows],
        columns={predictor: values[rows] for predictor, values in columns.items()},
        exclusions=screening.exclusions(),
        tabulated=tuple(dict.fromkeys(predictor.name for predictor in columns if metric_of(predictor))),
        summed_fractions=0,
        notes=table.notes,
    )
