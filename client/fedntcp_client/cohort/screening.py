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
        self.ineligible: set[int] = set()
        for index, cause in table.broken.items():
            self.exclude(index, ExclusionReason.INVALID_VALUE, f"the row {cause}")

    def rule_out(self, failing: Bools) -> None:
        """These rows are not eligible, so nothing excludes them."""
        for index in np.flatnonzero(failing).tolist():
            self.ineligible.add(index)
            self._exclusions.pop(index, None)

    def exclude(self, index: int, reason: ExclusionReason, detail: str) -> Exclusion:
        exclusion = self._exclusions.get(index) or self.exclusion(index, reason, detail)
        if index not in self.ineligible:
            self._exclusions[index] = exclusion
        return exclusion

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

    def exclude_all(self, reason: ExclusionReason, detail: str) -> None:
        for index in self.included():
            self.exclude(index, reason, detail)

    def copy(self) -> "Screening":
        """For work whose failures exclude nobody."""
        other = Screening(self._table)
        other._exclusions, other.ineligible = dict(self._exclusions), self.ineligible
        return other

    def included(self) -> list[int]:
        """In the order of the patient IDs."""
        rows = set(range(len(self._table.ids))) - self._exclusions.keys() - self.ineligible
        return sorted(sorted(rows), key=self._table.ids.__getitem__)

    def ineligible_ids(self) -> tuple[str, ...]:
        return tuple(sorted(self._table.ids[index] for index in self.ineligible))

    def exclusions(self) -> tuple[Exclusion, ...]:
        return tuple(sorted(self._exclusions.values(), key=lambda exclusion: exclusion.patient_id))
