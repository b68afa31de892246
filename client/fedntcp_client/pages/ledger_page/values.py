"""The values of one answer as text, each beside its meaning."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedntcp_client.pages.ledger_page.naming import Names
from fedntcp_client.pages.ledger_page.sent import SentAnswer

FEW_VALUES, MANY_VALUES = 24, 2000
"""Shown of one list. A network's weights are of no use on a page, even on the one with all answers."""


def shown_fields(answer: SentAnswer, names: Names, most: int) -> Iterator[tuple[str, str]]:
    for name, value in answer.values.items():
        meaning = answer.disclosure.fields.get(name, f"'{name}', a field of another version of fedntcp.")
        meaning = meaning.partition(" (Parts: ")[0]
        if answer.complete and isinstance(value, np.ndarray):
            yield meaning, f"too large to keep for every round; the record's hash was {answer.complete}"
        else:
            yield meaning, _shown(_named(value, _labels(answer, meaning, names)), most)


def _labels(answer: SentAnswer, meaning: str, names: Names) -> Sequence[str]:
    """A list can have as many values as there are terms by chance, so the field must also say what it lists."""
    if answer.topic and "each predictor" in meaning:
        return [names.variable(term) for term in answer.topic.terms]
    return names.levels(answer.topic) if answer.topic and "each category" in meaning else ()


def _named(value: Any, labels: Sequence[str]) -> Any:
    if not isinstance(value, np.ndarray | list) or not labels or np.shape(value)[-1] != len(set(labels)):
        return value
    rows = [dict(zip(labels, row, strict=False)) for row in np.reshape(value, (-1, np.shape(value)[-1])).tolist()]
    return rows[0] if len(rows) == 1 else rows


def _shown(value: Any, most: int) -> str:
    match value:
        case None:
            return "withheld"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.8g}"
        case np.ndarray():
            return _shown_array(value, most)
        case dict() | list() if not value:
            return "none"
        case dict() | list():
            inner = max(most // len(value), 3) if most < MANY_VALUES else most
            more = [f"and {len(value) - most:,} more"] if len(value) > most else []
            if isinstance(value, list):
                return "[" + ", ".join([_shown(item, inner) for item in value[:most]] + more) + "]"
            parts = [f"{name}: {_shown(part, most)}" for name, part in list(value.items())[:most]]
            return "(" + "; ".join(parts + more) + ")"
    return str(value)


def _shown_array(array: np.ndarray[Any, Any], most: int) -> str:
    positions = np.flatnonzero(array)
    if array.size > 100 and len(positions) <= min(array.size // 2, MANY_VALUES):
        filled = dict(zip(positions.tolist(), array.ravel()[positions].tolist(), strict=True))
        return f"{array.size:,} numbers, all zero but at these positions: {_shown(filled, most)}"
    if array.size > most:
        return f"{array.size:,} numbers, all in this entry's file. The first: {_shown(array.ravel()[:20].tolist(), 20)}"
    return _shown(array.tolist(), MANY_VALUES)
