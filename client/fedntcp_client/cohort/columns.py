"""A cohort's terms as models see them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_common.dosimetry.map_definition import STORED_TYPE, MapDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.masking import EXACT
from fedntcp_common.protocol.proposal import MAX_SITES
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.statistics.arrays import Floats, Ints
from fedntcp_common.variables.declarations import DoseConvention, Variable
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import parse_term


class Columns:
    """Holds the declared terms and no others, so that no request can filter patients by a term of its own."""

    def __init__(self, cohort: Cohort, declared: Iterable[Inputs], variables: Mapping[str, Variable], table: Path):
        self.size = len(cohort.patient_ids)
        self._maps = cohort.maps
        self._index: dict[tuple[str, DoseConvention | None], int] = {}
        self._incomplete: dict[tuple[str, DoseConvention | None], Floats] = {}
        """Kept out of `matrix`, and so out of reach of every model."""
        columns: list[Floats] = []
        for inputs in (side for own in declared for side in own.sides()):
            for text in inputs.terms:
                term = parse_term(text)
                if (key := (text, term.predictor(inputs.dose).dose)) in self._index:
                    continue
                raw = cohort.columns[term.predictor(inputs.dose)]
                values, recorded = term.evaluate(raw, variables), ~np.isnan(raw)
                if (undefined := np.flatnonzero(~np.isfinite(values) & recorded)).size:
                    raise InputError(
                        f"{table}: '{text}' is undefined for {undefined.size} of the patients, such as "
                        f"'{cohort.patient_ids[undefined[0]]}'. Correct the values, or use another transform "
                        "(log1p allows zero)."
                    )
                if (known := values[recorded]) @ known > EXACT.limit(MAX_SITES):
                    raise InputError(
                        f"{table}: '{text}' reaches {np.abs(known).max():.0e}, too large to sum under a mask. "
                        "Give it in a larger unit at every site, or use its log."
                    )
                if recorded.all():
                    self._index[key] = len(columns)
                    columns.append(values)
                else:
                    self._incomplete[key] = np.where(recorded, values, np.nan)
        self._values = np.array(columns).reshape(len(columns), self.size)
        self._positions: dict[Inputs, Ints] = {}

    def matrix(self, inputs: Inputs, rows: Ints | None = None) -> Floats:
        """`rows` are in rising order."""
        values = self._values[self._positions_of(inputs)]
        if rows is not None and len(rows) < self.size:
            values = values.take(rows, axis=2)
        return values.reshape(len(values), values.shape[1] * values.shape[2]).T

    def modes(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """The commonest value, and the share of the patients who have it. Both have shape (terms, glands)."""
        modes, shares = self._modes[:, self._positions_of(inputs)]
        return modes, shares

    @cached_property
    def _modes(self) -> Floats:
        tables = (np.unique(column, return_counts=True) for column in self._values)
        return (
            np.array([(values[counts.argmax()], counts.max() / self.size) for values, counts in tables])
            .reshape(-1, 2)
            .T
        )

    def _positions_of(self, inputs: Inputs) -> Ints:
        if (positions := self._positions.get(inputs)) is None:
            keys = [
                (term, parse_term(term).predictor(inputs.dose).dose) for side in inputs.sides() for term in side.terms
            ]
            if not self._index.keys() >= set(keys):
                raise RefusalError(RefusalCode.OUTSIDE_STUDY)
            positions = np.array([self._index[key] for key in keys], np.int64).reshape(inputs.glands, -1).T
            self._positions[inputs] = positions
        return positions

    def maps(self, definition: MapDefinition, row: int) -> NDArray[Any]:
        if definition not in self._maps:
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        return np.fromfile(self._maps[definition][row], STORED_TYPE).reshape(definition.stored_shape)

    def column(self, term: str, dose: DoseConvention) -> Floats:
        """NaN for a patient without a value."""
        if (values := self._incomplete.get((term, parse_term(term).predictor(dose).dose))) is not None:
            return values
        return self.matrix(Inputs(terms=(term,), dose=dose))[:, 0]


@dataclass(frozen=True)
class Rows:
    """Some of the patients."""

    columns: Columns
    index: Ints

    def matrix(self, inputs: Inputs) -> Floats:
        return self.columns.matrix(inputs, self.index)

    def design(self, inputs: Inputs, centres: Floats, scales: Floats) -> Floats:
        """A column for the intercept, then one for each standardised term."""
        design = np.ones((inputs.glands * len(self.index), 1 + len(inputs.terms)), order="F")
        np.subtract(self.matrix(inputs), centres, out=design[:, 1:])
        design[:, 1:] /= scales
        return design

    def maps(self, definition: MapDefinition, row: int) -> NDArray[Any]:
        return self.columns.maps(definition, self.index[row])
