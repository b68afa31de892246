"""Each patient's DVH of one organ, from the V columns of the clinical table."""

from dataclasses import replace

import numpy as np

from fedntcp_client.intake.clinical_table import ClinicalTable, Rules, TableColumn
from fedntcp_client.intake.tables.table import are_many
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.tabulated_dvh import DvhPoints
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.declarations import Variable

RowDvh = DvhPoints | str | None
"""The DVH, or what is wrong with it, or None where a value is missing."""

_IN_CC = Rules(Variable(unit="cc", range=(0, 100_000)), may_be_empty=True)
_IN_PERCENT = Rules(
    Variable(unit="%", range=(0, 100.5)),
    "A V column holds a percentage of the organ. For volumes in cc, end its name in cc, as in V20cc or V*cc.",
    may_be_empty=True,
)
_LOW_GY = 1
_HOT_SPOT_GY = 80
"""Above the usual prescriptions. A table that goes this far may miss a few patients' hot spots."""


def read_table_dvhs(clinical: ClinicalTable, organ: str) -> list[RowDvh]:
    """By row. The result is kept, since each of an organ's metrics needs it."""
    if organ not in clinical.dvhs:
        clinical.dvhs[organ] = _read(clinical, organ)
    return clinical.dvhs[organ]


def _read(clinical: ClinicalTable, organ: str) -> list[RowDvh]:
    names = clinical.dvh_columns(organ)
    dose_gy, first = np.array(list(names)), next(iter(names.values()))
    in_cc = first.endswith("cc")
    columns = [clinical.read(name, _IN_CC if in_cc else _IN_PERCENT) for name in names.values()]
    values = np.column_stack([column.values for column in columns])
    volumes = TableColumn("", np.full(len(values), np.nan), {})
    if clinical.has(f"{organ}.volume_cc"):
        volumes = clinical.read(f"{organ}.volume_cc", _IN_CC)
    volumes_cc = volumes.values
    if in_cc:
        columns.append(volumes)
        if dose_gy[0] == 0 or not volumes.header:
            _require_whole_volume(clinical, organ, first, dose_gy, values)
            volumes_cc = values[:, 0]
        # A volume is often rounded more than its DVH is.
        volumes_cc = np.where(np.abs(values[:, 0] - volumes_cc) <= 0.05, values[:, 0], volumes_cc)
    elif clinical.settings(first).unit is None and _starts_at(values[:, 0], volumes_cc):
        raise clinical.fault(
            first,
            "it equals the organ's volume, so this DVH may be in cc and not in percent. Under [columns] in the site "
            f'file, map its headers as "{organ}.V*cc", or give unit = "%" for "{organ}.V*".',
        )
    elif clinical.settings(first).unit is None and 0 < np.nanmax(values, initial=0) <= 1:
        raise clinical.fault(
            first,
            "no value of this DVH is above 1, so these may be fractions and not percentages. "
            f'Under [columns."{organ}.V*"] in the site file, give unit = "fraction" or unit = "%".',
        )

    invalid = {row: f"in '{own.header}', {fault}" for own in reversed(columns) for row, fault in own.invalid.items()}
    shares = values / (np.where(volumes_cc > 0, volumes_cc, np.nan)[:, None] if in_cc else 100)
    dvhs = [invalid.get(row) or _one(dose_gy, shares[row], volumes_cc[row]) for row in range(len(values))]
    usable = {row: dvh for row, dvh in enumerate(dvhs) if isinstance(dvh, DvhPoints)}
    cut_off = [row for row, dvh in usable.items() if np.isfinite(dvh.known_to_gy)]
    for row, dvh in usable.items():
        patient = f"{clinical.table.ids[row]}: the DVH of {organ}"
        if dvh.rises_at_gy:
            clinical.notes.append(
                f"{patient} rises at {dvh.rises_at_gy:g} Gy. It is used, since that moves its mean by under 0.5%."
            )
        left = dvh.shares[-2]
        if _HOT_SPOT_GY <= dvh.known_to_gy < np.inf and left < 0.5 and not are_many(len(cut_off), len(usable)):
            dvhs[row] = replace(dvh, known_to_gy=np.inf)
            clinical.notes.append(
                f"{patient} stops at {dvh.known_to_gy:g} Gy with {left:.1%} of the volume left, which counts as "
                f"under {dvh.dose_gy[-1]:g} Gy. Add columns for the higher doses if you have them."
            )
    return dvhs


def _starts_at(first: Floats, volumes_cc: Floats) -> bool:
    return bool((np.isclose(first, volumes_cc, rtol=0.02) & (first != 100)).mean() > 0.5)


def _require_whole_volume(clinical: ClinicalTable, organ: str, first: str, dose_gy: Floats, cc: Floats) -> None:
    """The first column holds the whole organ if it is at 0 Gy, or at a low dose where the DVHs are still flat."""
    falling = int((cc[:, 1] < 0.995 * cc[:, 0]).sum())
    if dose_gy[0] > 0 and (dose_gy[0] > _LOW_GY or are_many(falling, len(cc))):
        raise clinical.fault(
            first,
            f'a DVH in cc needs the whole volume of the organ. Add a column "{organ}.volume_cc", or give its header '
            "under [columns] in the site file.",
        )


def _one(dose_gy: Floats, shares: Floats, volume_cc: float) -> RowDvh:
    """Empty cells at the end are left off, and any others are missing values."""
    given = np.flatnonzero(~np.isnan(shares))
    if not given.size or given[-1] >= len(given):
        return None
    length = len(given)
    if length == 1:
        dose_gy, shares, length = np.append(0, dose_gy), np.append(1, shares), 2
    try:
        return DvhPoints.of(dose_gy[:length], shares[:length], float(volume_cc) if volume_cc > 0 else None)
    except NotComputable as problem:
        return str(problem)
