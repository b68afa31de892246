"""Pooled performance without an outcome per bin: exact calibration, and the AUC and its variance from mid-ranks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedntcp_common.arrays import Floats
from fedntcp_common.privacy import FEW_RISKS
from fedntcp_common.protocol.grouping import Cut, Group
from fedntcp_common.protocol.ranking import EventRanks, Placements, Steps
from fedntcp_common.protocol.request import Part
from fedntcp_common.protocol.scoring import CalibrationStep, Performance, Scores, ScoreSums, ScoreTotals
from fedntcp_common.statistics.calibration import CalibrationBasis, CalibrationFit, bases
from fedntcp_common.statistics.links import expit, logit
from fedntcp_common.statistics.newton import Newton, NoMaximumError, fit_locally, likelihood
from fedntcp_common.statistics.ranks import delong_variance
from fedntcp_server.batching import both, together
from fedntcp_server.consortium import Consortium
from fedntcp_server.federation import Federation
from fedntcp_server.histograms import Distribution, distribution
from fedntcp_server.results import Metrics
from fedntcp_server.training.likelihood import maximise
from fedntcp_server.validation.metrics import Grouping, metrics_of

MOST_LOST_ORDER = 0.15
"""If merged bins tie more of the pairs, the AUC can be off by half its standard error."""


@dataclass(frozen=True)
class Spread:
    """How some pooled scores are distributed: their sums, and their outcome-free histogram."""

    part: Part
    scores: Scores
    sums: ScoreSums
    histogram: Distribution

    @property
    def counts(self) -> Floats:
        return self.histogram.counts

    @property
    def level_cuts(self) -> list[Cut]:
        """The boundaries between the risks, if there are only two or three. The metrics then give away their table."""
        occupied = np.flatnonzero(self.counts)
        if len(occupied) > FEW_RISKS:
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


async def spread_of(consortium: Consortium, part: Part, scores: Scores) -> Spread:
    sums = await consortium.federation.total(ScoreTotals(part=part, scores=scores))
    basis = bases(sums.patients, sums.events, *sums.logit)[0]
    min_count = max(consortium.standings[site].min_count for site in part.sites)
    return Spread(
        part,
        scores,
        sums,
        await distribution(consortium.federation, part, scores, basis.centre, basis.scale, min_count),
    )


async def auc_and_calibration(federation: Federation, spread: Spread) -> tuple[float, tuple[CalibrationFit, ...]]:
    auc, fits = await both(
        _auc(federation, spread), together(_calibrate(federation, spread, basis) for basis in spread.bases)
    )
    return auc, tuple(fit for fit in fits if fit)


async def _auc(federation: Federation, spread: Spread) -> float:
    ranks = spread.histogram.steps(spread.histogram.below(spread.counts))
    rank_sum = (await federation.total(EventRanks(part=spread.part, ranks=ranks))).events
    events = spread.sums.events
    return float(np.clip((rank_sum - events**2 / 2) / (events * (spread.sums.patients - events)), 0, 1))


async def _calibrate(federation: Federation, spread: Spread, basis: CalibrationBasis) -> CalibrationFit | None:
    design = basis.design(spread.histogram.centres)

    def information(coefficients: Floats) -> Floats:
        logits = basis.offset(spread.histogram.centres) + design @ coefficients
        at = likelihood(design, logits, spread.counts, spread.counts)
        assert at.information is not None
        return at.information + 1e-9 * spread.sums.patients * np.eye(basis.columns)

    start = spread.approximate(basis)
    newton = Newton(start, information(start))
    try:
        await maximise(
            federation,
            newton,
            lambda at: CalibrationStep(part=spread.part, scores=spread.scores, basis=basis, coefficients=at),
        )
    except NoMaximumError:
        return None
    # The information needs no outcome, so the histogram stands in for it where a small site withheld its share.
    covariance = newton.covariance
    if covariance is None:
        covariance = np.asarray(np.linalg.inv(information(newton.coefficients)), float)
    return CalibrationFit.of(basis, newton.coefficients, covariance)


def placement_steps(spread: Spread, groups: Sequence[Group | ScoreSums] = ()) -> Steps:
    """DeLong's placement values for each merged bin, with each group's events spread along the calibration line."""
    totals = np.array([(group.patients, group.events) for group in groups or [spread.sums]], float)
    middle = np.cumsum(spread.counts) - spread.counts / 2
    group = np.searchsorted(np.cumsum(totals[:-1, 0]), middle)
    low, high = np.full((2, len(totals)), [[-80.0], [80.0]])
    for _ in range(30):  # bisects for the shift of each group's logits that gives it its known events
        shift = (low + high) / 2
        events = spread.counts * expit(spread.calibrated_logits + shift[group])
        too_many = np.bincount(group, events, len(totals)) > totals[:, 1]
        low, high = np.where(too_many, low, shift), np.where(too_many, shift, high)
    others = spread.counts - events
    values = np.column_stack(
        [1 - spread.histogram.below(events) / events.sum(), spread.histogram.below(others) / others.sum()]
    )
    return spread.histogram.steps(values)


async def auc_variance(federation: Federation, part: Part, first: Steps, minus: Steps | None = None) -> float:
    """Of one AUC, or of the difference between two."""
    sums = await federation.total(Placements(part=part, first=first, minus=minus))
    return delong_variance(sums.counts, sums.sums, sums.squares)


def pooled_metrics(spread: Spread, performance: Performance, grouping: Grouping | None, threshold: float) -> Metrics:
    metrics = metrics_of(performance, grouping, threshold)
    if spread.histogram.lost_order > MOST_LOST_ORDER:
        metrics.auc = metrics.auc_se = metrics.auc_ci = None
        metrics.reasons.pop("auc_ci", None)
        metrics.explain(f"Too few patients to rank across sites in bins of {spread.histogram.min_count}.", "auc")
    return metrics
