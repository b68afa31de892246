"""Numbers and names as the reader sees them."""

import math
import re
from collections.abc import Mapping

from fedntcp_common.io.lists import some
from fedntcp_common.io.messages import harmless
from fedntcp_common.io.words import setting
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_server.report.blocks import Cell, Noted
from fedntcp_server.results import Interval, Metrics

DOSES: dict[DoseConvention, str] = {"eqd2": "EQD2", "physical": "physical dose"}
NO_REASON = "No reason was recorded."
MEASURES = {
    "auc": "AUC",
    "c_index": "C index",
    "brier": "Brier score",
    "log_loss": "Log loss",
    "oe_ratio": "O:E ratio",
    "citl": "Calibration intercept",
    "slope": "Calibration slope",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Positive predictive value",
    "accuracy": "Accuracy",
    "f1": "F1 score",
}
_THREE_DECIMALS = ("brier", "log_loss")


def printable(text: str) -> str:
    """Without the characters that XML forbids."""
    return re.sub("[\ufffe\uffff]", "?", harmless(text))


def capitalised(text: str) -> str:
    """Only a plain word gets a capital: 'pN stage' and 'gEUD' stay as they are."""
    return text[0].upper() + text[1:] if re.match(r"[a-z]+\b", text) else text


def number(value: float, decimals: int = 2) -> str:
    text = f"{value:z.{decimals}f}" if abs(value) < 1e5 else f"{value:.1e}"
    return text.replace("-", "−")


def decimals_of(spread: float | None) -> int:
    """For all of a variable's summaries, from its standard deviation: 60.2 (10.4), or 0.35 (0.12)."""
    return min(max(int(spread < 100), 2 - math.floor(math.log10(3 * spread))), 8) if spread else 1


def span(interval: Interval, decimals: int = 2) -> str:
    return f"{number(interval[0], decimals)} to {number(interval[1], decimals)}"


def estimate(value: float, interval: Interval | None, decimals: int = 2, prefix: str = "") -> str:
    """An interval whose ends would read the same gets more decimals."""
    if not interval:
        return number(value, decimals)
    while interval[0] != interval[1] and decimals < 6 and len({number(end, decimals) for end in interval}) == 1:
        decimals += 1
    return f"{number(value, decimals)} ({prefix}{span(interval, decimals)})"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else number(value, 3 if value < 0.1 else 2)


def share(count: int, total: int) -> str:
    return f"{count:,} ({100 * count / (total or 1):.1f}%)"


def settings(values: Mapping[str, float | str]) -> str:
    return ", ".join(f"{key.replace('_', ' ')} = {setting(value)}" for key, value in values.items())


def missing(reason: str | None) -> Noted:
    return Noted("–", reason or NO_REASON)


def text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell.text


def number_cell(value: float | None, reason: str | None, decimals: int = 2) -> Cell:
    return missing(reason) if value is None else number(value, decimals)


def count_cell(count: int | None, reason: str | None) -> Cell:
    return missing(reason) if count is None else f"{count:,}"


def p_cell(value: float | None, reason: str | None) -> Cell:
    return missing(reason) if value is None else p_value(value)


def metric_cell(metrics: Metrics, name: str) -> Cell:
    """A metric with its interval, or the reason for the lack of either."""
    value, interval = getattr(metrics, name), getattr(metrics, f"{name}_ci")
    if value is None:
        return missing(metrics.reasons.get(name))
    text = estimate(value, interval, 3 if name in _THREE_DECIMALS else 2)
    return text if interval else Noted(text, f"No interval. {metrics.reasons.get(f'{name}_ci', NO_REASON)}")


def size_cell(metrics: Metrics) -> Cell:
    return missing(metrics.reasons.get("n")) if metrics.n is None else f"{metrics.events:,} / {metrics.n:,}"


def by_reason(reasons: Mapping[str, str | None], lead: str = "Not shown") -> str:
    """Each reason once, after the names that it holds for."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason or NO_REASON, []).append(name)
    return " ".join(f"{lead} for {some(own)}. {reason}" for reason, own in names.items())


def sentences(*texts: str) -> str:
    return " ".join(filter(None, texts))
