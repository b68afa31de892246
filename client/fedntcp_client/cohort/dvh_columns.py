"""Metrics and whole DVHs from the V columns of the clinical table."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fedntcp_client.cohort.screening import Screening
from fedntcp_client.intake.clinical_table import ClinicalTable, Rules, TableColumn
from fedntcp_client.intake.dvhs.table_dvhs import RowDvh, read_table_dvhs
from fedntcp_client.intake.exports.patient_table import MAX_FRACTIONS
from fedntcp_client.intake.tables.dvh_headers import advise_on_dvh
from fedntcp_client.intake.tables.table import are_many
from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh, WholeDvh
from fedntcp_common.dosimetry.features import Feature, parse_metric
from fedntcp_common.dosimetry.organs import OF_A_PAIR
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.tabulated_dvh import DvhPoints, TabulatedDvh
from fedntcp_common.io.errors import InputError
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.variables.declarations import DoseConvention, Variable

FRACTION_RULES = Rules(
    Variable(range=(1, MAX_FRACTIONS)),
    "It must hold each patient's number of fractions, or be empty where the plan gives it.",
    whole_numbers=True,
    may_be_empty=True,
)
_MOST_GY_A_FRACTION = 25

T = TypeVar("T")


def organs_with_columns(clinical: ClinicalTable, structure: str) -> list[str]:
    """The structure itself, or the two sides that it is made from. Empty if the table has no DVH of it."""
    if clinical.dvh_columns(structure):
        return [structure]
    sides = [f"{OF_A_PAIR[structure][0]}_{side}" for side in "LR"] if structure in OF_A_PAIR else []
    return sides if all(map(clinical.dvh_columns, sides)) else []


def metric_from_columns(
    clinical: ClinicalTable, feature: Feature, dose: DoseConvention | None, alpha_beta_gy: float
) -> TableColumn:
    dose = dose if feature.metric.depends_on_dose else None
    header, found, invalid = _for_each(
        clinical, feature.structure, dose, alpha_beta_gy, lambda dvh: dvh.value(feature.metric)
    )
    return TableColumn(header, np.array([found.get(row, np.nan) for row in range(len(clinical.table.ids))]), invalid)


def dvhs_from_columns(
    clinical: ClinicalTable, wanted: WholeDvh, alpha_beta_gy: float, screening: Screening
) -> dict[int, DifferentialDvh]:
    """By row. A patient without a usable DVH is excluded."""
    if not organs_with_columns(clinical, wanted.structure):
        raise InputError(
            f"{clinical.table.source}: no DVH of {wanted.structure}, and the site file has no images to compute it "
            f"from. {advise_on_dvh(wanted.structure, clinical.table.header)}"
        )
    header, found, invalid = _for_each(clinical, *wanted, alpha_beta_gy, lambda dvh: dvh.differential)
    column = TableColumn(header, np.where(np.isin(range(len(clinical.table.ids)), list(found)), 1, np.nan), invalid)
    screening.exclude_invalid(column)
    screening.exclude_empty(column, ExclusionReason.MISSING_VALUE)
    return found


def _for_each(
    clinical: ClinicalTable,
    structure: str,
    dose: DoseConvention | None,
    alpha_beta_gy: float,
    take: Callable[[TabulatedDvh], T],
) -> tuple[str, dict[int, T], dict[int, str]]:
    """The columns' headers, and by row the results and the faults. A row with neither lacks a value."""
    organs = organs_with_columns(clinical, structure)
    names = [name for organ in organs for name in clinical.dvh_columns(organ).values()]
    header = f"{clinical.header(names[0])}' to '{clinical.header(names[-1])}"
    counts = _fraction_counts(clinical, structure) if _must_convert(clinical, names, dose, alpha_beta_gy) else None
    found, invalid = {}, {}
    for row, sides in enumerate(zip(*(read_table_dvhs(clinical, organ) for organ in organs), strict=True)):
        try:
            if points := _as_one(structure, sides):
                found[row] = take(_as_eqd2(points, counts, row, alpha_beta_gy) if counts else points.dvh())
        except NotComputable as problem:
            invalid[row] = f"{structure}: {problem}"
    if are_many(len(invalid), len(invalid) + len(found)):
        row, fault = next(iter(invalid.items()))
        raise InputError(
            f"{clinical.table.source}, columns '{header}': {len(invalid)} of {len(invalid) + len(found)} DVHs cannot "
            f"be used. In row {clinical.table.row_numbers[row]}, {fault}."
        )
    if not found:
        raise InputError(f"{clinical.table.source}, columns '{header}': no patient has a whole DVH. Fill them in.")
    return header, found, invalid


def _must_convert(clinical: ClinicalTable, names: list[str], dose: DoseConvention | None, alpha_beta_gy: float) -> bool:
    """Whether EQD2 is wanted of columns in physical dose."""
    if dose is None:
        return False
    converts = dose == "eqd2" and clinical.stated_dose(names[0]).dose == "physical"
    for name in names:
        clinical.require_dose(name, "physical" if converts else dose, alpha_beta_gy)
    return converts


def _fraction_counts(clinical: ClinicalTable, structure: str) -> TableColumn:
    if not clinical.has("fractions"):
        raise InputError(
            f"{clinical.table.source}: EQD2 from the DVH of {structure} needs each patient's number of fractions. "
            'Add a column "fractions", or give its header under [columns] in the site file. A model with '
            'dose = "physical" needs none.'
        )
    return clinical.read("fractions", FRACTION_RULES)


def _as_one(structure: str, sides: tuple[RowDvh, ...]) -> DvhPoints | None:
    """Of a pair, `_Ipsi` has the higher mean dose."""
    for problem in (own for own in sides if isinstance(own, str)):
        raise NotComputable(problem)
    parts = [own for own in sides if isinstance(own, DvhPoints)]
    if len(parts) < len(sides):
        return None
    if len(parts) == 1 or (ending := OF_A_PAIR[structure][1]) == "s":
        return DvhPoints.joined(parts)
    return sorted(parts, key=lambda own: own.dvh().value(parse_metric("Dmean")))[ending == "_Ipsi"]


def _as_eqd2(points: DvhPoints, counts: TableColumn, row: int, alpha_beta_gy: float) -> TabulatedDvh:
    if np.isnan(count := counts.values[row]):
        raise NotComputable(
            f"EQD2 needs the number of fractions, but in column '{counts.header}', "
            f"{counts.invalid.get(row, 'there is no value')}. Correct it"
        )
    # A column of the dose a fraction holds a 2 too.
    if count <= 2 and (peak_gy := points.dvh().dose_gy[-1] / count) > _MOST_GY_A_FRACTION:
        raise NotComputable(
            f"it would get {peak_gy:.0f} Gy a fraction, so the {count:g} in column '{counts.header}' may not be the "
            "number of fractions. Correct it or, if it is right, give the DVH as EQD2"
        )
    return points.dvh(int(count), alpha_beta_gy)
