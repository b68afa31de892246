"""Which rows of a table are still in the cohort, and why the others are not."""

import numpy as np

from fedntcp_client.cohort.cohort import Exclusion
from fedntcp_client.intake.clinical_table import TableColumn
from fedntcp_client.intake.tables.table import Table
from fedntcp_common.statistics.arrays import Bools
from fedntcp_common.study.exclusions import ExclusionReason

_OF_IMAGES = (ExclusionReason.NO_IMAGES, ExclusionReason.IMAGE_PROBLEM, ExclusionReason.NO_AUTOMATIC_CONTOUR)


class Screening:
    """A patient is counted once, under the first reason found."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._exclusions: dict[int, Exclusion] = {}
        for index, cause in table.broken.items():
            self.exclude(index, ExclusionReason.INVALID_VALUE, f"the row {cause}")

    def exclude(self, index: int, reason: ExclusionReason, detail: str) -> Exclusion:
        if index not in self._exclusions:
            self._exclusions[index] = self.exclusion(index, reason, detail)
        return self._exclusions[index]

    def exclusion(self, index: int, reason: ExclusionReason, detail: str) -> Exclusion:
        """Its record alone; the patient stays in."""
        place = "" if reason in _OF_IMAGES else f"{self._table.place(index)}: "
        return Exclusion(self._table.ids[index], reason, place + detail)

    def exclude_invalid(self, column: TableColumn) -> None:
        for index, problem in column.invalid.items():
            self.exclude(index, ExclusionReason.INVALID_VALUE, f"in column '{column.header}', {problem}")

    def exclude_empty(self, column: TableColumn, reason: ExclusionReason, among: Bools | bool = True) -> None:
        for index in np.flatnonzero(np.isnan(column.values) & among).tolist():
            self.exclude(index, reason, f"no value in column '{column.header}'")

    def copy(self) -> "Screening":
        """For work whose failures exclude nobody."""
        other = Screening(self._table)
        other._exclusions = dict(self._exclusions)
        return other

    def included(self) -> list[int]:
        """In the order of the patient IDs."""
        rows = [index for index in range(len(self._table.ids)) if index not in self._exclusions]
        return sorted(rows, key=self._table.ids.__getitem__)

    def exclusions(self) -> tuple[Exclusion, ...]:
        return tuple(sorted(self._exclusions.values(), key=lambda exclusion: exclusion.patient_id))
