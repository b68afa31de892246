"""Means and standard deviations of terms over the federation."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from fedntcp_common.procedures.totals import FitError, Totals
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.training import Moments, MomentSums
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.inputs import Inputs


@dataclass(frozen=True)
class Scaling:
    inputs: Inputs
    patients: int
    events: int
    means: Floats
    sds: Floats
    """Over n, not n - 1; zero for a constant."""
    screened: tuple[str, ...] = ()
    """The terms that were checked for rareness together with these."""

    @classmethod
    def of(cls, inputs: Inputs, sums: MomentSums) -> "Scaling":
        patients = max(sums.patients, 1)
        means = sums.sums / patients
        variances = sums.squares / patients - means * means
        sds = np.sqrt(np.where(variances > 1e-13 * (means * means) + 1e-14 / patients, variances, 0))
        return cls(inputs, round(sums.patients), round(sums.events), means, sds)

    @property
    def scales(self) -> Floats:
        return np.where(self.sds > 0, self.sds, 1)

    def only(self, terms: tuple[str, ...]) -> "Scaling":
        index = self._index(terms)
        return Scaling(
            self.inputs.only(terms), self.patients, self.events, self.means[index], self.sds[index], self.screened
        )

    def without(self, terms: Container[str]) -> "Scaling":
        return self.only(self.inputs.without(terms).terms)

    def updated(self, other: "Scaling") -> "Scaling":
        """With the counts of `other`, and its values for the terms that it has."""
        means, sds, index = self.means.copy(), self.sds.copy(), self._index(other.inputs.terms)
        means[index], sds[index] = other.means, other.sds
        return Scaling(self.inputs, other.patients, other.events, means, sds)

    def _index(self, terms: tuple[str, ...]) -> list[int]:
        position = {term: index for index, term in enumerate(self.inputs.terms)}
        return [position[term] for term in terms]


async def training_scaling(totals: Totals, inputs: Inputs, part: Part) -> Scaling:
    scaling = Scaling.of(inputs, await totals.total(Moments(part=part, inputs=inputs)))
    require_both_outcomes(totals.min_count, scaling.patients, scaling.events)
    return scaling


def require_both_outcomes(min_count: int, patients: float, events: float) -> None:
    if min(events, patients - events) < min_count:
        raise FitError(f"there are fewer than {min_count} events or non-events to train on. Add sites or patients")
