"""A cohort's terms as models see them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_common.dosimetry.differential_dvh import WholeDvh
from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.dosimetry.map_definition import STORED_TYPE, MapDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.masking import EXACT
from fedntcp_common.protocol.proposal import MAX_SITES
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.statistics.arrays import Floats, Ints
from fedntcp_common.variables.declarations import DoseConvention, Variable
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import parse_term, term_values, with_knots

_Key = tuple[str, DoseConvention | None]


@lru_cache(maxsize=2**14)
def _key(text: str, dose: DoseConvention) -> _Key:
    return text, dose if any(own.predictor(dose).dose for own in parse_term(text).factors) else None


class Columns:
    """Holds the declared terms and no others, so that no request can filter patients by a term of its own.

    A fit settles two kinds of term: the knots of `rcs(age, 4)`, and the exponent of a whole DVH's gEUD. `matrix` adds
    those when they are first used.
    """

    def __init__(self, cohort: Cohort, declared: Iterable[Inputs], variables: Mapping[str, Variable], table: Path):
        self.size = len(cohort.patient_ids)
        self._cohort, self._variables, self._table = cohort, variables, table
        self._index: dict[_Key, int] = {}
        self._incomplete: dict[_Key, Floats] = {}
        """Kept out of `matrix`, and so out of reach of every model."""
        self._unplaced: set[_Key] = set()
        columns: list[Floats] = []
        for inputs in (side for own in declared for side in own.sides()):
            for text in inputs.terms:
                if (key := _key(text, inputs.dose)) in self._index:
                    continue
                if any(own.knot_count and not own.knots for own in parse_term(text).factors):
                    self._unplaced.add(_key(with_knots(text, lambda _: ()), inputs.dose))
                elif np.isnan(values := self._evaluated(text, inputs.dose)).any():
                    self._incomplete[key] = values
                else:
                    self._index[key] = len(columns)
                    columns.append(values)
        self._values = np.array(columns).reshape(len(columns), self.size)
        self._declared = frozenset(self._index)
        self._positions: dict[Inputs, Ints] = {}

    def _evaluated(self, text: str, dose: DoseConvention) -> Floats:
        """NaN for a patient without a value."""
        raw = {own.name: self._cohort.columns[own.predictor(dose)] for own in parse_term(text).factors}
        values, recorded = term_values(text, raw.__getitem__, self._variables), ~np.isnan([*raw.values()]).any(axis=0)
        if (undefined := np.flatnonzero(~np.isfinite(values) & recorded)).size:
            raise InputError(
                f"{self._table}: '{text}' is undefined for {undefined.size} of the patients, such as "
                f"'{self._cohort.patient_ids[undefined[0]]}'. Correct the values, or use another transform "
                "(log1p allows zero)."
            )
        if (known := values[recorded]) @ known > EXACT.limit(MAX_SITES):
            raise InputError(
                f"{self._table}: '{text}' reaches {np.abs(known).max():.0e}, too large to sum under a mask. "
                "Give it in a larger unit at every site, or use its log."
            )
        return np.where(recorded, values, np.nan)

    def _add_settled(self, text: str, dose: DoseConvention) -> None:
        term, values = parse_term(text), np.full(1, np.nan)
        if _key(with_knots(text, lambda _: ()), dose) in self._unplaced:
            if all(own.knots for own in term.factors if own.knot_count):
                values = self._evaluated(text, dose)
        elif term.is_plain and term.predictor(dose).dose and (feature := parse_feature(text)):
            dvhs = self._cohort.dvhs.get(WholeDvh(feature.structure, dose))
            if dvhs and feature.metric.kind == "geud":
                values = dvhs.geud_gy(feature.metric.level)
        if np.isnan(values).any():
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        self._index[_key(text, dose)] = len(self._values)
        self._values = np.vstack([self._values, values])
        vars(self).pop("_modes", None)

    def matrix(self, inputs: Inputs, rows: Ints | None = None) -> Floats:
        """`rows` are in rising order."""
        positions = self._positions_of(inputs)
        values = self._values[positions]
        if rows is not None and len(rows) < self.size:
            values = values.take(rows, axis=2)
        return values.reshape(len(values), values.shape[1] * values.shape[2]).T

    def modes(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """The commonest value, and the share of the patients who have it. Both have shape (terms, glands)."""
        positions = self._positions_of(inputs)
        modes, shares = self._modes[:, positions]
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
            terms = [term for side in inputs.sides() for term in side.terms]
            for term in (term for term in terms if _key(term, inputs.dose) not in self._index):
                self._add_settled(term, inputs.dose)
            places = [self._index[_key(term, inputs.dose)] for term in terms]
            positions = np.array(places, np.int64).reshape(inputs.glands, -1).T
            self._positions[inputs] = positions
        return positions

    def maps(self, definition: MapDefinition, row: int) -> NDArray[Any]:
        if definition not in self._cohort.maps:
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        return np.fromfile(self._cohort.maps[definition][row], STORED_TYPE).reshape(definition.stored_shape)

    def column(self, term: str, dose: DoseConvention) -> Floats:
        """NaN for a patient without a value."""
        if (values := self._incomplete.get(key := _key(term, dose))) is not None:
            return values
        if key not in self._declared:
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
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
