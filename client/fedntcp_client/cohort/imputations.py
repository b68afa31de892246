"""A cohort's incomplete patients, completed several times over."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.columns import Columns, Rows
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.statistics.arrays import Floats, Ints
from fedntcp_common.statistics.links import expit
from fedntcp_common.variables.imputation import Encoding
from fedntcp_common.variables.inputs import Inputs


def values_of(cohort: Cohort, encoding: Encoding) -> Floats:
    """Shape (patients, variables)."""
    columns = [cohort.columns[own.predictor] for own in encoding.variables]
    return np.array(columns).reshape(len(columns), len(cohort.patient_ids)).T


@dataclass(frozen=True, eq=False)
class Imputations:
    """Terms are worked out from the completed variables, so a derived term follows its variable."""

    cohort: Cohort
    encoding: Encoding
    columns_of: Callable[[Cohort], Columns]
    rows: Ints
    values: Floats
    """Of those rows, with shape (imputations, rows, variables)."""

    @cached_property
    def first(self) -> Columns:
        """All patients, as the first imputation completes them."""
        columns = dict(self.cohort.columns)
        for at, own in enumerate(self.encoding.variables):
            columns[own.predictor] = columns[own.predictor].copy()
            columns[own.predictor][self.rows] = self.values[0, :, at]
        return self.columns_of(replace(self.cohort, columns=columns))

    @cached_property
    def _stacked(self) -> Columns:
        rows = np.tile(self.rows, len(self.values))
        columns = {predictor: values[rows] for predictor, values in self.cohort.columns.items()}
        columns |= {own.predictor: self.values[..., at].ravel() for at, own in enumerate(self.encoding.variables)}
        patient_ids = tuple(self.cohort.patient_ids[row] for row in self.rows) * len(self.values)
        dvhs = {wanted: own[rows] for wanted, own in self.cohort.dvhs.items()}
        return self.columns_of(replace(self.cohort, patient_ids=patient_ids, columns=columns, dvhs=dvhs, maps={}))

    def designs(self, inputs: Inputs, others: Floats) -> Iterator[Floats]:
        """`others`, with each imputation's values in the rows. It has shape (glands, patients, terms)."""
        own = self._stacked.matrix(inputs).reshape(inputs.glands, len(self.values), len(self.rows), len(inputs.terms))
        for completed in own.swapaxes(0, 1):
            design = others.copy()
            design[:, self.rows] = completed
            yield design

    def logits(self, model: Fitted, index: Ints) -> Floats:
        """Of each patient's mean risk. A network, which is slow, sees only the first imputation."""
        logits, chosen = model.logit(Rows(self.first, index)), np.flatnonzero(np.isin(self.rows, index))
        if chosen.size and not model.inputs().maps:
            stacked = (np.arange(len(self.values))[:, None] * len(self.rows) + chosen).ravel()
            each = model.logit(Rows(self._stacked, stacked)).reshape(len(self.values), -1)
            logits[np.searchsorted(index, self.rows[chosen])] = np.log(
                expit(each).sum(axis=0) / expit(-each).sum(axis=0)
            )
        return logits
