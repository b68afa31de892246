"""Fitting an intercept, and perhaps a slope, to a model's scores.

For a model that learned from these patients, the slope has a weak ridge, so that it exists under separation. Nor can
it turn the model upside down, which noise in an inner cross-validation would otherwise do now and then.
"""

from dataclasses import dataclass

import numpy as np

from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.models.recalibration import LinearRecalibration
from fedntcp_common.procedures.fit import Fit
from fedntcp_common.procedures.scaling import require_both_outcomes
from fedntcp_common.procedures.totals import Totals
from fedntcp_common.protocol.requests.likelihood import RecalibrationStart
from fedntcp_common.protocol.requests.scoring import RecalibrationTotals
from fedntcp_common.statistics import exact
from fedntcp_common.statistics.calibration import CalibrationBasis, bases

LEARNED_RIDGE = 0.1
LEAST_SLOPE = 0.05
"""Both are for the slope per standard deviation of the scores."""


@dataclass(frozen=True)
class Recalibrating:
    basis: CalibrationBasis
    patients: int
    events: int
    with_slope: bool
    learned: bool

    def begin(self) -> Fit:
        columns = self.basis.columns
        start = np.array([exact.log_odds(self.events, self.patients), 0])[:columns]
        penalty = np.array([0, LEARNED_RIDGE if self.learned else 0.0])[:columns]
        variance = self.events * (1 - self.events / self.patients)
        return Fit.starting_at(start, np.eye(columns) * variance, penalty, with_information=True)

    def result(self, fit: Fit) -> LinearRecalibration:
        level, factor = fit.coefficients[0], 1.0
        if self.basis.shape == "line":
            factor = fit.coefficients[1] / self.basis.scale
            if self.learned and fit.coefficients[1] < LEAST_SLOPE:
                level, factor = exact.log_odds(self.events, self.patients), LEAST_SLOPE / self.basis.scale
        return LinearRecalibration(
            method="platt" if self.with_slope else "intercept",
            intercept=level - factor * self.basis.centre,
            slope=factor,
        )


async def recalibrating_of(totals: Totals, start: RecalibrationStart, spec: ModelSpec) -> Recalibrating:
    sums = await totals.total(RecalibrationTotals(part=start.part, model=start.model, scores=start.scores))
    require_both_outcomes(totals.min_count, sums.patients, sums.events)
    with_slope = spec.recalibrate == "platt"
    basis = bases(sums.patients, sums.events, *sums.logit)[: 1 + with_slope][-1]
    learned = not isinstance(spec, PublishedSpec)
    return Recalibrating(basis, round(sums.patients), round(sums.events), with_slope, learned)
