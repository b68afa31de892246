"""From released sums and groups to the metrics of results.json. A site's and the pooled ones are made alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedntcp_common.protocol.requests.risk_groups import Group
from fedntcp_common.protocol.requests.scoring import HorizonSums, Performance, ScoreSums
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.calibration import CalibrationFit
from fedntcp_server.results import CalibrationGroup, Confusion, Metrics, PairedTest
from fedntcp_server.validation.curves import add_curves
from fedntcp_server.validation.intervals import (
    on_log_scale,
    on_logit_scale,
    proportion_interval,
    two_sided_p,
    wald,
    wilson,
)

FEW_RISKS_REASON = "Withheld: the model gives so few different risks that its metrics would give away a small count."
UNGROUPED_REASON = "Groups of patients are released only for all patients and the study's own outcome."
_AT_THRESHOLD = ("confusion", "accuracy", "sensitivity", "specificity", "precision", "f1")
_LARGEST_VARIANCE = 1e6
_CALIBRATION = ("citl", "slope", "calibration_curve", "roc", "decision_curve")


@dataclass(frozen=True)
class Grouping:
    groups: tuple[Group, ...]
    """From the lowest risk to the highest."""
    below_threshold: int | None
    """How many of them lie below the study's threshold, if that is one of the boundaries."""
    for_calibration: bool = True
    """If not, the threshold is the only boundary."""


def metrics_of(performance: Performance, grouping: Grouping | None) -> Metrics:
    metrics = _from_sums(performance.sums, performance.horizon)
    metrics.auc, metrics.auc_se = performance.auc, performance.auc_se
    if 0 < metrics.auc < 1 and metrics.auc_se > 0:
        metrics.auc_ci = on_logit_scale(metrics.auc, metrics.auc_se)
    else:
        metrics.explain("DeLong's variance is zero: the risks are all equal, or they separate the outcomes.", "auc_ci")
    # Such a fit rests on risks that are all but 0 or 1, and says nothing.
    fits = tuple(fit for fit in performance.calibration if max(map(max, fit.covariance)) < _LARGEST_VARIANCE)
    performance = performance.model_copy(update={"calibration": fits})
    _add_calibration(metrics, fits)
    if performance.horizon:
        _add_horizon(metrics, performance.horizon, performance.sums.patients)
    add_curves(metrics, performance)
    if missing := [name for name in _CALIBRATION if getattr(metrics, name) is None]:
        metrics.explain(
            "Undefined: the risks are all equal or too close to 0 and 1, or they separate the outcomes.", *missing
        )
    if grouping is None:
        return metrics.explain(UNGROUPED_REASON)
    if performance.horizon:
        metrics.explain("With censoring, the decision curve shows what a threshold would do.", *_AT_THRESHOLD)
    elif grouping.below_threshold is not None:
        _add_confusion(
            metrics, grouping.groups[: grouping.below_threshold], grouping.groups[grouping.below_threshold :]
        )
    else:
        reason = "Withheld: the table at the threshold has a small cell, or would give one away by subtraction."
        metrics.explain(reason, *_AT_THRESHOLD)
    if not grouping.for_calibration:
        return metrics.explain("Apparent performance releases no groups of patients.", "groups")
    if len(grouping.groups) < 2:
        return metrics.explain("The risks do not fall into groups with enough events and non-events.", "groups")
    metrics.groups = [
        CalibrationGroup(
            n=group.patients,
            events=group.events,
            mean_risk=group.mean_risk,
            observed=group.rate,
            observed_ci=proportion_interval(*group.observed)
            if group.observed
            else wilson(group.events, group.patients),
        )
        for group in grouping.groups
    ]
    return metrics


def paired_test(difference: float, se: float) -> PairedTest:
    if se < 1e-7:
        return PairedTest(difference=difference, reason="The two models rank the patients alike.")
    z = difference / se
    return PairedTest(difference=difference, se=se, ci=wald(difference, se), z=z, p_value=two_sided_p(z))


def _from_sums(sums: ScoreSums, horizon: HorizonSums | None) -> Metrics:
    n = sums.patients

    brier, log_loss = _mean_and_se(sums.brier, n), _mean_and_se(sums.log_loss, n)
    expected = float(sums.risk[0])
    metrics = Metrics(
        n=round(n),
        events=round((horizon or sums).events),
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
    errors, squares = (horizon.residual_squares, horizon.observed[1]) if horizon else (sums.brier[0], sums.events)
    residual_squares = ratio * errors + (1 - ratio) * (squares - ratio * sums.risk[1])
    metrics.oe_ratio_ci = on_log_scale(ratio, math.sqrt(max(residual_squares, 0) * n / (n - 1)) / expected)
    return metrics


def _mean_and_se(moments: Floats, patients: float) -> tuple[float, float]:
    return moments[0] / patients, math.sqrt(max(moments[1] - moments[0] ** 2 / patients, 0) / (patients - 1) / patients)


def _add_horizon(metrics: Metrics, sums: HorizonSums, patients: float) -> None:
    """The slope is that of the hazard, as time-to-event papers give it. It and the C index compare within sites."""
    metrics.observed_risk, se = _mean_and_se(sums.observed, patients)
    metrics.observed_risk_ci = proportion_interval(metrics.observed_risk, se)
    metrics.slope = metrics.slope_se = metrics.slope_ci = None
    if sums.slope[1] > 1 / _LARGEST_VARIANCE:
        metrics.slope, metrics.slope_se = sums.slope[0] / sums.slope[1], sums.slope[1] ** -0.5
        metrics.slope_ci = wald(metrics.slope, metrics.slope_se)
    total, weight, variance = sums.c_index
    if weight and variance > 0 and 0 < total < weight:
        metrics.c_index, metrics.c_index_se = total / weight, math.sqrt(variance) / weight
        metrics.c_index_ci = on_logit_scale(metrics.c_index, metrics.c_index_se)
    else:
        metrics.explain("Undefined: the risks are all equal, or they order the events without a fault.", "c_index")


def _add_calibration(metrics: Metrics, fits: Sequence[CalibrationFit]) -> None:
    for fit in fits:
        if fit.basis.shape == "intercept":
            metrics.citl, metrics.citl_se = fit.coefficients[0] - fit.basis.centre, math.sqrt(fit.covariance[0][0])
            metrics.citl_ci = wald(metrics.citl, metrics.citl_se)
        elif fit.basis.shape == "line":
            metrics.slope = fit.coefficients[1] / fit.basis.scale
            metrics.slope_se = math.sqrt(fit.covariance[1][1]) / fit.basis.scale
            metrics.slope_ci = wald(metrics.slope, metrics.slope_se)


def _add_confusion(metrics: Metrics, negative: Sequence[Group], positive: Sequence[Group]) -> None:
    fn, tp = (sum(group.events for group in side) for side in (negative, positive))
    tn, fp = (sum(group.patients - group.events for group in side) for side in (negative, positive))
    events, patients = tp + fn, tp + fn + tn + fp
    metrics.confusion = Confusion(tp=tp, fp=fp, tn=tn, fn=fn)
    metrics.accuracy, metrics.accuracy_ci = (tp + tn) / patients, wilson(tp + tn, patients)
    metrics.sensitivity, metrics.sensitivity_ci = tp / events, wilson(tp, events)
    metrics.specificity, metrics.specificity_ci = tn / (tn + fp), wilson(tn, tn + fp)
    metrics.precision, metrics.precision_ci = tp / (tp + fp), wilson(tp, tp + fp)
    # F1 is 2J / (1 + J) of the Jaccard index J, which is a plain proportion.
    low, high = (2 * limit / (1 + limit) for limit in wilson(tp, tp + fp + fn))
    metrics.f1, metrics.f1_ci = 2 * tp / (2 * tp + fp + fn), (low, high)
