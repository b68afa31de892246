"""Calibration, ROC and decision curves. All three follow from the calibration model and the distribution of risks.

The outcomes enter only through that model, so the curves disclose nothing further and need no groups of events.
"""

import math

import numpy as np

from fedntcp_common.protocol.requests.scoring import Performance
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.calibration import CalibrationFit
from fedntcp_common.statistics.links import expit, logit
from fedntcp_common.statistics.newton import NoMaximumError, fit_locally
from fedntcp_common.statistics.ranks import share_below
from fedntcp_server.results import CalibrationCurve, DecisionCurve, Metrics, RocCurve
from fedntcp_server.validation.intervals import Z

_QUANTILES = 400
_POINTS = 41
_FEWEST_THRESHOLDS = 10


def add_curves(metrics: Metrics, performance: Performance) -> None:
    fits = [fit for fit in performance.calibration if fit.basis.shape != "intercept"]
    if not fits or len(performance.group_logits) < 2:
        return
    fit, means, sums = fits[-1], np.array(performance.group_logits), performance.sums
    logits = _smoothed(means)
    rate = sums.events / sums.patients
    risks = _matched(fit.logit(logits), logits, rate)
    metrics.calibration_curve = _calibration(fit, np.linspace(means[0], means[-1], _POINTS))
    metrics.roc = _roc(_matched(logit(risks.clip(1e-9, 1 - 1e-9)), logits, rate, performance.auc))
    metrics.decision_curve = _decision(fit, logits, risks, _thresholds(*expit(means[[0, -1]])), sums.patients)


def _smoothed(means: Floats) -> Floats:
    """Evenly spaced quantiles, on straight lines through the groups' means. Patients with one risk stay tied."""
    ends = 1.5 * means[[0, -1]] - 0.5 * means[[1, -2]]
    shares = np.r_[0, (np.arange(len(means)) + 0.5) / len(means), 1]
    return np.interp((np.arange(_QUANTILES) + 0.5) / _QUANTILES, shares, np.r_[ends[0], means, ends[1]])


def _matched(calibrated: Floats, order: Floats, rate: float, auc: float | None = None) -> Floats:
    """The risks, shifted to the observed event rate and, for a ROC curve, tilted so that its area is the AUC."""
    ranks, offset = share_below(order, order) - 0.5, calibrated.clip(-12, 12)
    design, events = np.ones((len(order), 1)), np.full(len(order), rate)
    if auc is not None and ranks.any():
        design = np.column_stack([design, ranks / ranks.std()])
        events += ranks * (auc - 0.5) * rate * (1 - rate) / ranks.var()
    try:
        return expit(offset + design @ fit_locally(design, events, offset).coefficients)
    except NoMaximumError:  # an AUC of almost 1, which the risks come close to as they are
        return expit(offset)


def _calibration(fit: CalibrationFit, logits: Floats) -> CalibrationCurve:
    fitted, margin = fit.logit(logits), Z * fit.logit_se(logits)
    predicted, observed, lower, upper = map(_listed, expit([logits, fitted, fitted - margin, fitted + margin]))
    assert fit.basis.shape != "intercept"
    return CalibrationCurve(shape=fit.basis.shape, predicted=predicted, observed=observed, lower=lower, upper=upper)


def _roc(risks: Floats) -> RocCurve:
    false, true = (np.r_[0, np.cumsum(own[::-1])] / own.sum() for own in (1 - risks, risks))
    points = np.unique(np.searchsorted(false + true, np.linspace(0, false[-1] + true[-1], _POINTS)))
    return RocCurve(smoothed=True, false_positive_rate=_listed(false[points]), sensitivity=_listed(true[points]))


def _thresholds(low: float, high: float) -> Floats:
    """Hundredths, or finer steps where the risks lie close together."""
    decimals = min(max(2, math.ceil(math.log10(_FEWEST_THRESHOLDS / max(high - low, 1e-9)))), 9)
    steps = 10**decimals
    first, last = np.clip([math.floor(low * steps), math.ceil(high * steps)], 1, steps - 1)
    return np.asarray(np.arange(first, last + 1) / steps)


def _decision(fit: CalibrationFit, logits: Floats, risks: Floats, thresholds: Floats, patients: float) -> DecisionCurve:
    """The band adds the calibration model's variance, by the delta method, to that from sampling the patients."""
    odds = thresholds / (1 - thresholds)
    treated = logits >= logit(thresholds)[:, None]
    benefits = treated * (risks - (1 - risks) * odds[:, None])
    gradients = (1 + odds[:, None]) * (treated * risks * (1 - risks)) @ fit.basis.design(logits) / len(logits)
    variances = np.vecdot(gradients @ np.array(fit.covariance), gradients) + benefits.var(axis=1) / patients
    benefit, margin = benefits.mean(axis=1), Z * np.sqrt(variances)
    return DecisionCurve(
        smoothed=True,
        threshold=thresholds.tolist(),
        model=_listed(benefit),
        lower=_listed(benefit - margin),
        upper=_listed(benefit + margin),
        treat_all=_listed(risks.mean() - (1 - risks.mean()) * odds),
    )


def _listed(values: Floats) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]
