"""Results hold no more digits than have a meaning. More could be solved for the patients behind them."""

from fedntcp_common.statistics.rounding import decimals_for
from fedntcp_server.results.metrics import MetaAnalysis, Metrics, PairedTest, Stage
from fedntcp_server.results.record import Interval, Record

_INTERVAL_SE = 3.92


def shorten_stage(stage: Stage) -> None:
    levels = (metrics for own in stage.subgroups.values() for metrics in own.values())
    for metrics in (stage.pooled, *stage.sites.values(), *levels):
        _shorten_metrics(metrics)
    for meta in stage.meta.values():
        _shorten_meta_analysis(meta)


def shorten_test(test: PairedTest) -> None:
    _shorten(test, test.ci, "difference", "ci")
    _to_significant(test, "se", "z", "p_value")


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
        decimals = decimals_for(min((interval[1] - interval[0]) / _INTERVAL_SE, 1))
        for name in names:
            if isinstance(value := getattr(record, name), tuple):
                setattr(record, name, (round(value[0], decimals) + 0.0, round(value[1], decimals) + 0.0))
            elif value is not None:
                setattr(record, name, round(value, decimals) + 0.0)


def _to_significant(record: Record, *names: str) -> None:
    for name in names:
        if value := getattr(record, name):
            setattr(record, name, round(value, decimals_for(abs(value) / 10)))
