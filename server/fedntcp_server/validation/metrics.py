"""From released sums and groups to the metrics of results.json. A site's and the pooled ones are made alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedntcp_common.arrays import Floats
from fedntcp_common.protocol.grouping import MIN_GROUPS_FOR_CURVES, Group
from fedntcp_common.protocol.scoring import Performance, ScoreSums
from fedntcp_common.statistics.calibration import CalibrationFit
from fedntcp_common.statistics.links import expit, logit
from fedntcp_server.results import (
    CalibrationCurve,
    CalibrationGroup,
    Confusion,
    DecisionCurve,
    Metrics,
    PairedTest,
    RocCurve,
)
from fedntcp_server.validation.intervals import Z, on_log_scale, on_logit_scale, two_sided_p, wald, wilson

FEW_RISKS_REASON = "Withheld: the model gives so few different risks that its metrics would give away a small count."
_SLICES = 16
_AT_THRESHOLD = ("confusion", "accuracy", "sensitivity", "specificity", "precision", "f1")
_FROM_GROUPS = ("groups", "roc", "decision_curve")


@dataclass(frozen=True)
class Grouping:
    groups: tuple[Group, ...]
    """From the lowest risk to the highest."""
    at_threshold: bool
    """Whether the study's threshold is one of the boundaries."""


def metrics_of(performance: Performance, grouping: Grouping | None, threshold: float) -> Metrics:
    metrics = _from_sums(performance.sums)
    metrics.auc, metrics.auc_se = performance.auc, math.sqrt(performance.auc_variance)
    if 0 < metrics.auc < 1 and metrics.auc_se > 0:
        metrics.auc_ci = on_logit_scale(metrics.auc, metrics.auc_se)
    else:
        metrics.explain("DeLong's variance is zero: the risks are all equal, or they separate the outcomes.", "auc_ci")
    _add_calibration(metrics, performance.calibration)
    if grouping is None:
        return metrics.explain("A subgroup releases no groups of patients.")
    if grouping.at_threshold:
        _add_confusion(metrics, grouping.groups, threshold)
    else:
        reason = "Withheld: the table at the threshold has a small cell, or would give one away by subtraction."
        metrics.explain(reason, *_AT_THRESHOLD)
    if len(grouping.groups) >= MIN_GROUPS_FOR_CURVES:
        _add_curves(metrics, grouping.groups, threshold if grouping.at_threshold else None)
    else:
        metrics.explain("The risks do not fall into three groups with enough events and non-events.", *_FROM_GROUPS)
    return metrics


def paired_test(difference: float, variance: float) -> PairedTest:
    if variance < 1e-14:
        return PairedTest(difference=difference, reason="The two models rank the patients alike.")
    se = math.sqrt(variance)
    z = difference / se
    return PairedTest(difference=difference, se=se, ci=wald(difference, se), z=z, p_value=two_sided_p(z))


def _from_sums(sums: ScoreSums) -> Metrics:
    n = sums.patients

    def mean_and_se(total: Floats) -> tuple[float, float]:
        return total[0] / n, math.sqrt(max(total[1] - total[0] ** 2 / n, 0) / (n - 1) / n)

    brier, log_loss = mean_and_se(sums.brier), mean_and_se(sums.log_loss)
    expected = float(sums.risk[0])
    metrics = Metrics(
        n=round(n),
        events=round(sums.events),
        expected_events=expected,
        brier=brier[0],
        brier_ci=on_log_scale(*brier),
        log_loss=log_loss[0],
        log_loss_ci=on_log_scale(*log_loss),
    )
    if expected < 1e-9:
        return metrics.explain("The model expects no events.", "oe_ratio")
    ratio = metrics.oe_ratio = sums.events / expected
    # The delta method for a ratio of two sums, both of which vary with the sample.
    residual_squares = sums.events - 2 * ratio * sums.event_risk + ratio**2 * sums.risk[1]
    metrics.oe_ratio_ci = on_log_scale(ratio, math.sqrt(max(residual_squares, 0) * n / (n - 1)) / expected)
    return metrics


def _add_calibration(metrics: Metrics, fits: Sequence[CalibrationFit]) -> None:
    for fit in fits:
        if fit.basis.shape == "intercept":
            metrics.citl, metrics.citl_se = fit.coefficients[0] - fit.basis.centre, math.sqrt(fit.covariance[0][0])
            metrics.citl_ci = wald(metrics.citl, metrics.citl_se)
            continue
        if fit.basis.shape == "line":
            metrics.slope = fit.coefficients[1] / fit.basis.scale
            metrics.slope_se = math.sqrt(fit.covariance[1][1]) / fit.basis.scale
            metrics.slope_ci = wald(metrics.slope, metrics.slope_se)
        logits = fit.basis.centre + fit.basis.scale * np.linspace(-2, 2, 41)
        fitted, margin = fit.logit(logits), Z * fit.logit_se(logits)
        predicted, observed, lower, upper = expit([logits, fitted, fitted - margin, fitted + margin]).round(6).tolist()
        metrics.calibration_curve = CalibrationCurve(
            shape=fit.basis.shape, predicted=predicted, observed=observed, lower=lower, upper=upper
        )
    if missing := [name for name in ("citl", "slope", "calibration_curve") if getattr(metrics, name) is None]:
        metrics.explain("Undefined: the risks are all equal, or they separate the outcomes.", *missing)


def _add_confusion(metrics: Metrics, groups: Sequence[Group], threshold: float) -> None:
    positive = [group for group in groups if group.mean_risk >= threshold - 1e-11]
    tp, events = sum(group.events for group in positive), sum(group.events for group in groups)
    fp = sum(group.patients for group in positive) - tp
    patients = sum(group.patients for group in groups)
    fn, tn = events - tp, patients - events - fp
    metrics.confusion = Confusion(tp=tp, fp=fp, tn=tn, fn=fn)
    metrics.accuracy, metrics.accuracy_ci = (tp + tn) / patients, wilson(tp + tn, patients)
    metrics.sensitivity, metrics.sensitivity_ci = tp / events, wilson(tp, events)
    metrics.specificity, metrics.specificity_ci = tn / (tn + fp), wilson(tn, tn + fp)
    metrics.precision, metrics.precision_ci = tp / (tp + fp), wilson(tp, tp + fp)
    # F1 is 2J / (1 + J) of the Jaccard index J, which is a plain proportion.
    low, high = (2 * limit / (1 + limit) for limit in wilson(tp, tp + fp + fn))
    metrics.f1, metrics.f1_ci = 2 * tp / (2 * tp + fp + fn), (low, high)


def _add_curves(metrics: Metrics, groups: Sequence[Group], known_boundary: float | None) -> None:
    metrics.groups = [
        CalibrationGroup(
            n=group.patients,
            events=group.events,
            mean_risk=group.mean_risk,
            observed=group.events / group.patients,
            observed_ci=wilson(group.events, group.patients),
        )
        for group in groups
    ]
    events, others, risks = np.array([(g.events, g.patients - g.events, g.mean_risk) for g in reversed(groups)]).T
    metrics.roc = RocCurve(
        false_positive_rate=(np.r_[0, np.cumsum(others)] / others.sum()).tolist(),
        sensitivity=(np.r_[0, np.cumsum(events)] / events.sum()).tolist(),
    )
    # Groups are released without their boundaries, so each is taken to end halfway to the next, on the logit scale.
    centres = logit(risks.clip(1e-12, 1 - 1e-12))
    ends = np.r_[2 * centres[0] - centres[1], (centres[1:] + centres[:-1]) / 2, 2 * centres[-1] - centres[-2]]
    if known_boundary is not None:
        ends[np.sum(risks >= known_boundary - 1e-11)] = logit(known_boundary)
    thresholds = np.arange(1, 100) / 100
    # Within a group the odds rise with the logit. Spreading events evenly would show harm at high thresholds.
    edges = np.linspace(ends[:-1], ends[1:], _SLICES + 1, axis=1)
    rates = expit((edges[:, 1:] + edges[:, :-1]) / 2 + (np.log(events / others) - centres)[:, None]).clip(
        1e-9, 1 - 1e-9
    )
    slices = (
        counts[:, None] * own / own.sum(axis=1, keepdims=True) for counts, own in ((events, rates), (others, 1 - rates))
    )
    tp, fp = (
        np.interp(-logit(thresholds), -np.r_[ends[0], edges[:, 1:].ravel()], np.r_[0, np.cumsum(own)]) for own in slices
    )
    odds, patients = thresholds / (1 - thresholds), (events + others).sum()
    metrics.decision_curve = DecisionCurve(
        threshold=thresholds.tolist(),
        model=((tp - fp * odds) / patients).round(6).tolist(),
        treat_all=((events.sum() - others.sum() * odds) / patients).round(6).tolist(),
    )
