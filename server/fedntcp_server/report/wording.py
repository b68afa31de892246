"""Numbers and names as the reader sees them."""

from collections.abc import Mapping

from fedntcp_common.io.lists import listed, some
from fedntcp_common.io.words import setting
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_server.report.blocks import Cell, Noted
from fedntcp_server.results import Interval, Metrics

DOSES: dict[DoseConvention, str] = {"eqd2": "EQD2", "physical": "physical dose"}
NO_REASON = "No reason was recorded."


def number(value: float, decimals: int = 2) -> str:
    text = f"{value:z.{decimals}f}" if abs(value) < 1e5 else f"{value:.1e}"
    return text.replace("-", "−")


def significant(value: float, digits: int = 3) -> str:
    """For a quantity of unknown size."""
    return number(value, 0) if 10 ** (digits - 1) <= abs(value) < 1e5 else f"{value:z#.{digits}g}".replace("-", "−")


def span(interval: Interval, decimals: int = 2) -> str:
    return f"{number(interval[0], decimals)} to {number(interval[1], decimals)}"


def estimate(value: float, interval: Interval | None, decimals: int = 2, prefix: str = "") -> str:
    return number(value, decimals) + (f" ({prefix}{span(interval, decimals)})" if interval else "")


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else number(value, 3 if value < 0.1 else 2)


def share(count: int, total: int) -> str:
    return f"{count:,} ({100 * count / total:.1f}%)"


def settings(values: Mapping[str, float | str]) -> str:
    return ", ".join(f"{key.replace('_', ' ')} = {setting(value)}" for key, value in values.items())


def missing(reason: str | None) -> Noted:
    return Noted("–", reason or NO_REASON)


def number_cell(value: float | None, reason: str | None, decimals: int = 2) -> Cell:
    return missing(reason) if value is None else number(value, decimals)


def metric_cell(metrics: Metrics, name: str, decimals: int = 2) -> Cell:
    """A metric with its interval, or the reason for the lack of either."""
    value, interval = getattr(metrics, name), getattr(metrics, f"{name}_ci")
    if value is None:
        return missing(metrics.reasons.get(name))
    text = estimate(value, interval, decimals)
    return text if interval else Noted(text, f"No interval. {metrics.reasons.get(f'{name}_ci', NO_REASON)}")


def size_cell(metrics: Metrics) -> Cell:
    return missing(metrics.reasons.get("n")) if metrics.n is None else f"{metrics.events:,} / {metrics.n:,}"


def by_reason(reasons: Mapping[str, str | None], lead: str = "Not shown", cut: bool = False) -> list[str]:
    """One line for each reason, after the names that it holds for."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason or NO_REASON, []).append(name)
    return [f"{lead} for {some(own) if cut else listed(own)}. {reason}" for reason, own in names.items()]
