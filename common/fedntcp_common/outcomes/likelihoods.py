"""Each family's log-likelihood and its derivatives, in a site's own patients.

A fit's coefficients are the family's own parameters and then one slope for each term. The slopes give each patient a
linear predictor, without an intercept.
"""

from typing import NamedTuple

import numpy as np

from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh
from fedntcp_common.outcomes.observed import Grades, Times
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.statistics.links import expit
from fedntcp_common.statistics.newton import Likelihood, log_likelihoods
from fedntcp_common.statistics.survival import RiskSets


class Gradients(NamedTuple):
    """Each has a row for each fit. A value is not finite where the parameters are impossible."""

    values: Floats
    own: Floats
    by_patient: Floats
    """With respect to each linear predictor."""


class Curvature(NamedTuple):
    information: Floats
    weights: Floats
    """How much of it each patient carries."""
    trend_score: Floats
    """Only with `trend`. The information then also has a row for each term's trend."""


class PatientLikelihood:
    def gradients(self, own: Floats, linear: Floats, inside: Bools) -> Gradients:
        """Of many fits at once. `inside` says which patients each fit has."""
        raise NotImplementedError

    def curvature(self, own: Floats, linear: Floats, design: Floats, trend: bool = False) -> Curvature:
        """Of one fit to all patients. With `trend`, each slope may also change with time, or from grade to grade."""
        raise NotImplementedError


class Logistic(PatientLikelihood):
    def __init__(self, event: Bools) -> None:
        self._event = event

    def gradients(self, own: Floats, linear: Floats, inside: Bools) -> Gradients:
        risks = expit(logits := own + linear)
        residuals = (self._event - risks) * inside
        values = (log_likelihoods(logits, risks, self._event) * inside).sum(axis=1)
        return Gradients(values, residuals.sum(axis=1, keepdims=True), residuals)

    def curvature(self, own: Floats, linear: Floats, design: Floats, trend: bool = False) -> Curvature:
        risks = expit(own + linear)
        weights = risks * (1 - risks)
        return Curvature(_products(np.column_stack([np.ones_like(risks), design]), weights), weights, np.zeros(0))


class Cox(PatientLikelihood):
    """The partial likelihood within the site. The trend is in time / (time + horizon)."""

    def __init__(self, times: Times, cause: int) -> None:
        self._sets = RiskSets(times.time, times.status == cause)
        self._clock = self._sets.times / (self._sets.times + times.horizon)

    def gradients(self, own: Floats, linear: Floats, inside: Bools) -> Gradients:
        sets, linear = self._sets, linear - linear.max(axis=1, keepdims=True)
        counted = inside.take(sets.events, axis=1).astype(float)
        ratios, shares = np.exp(linear) * inside, sets.tie_shares(counted)
        sums = np.where(counted, sets.sums(ratios, shares), 1)
        residuals = -ratios * sets.accumulated(counted / sums, shares)
        residuals[:, sets.events] += counted
        return Gradients(np.vecdot(counted, linear.take(sets.events, axis=1) - np.log(sums)), own, residuals)

    def curvature(self, own: Floats, linear: Floats, design: Floats, trend: bool = False) -> Curvature:
        sets, ratios = self._sets, np.exp(linear - linear.max())
        shares, design = sets.tie_shares(np.ones(len(sets.events))), design - design.mean(axis=0)
        sums = sets.sums(ratios, shares)
        means = (sets.sums(design.T * ratios, shares) / sums).T
        clocks = [self._clock**power for power in range(3 if trend else 1)]
        weights = [ratios * sets.accumulated(clock / sums, shares) for clock in clocks]
        blocks = [_products(design, own) - _products(means, clock) for own, clock in zip(weights, clocks, strict=True)]
        information = np.block([blocks[:2], blocks[1:]]) if trend else blocks[0]
        return Curvature(information, weights[0], self._clock @ (design[sets.events] - means))


class Weibull(PatientLikelihood):
    """log H(t) = level + shape * log(t / horizon) + linear predictor, which is concave. The trend is in the shape."""

    def __init__(self, times: Times, cause: int) -> None:
        self._event = times.status == cause
        self._log_time = np.log(times.time / times.horizon)
        self._constant = -np.log(times.time)

    def gradients(self, own: Floats, linear: Floats, inside: Bools) -> Gradients:
        level, shape = own.T[:, :, None]
        log_hazards, events = level + shape * self._log_time + linear, self._event & inside
        hazards = np.where(inside, np.exp(log_hazards), 0)
        values = (events * (np.log(shape) + log_hazards + self._constant) - hazards).sum(axis=1)
        residuals = events - hazards
        by_shape = events.sum(axis=1) / shape[:, 0] + residuals @ self._log_time
        return Gradients(values, np.column_stack([residuals.sum(axis=1), by_shape]), residuals)

    def curvature(self, own: Floats, linear: Floats, design: Floats, trend: bool = False) -> Curvature:
        (level, shape), ones = own, np.ones_like(linear)
        hazards, varying = np.exp(level + shape * self._log_time + linear), design[:, : None if trend else 0]
        of_hazard = np.column_stack([ones, self._log_time, design, varying * self._log_time[:, None]])
        of_shape = np.column_stack([0 * ones, ones, 0 * design, varying])
        information = _products(of_hazard, hazards) + _products(of_shape, self._event / shape**2)
        return Curvature(
            information, hazards, (self._event / shape + (self._event - hazards) * self._log_time) @ varying
        )


class ProportionalOdds(PatientLikelihood):
    """logit P(grade >= cut) = the cut's intercept + linear predictor. The trend is in the number of the cut."""

    def __init__(self, grades: Grades, cuts: tuple[int, ...]) -> None:
        self._reached = np.searchsorted(cuts, grades.lowest, side="right")
        self._missed = np.searchsorted(cuts, grades.highest, side="right") + 1
        """The last cut that a patient reached and the first beyond. They count from 1, and the ends are infinite."""
        self._marks = np.eye(len(cuts) + 2)[:, 1:-1]

    def gradients(self, own: Floats, linear: Floats, inside: Bools) -> Gradients:
        chance, (reached, missed), _ = self._parts(own, linear)
        values = np.where(inside, np.log(chance), 0).sum(axis=1) + np.where((np.diff(own) < 0).all(axis=1), 0, np.nan)
        reached, missed = np.where(inside, reached, 0), np.where(inside, missed, 0)
        by_cut = reached @ self._marks[self._reached] - missed @ self._marks[self._missed]
        return Gradients(values, by_cut, reached - missed)

    def curvature(self, own: Floats, linear: Floats, design: Floats, trend: bool = False) -> Curvature:
        _, (reached, missed), risks = (own[..., 0, :] for own in self._parts(own[None], linear[None]))
        varying = design[:, : None if trend else 0]
        lower, upper = (
            np.column_stack([self._marks[cut], design, varying * cut[:, None]]) for cut in (self._reached, self._missed)
        )
        scores = lower * reached[:, None] - upper * missed[:, None]
        bends = reached * (1 - 2 * risks[0]), missed * (1 - 2 * risks[1])
        information = scores.T @ scores - _products(lower, bends[0]) + _products(upper, bends[1])
        weights = (reached - missed) ** 2 - bends[0] + bends[1]
        return Curvature(information, weights, scores[:, len(own) + design.shape[1] :].sum(axis=0))

    def _parts(self, own: Floats, linear: Floats) -> tuple[Floats, Floats, Floats]:
        """The chance of each patient's grade; and at its two cuts, the density over that chance, and the risk."""
        intercepts = np.pad(own, ((0, 0), (1, 1)), constant_values=((0, 0), (np.inf, -np.inf)))
        logits = np.array([intercepts.take(cut, axis=1) + linear for cut in (self._reached, self._missed)])
        risks, complements = expit(logits), expit(-logits)
        chance = risks[0] * complements[1] * -np.expm1(logits[1] - logits[0])
        return chance, risks * complements / chance, risks


def lkb_likelihood(point: Floats, dvhs: DifferentialDvh, event: Bools) -> tuple[Likelihood, Floats]:
    """By (a, b, log n), where risk = Phi(a + b gEUD). With how much of the information each patient carries."""
    from scipy.special import log_ndtr

    a, b, exponent = point[0], point[1], np.exp(-point[2])
    with np.errstate(all="ignore"):
        logs = np.log(np.maximum(dvhs.dose_gy / dvhs.dose_gy[:, -1:], 1e-300))
        powers = dvhs.shares * np.exp(exponent * logs)
        total = powers.sum(axis=1)
        mean, square = np.vecdot(powers, logs) / total, np.vecdot(powers * logs, logs) / total
        geud = dvhs.dose_gy[:, -1] * total ** (1 / exponent)
        rise = np.log(total) / exponent - mean  # of the gEUD's logarithm, with log n
        derivatives = geud, geud * rise, geud * (rise**2 + rise + exponent * (square - mean**2))
    geud, first, second = np.where(geud > 0, derivatives, 0)
    signed = np.where(event, 1, -1) * (probits := a + b * geud)
    values = log_ndtr(signed)
    residuals = np.where(event, 1, -1) * np.exp(-(signed**2) / 2 - values) / np.sqrt(2 * np.pi)
    design, weights = np.column_stack([np.ones_like(geud), geud, b * first]), residuals * (residuals + probits)
    mixed = residuals @ first
    bends = np.array([[0, 0, 0], [0, 0, mixed], [0, mixed, b * residuals @ second]])
    return Likelihood(values.sum(), residuals @ design, _products(design, weights) - bends), weights


def _products(design: Floats, weights: Floats) -> Floats:
    return (design.T * weights) @ design
