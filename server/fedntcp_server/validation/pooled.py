"""Pooled calibration without an outcome per bin: from rounded sums, and a histogram of the logits."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.risk_groups import Cut
from fedntcp_common.protocol.requests.scoring import CalibrationResiduals, Scores, ScoreSums, ScoreTotals
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.calibration import CalibrationBasis, CalibrationFit, bases
from fedntcp_common.statistics.links import expit, logit
from fedntcp_common.statistics.newton import NoMaximumError, fit_locally
from fedntcp_common.study.privacy import metrics_give_table
from fedntcp_server.federation.batching import together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.federation.federation import Federation
from fedntcp_server.federation.histograms import Distribution, distribution


@dataclass(frozen=True)
class PooledScores:
    """How some pooled scores are distributed: their sums, and their outcome-free histogram."""

    part: Part
    scores: Scores
    sums: ScoreSums
    histogram: Distribution
    weighted: bool
    """The outcome is a time to event."""

    @property
    def counts(self) -> Floats:
        return self.histogram.counts

    @property
    def level_cuts(self) -> list[Cut]:
        """The boundaries between the risks, if those are so few that the metrics give away their table."""
        occupied = np.flatnonzero(self.counts)
        if not metrics_give_table(len(occupied), round(self.sums.patients)):
            return []
        edges = self.histogram.request.edges()[occupied[1:] - 1]
        return [Cut(name=self.scores.name, logit=edge) for edge in edges]

    @cached_property
    def bases(self) -> list[CalibrationBasis]:
        return bases(self.sums.patients, self.sums.events, *self.sums.logit)

    def approximate(self, basis: CalibrationBasis) -> Floats:
        """The coefficients of a calibration model, worked out here without a round.

        The outcomes enter the fit of an intercept or a line only through their count and their summed logit. Any
        events per bin with those two sums therefore give the fit, up to the histogram's resolution.
        """
        centred = self.histogram.centres - np.average(self.histogram.centres, weights=self.counts)
        rate = self.sums.events / self.sums.patients
        trend = (self.sums.event_logit - rate * self.sums.logit[0]) / max(self.counts @ centred**2, 1e-30)
        events = self.counts * (rate + trend * centred)
        coefficients: Floats = np.r_[logit(rate), np.zeros(basis.columns - 1)]
        with suppress(NoMaximumError):
            design = basis.design(self.histogram.centres)[:, :2]
            coefficients[:2] = fit_locally(
                design, events, basis.offset(self.histogram.centres), self.counts
            ).coefficients
        return coefficients

    @cached_property
    def calibrated_logits(self) -> Floats:
        """Of the event rate in each bin of the histogram, by the calibration line."""
        basis = self.bases[:2][-1]
        return basis.design(self.histogram.centres) @ self.approximate(basis)


async def pooled_scores_of(consortium: Consortium, part: Part, scores: Scores) -> PooledScores:
    sums = await consortium.federation.total(ScoreTotals(part=part, scores=scores))
    basis = bases(sums.patients, sums.events, *sums.logit)[0]
    min_count = max(consortium.join_replies[site].min_count for site in part.sites)
    if len(part.sites) == 1:  # a group of sites, in which bins of `min_count` could tie most pairs
        min_count = min(min_count, max(round(sums.patients) // 8 + 1, 2))
    return PooledScores(
        part,
        scores,
        sums,
        await distribution(consortium.federation, part, scores, basis.centre, basis.scale, min_count),
        bool(consortium.study.endpoint.horizon),
    )


async def pooled_calibration(federation: Federation, pooled_scores: PooledScores) -> tuple[CalibrationFit, ...]:
    """Those of the calibration models that have a maximum."""
    return tuple(
        filter(None, await together(_calibrate(federation, pooled_scores, basis) for basis in pooled_scores.bases))
    )


async def _calibrate(
    federation: Federation, pooled_scores: PooledScores, basis: CalibrationBasis
) -> CalibrationFit | None:
    """The outcomes enter the fit only through the residuals' sums at any one point. The histogram gives the rest."""
    occupied = pooled_scores.counts > 0
    counts, logits, start = (
        pooled_scores.counts[occupied],
        pooled_scores.histogram.centres[occupied],
        pooled_scores.approximate(basis),
    )
    design, offset = basis.design(logits), basis.offset(logits)
    risks = expit(offset + design @ start)
    weights = counts * risks * (1 - risks) / counts.sum()
    with suppress(NoMaximumError, np.linalg.LinAlgError):
        directions = np.linalg.inv(np.linalg.cholesky((design.T * weights) @ design)).T
        request = CalibrationResiduals(
            part=pooled_scores.part,
            scores=pooled_scores.scores,
            basis=basis,
            coefficients=start,
            directions=directions,
            weighted=pooled_scores.weighted,
        )
        sums = await federation.total(request)
        events = counts * risks + weights * (design @ directions @ sums.residuals)
        newton = fit_locally(design, events, offset, counts)
        covariance = newton.covariance
        if request.weighted and covariance is not None:  # the sandwich, since weights are not patients
            influence = covariance @ np.linalg.inv(directions).T
            covariance = influence @ sums.products @ influence.T
        return CalibrationFit.of(basis, newton.coefficients, covariance)
    return None
