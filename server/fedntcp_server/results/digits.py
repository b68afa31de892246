"""Results hold no more digits than have a meaning. More could be solved for the patients behind them."""

import math

from fedntcp_common.statistics.rounding import decimals_for
from fedntcp_server.results.cohort import CohortTable, Summary
from fedntcp_server.results.metrics import IncidenceCurve, MetaAnalysis, Metrics, PairedTest, Quartiles, Stage
from fedntcp_server.results.models import FitDetails
from fedntcp_server.results.record import Interval, Record
from fedntcp_server.results.study import Results

_INTERVAL_SE = 3.92


def shorten_descriptions(results: Results) -> None:
    """All but the stages and their comparisons. The fits' own numbers stay exact."""
    _shorten_cohort(results.cohort)
    for pool in results.pools.values():
        _round(pool, 1 / math.sqrt(pool.n or 1), "site_effect_cramers_v")
        _to_significant(pool, "site_effect_p_value")
    for pool_curves in results.incidence.values():
        for curve in (pool_curves.pooled, *pool_curves.sites.values()):
            _shorten_curve(curve)
    for model in results.models.values():
        _shorten_fit(model)
    if segmentation := results.segmentation:
        _shorten_losses(segmentation, results.pools["training"].n, "training_loss")
        for site, organs in segmentation.sites.items():
            for summary in (own for organ in organs.values() for _, own in organ if isinstance(own, Summary)):
                _shorten_summary(summary, summary.n or results.sites[site].n)


def shorten_stage(stage: Stage) -> None:
    levels = (metrics for own in stage.subgroups.values() for metrics in own.values())
    for metrics in (stage.pooled, *stage.sites.values(), *levels):
        _shorten_metrics(metrics)
    for meta in stage.meta.values():
        _shorten_meta_analysis(meta)
    for other in stage.grades.values():
        shorten_stage(other)
    for curve in stage.incidence:
        _shorten_curve(curve)
        _to_significant(curve, "mean_risk")
    if repeats := stage.repeats:
        for quartiles in filter(None, (repeats.accuracy, repeats.sensitivity, repeats.specificity)):
            _to_significant(quartiles, *Quartiles.model_fields)


def shorten_test(test: PairedTest) -> None:
    _shorten(test, test.ci, "difference", "ci")
    _to_significant(test, "se", "z", "p_value")


def _shorten_curve(curve: IncidenceCurve) -> None:
    decimals = [decimals_for(min((high - low) / _INTERVAL_SE, 0.1)) for low, high in curve.risk_ci]
    curve.risk = list(map(round, curve.risk, decimals))
    curve.risk_ci = [
        (round(low, own), round(high, own)) for (low, high), own in zip(curve.risk_ci, decimals, strict=True)
    ]


def _shorten_cohort(table: CohortTable) -> None:
    for row in table.rows:
        for summary in (row.overall, row.non_events, row.events, *row.pools.values(), *row.sites.values()):
            _shorten_summary(summary, summary.n)
        patients = row.overall.n or 1
        error = 2 / math.sqrt(patients)  # of a standardised difference between two halves, where it is least
        _round(row, error, "cohens_d", "external_shift")
        row.shift = {site: _rounded(shift, error) for site, shift in row.shift.items()}
        row.spearman = _correlation(row.spearman, patients)
        _to_significant(row, "p_value")
    if matrix := table.correlations:
        patients = max(row.overall.n or 1 for row in table.rows)
        matrix.spearman = [[_correlation(value, patients) for value in line] for line in matrix.spearman]


def _shorten_summary(summary: Summary, patients: int | None) -> None:
    if summary.sd and patients:
        _round(summary, summary.sd / math.sqrt(2 * patients), "mean", "sd")


def _correlation(value: float | None, patients: int) -> float | None:
    return _rounded(value, max(1 - (value or 0) ** 2, 0.001) / math.sqrt(patients))


def _shorten_fit(fit: FitDetails) -> None:
    if test := fit.assumption:
        _to_significant(test, "p_value")
        test.terms = {term: float(f"{p_value:.2g}") for term, p_value in test.terms.items()}
    for search in (fit.tuning, fit.nca):
        if search:
            _shorten_losses(search, fit.n, "loss")
    if fit.network:
        _shorten_losses(fit.network, fit.n, "training_loss")
        _shorten_losses(fit.network, fit.network.validation_patients, "validation_loss")


def _shorten_losses(record: Record, patients: int | None, name: str) -> None:
    """The patients' losses are taken to vary by about half their mean."""
    share = 0.5 / math.sqrt(patients or 1)
    setattr(record, name, [loss and _rounded(loss, share * abs(loss)) for loss in getattr(record, name)])


def _shorten_metrics(metrics: Metrics) -> None:
    if metrics.expected_events is not None and metrics.oe_ratio and metrics.oe_ratio_ci and metrics.n:
        ratio_se = (metrics.oe_ratio_ci[1] - metrics.oe_ratio_ci[0]) / _INTERVAL_SE / metrics.oe_ratio
        metrics.expected_events = round(metrics.expected_events, decimals_for(metrics.expected_events * ratio_se / 4))
    for name in Metrics.model_fields:
        if name.endswith("_ci"):
            _shorten(metrics, getattr(metrics, name), name.removesuffix("_ci"), name)
        elif name.endswith("_se"):
            _to_significant(metrics, name)
    for group in metrics.groups or ():
        _shorten(group, group.observed_ci, "observed", "observed_ci")
        _to_significant(group, "mean_risk")


def _shorten_meta_analysis(meta: MetaAnalysis) -> None:
    if meta.estimate is not None and meta.se is not None:
        _shorten(meta, (0, _INTERVAL_SE * meta.se), "estimate", "ci", "prediction_interval")
        _to_significant(meta, "se", "tau2", "i2_percent", "q")


def _shorten(record: Record, interval: Interval | None, *names: str) -> None:
    """By the standard error that the interval implies."""
    if interval:
        _round(record, min((interval[1] - interval[0]) / _INTERVAL_SE, 0.1), *names)


def _round(record: Record, standard_error: float, *names: str) -> None:
    for name in names:
        if isinstance(value := getattr(record, name), tuple):
            setattr(record, name, tuple(_rounded(end, standard_error) for end in value))
        else:
            setattr(record, name, _rounded(value, standard_error))


def _rounded(value: float | None, standard_error: float) -> float | None:
    return None if value is None else round(float(value), decimals_for(standard_error)) + 0.0


def _to_significant(record: Record, *names: str) -> None:
    for name in names:
        if value := getattr(record, name):
            setattr(record, name, round(value, decimals_for(abs(value) / 10)))
