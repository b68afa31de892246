"""What else a fit estimates or tests: an LKB model's parameters, an update, and models against smaller ones."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from fedntcp_common.io.words import quoted
from fedntcp_common.models.parametric import LkbEquation
from fedntcp_server.report.blocks import Block, Cell, Noted, Row, Table, grouped_rows
from fedntcp_server.report.views import Overview
from fedntcp_server.report.wording import capitalised, estimate, number, p_value
from fedntcp_server.results import ModelResult
from fedntcp_server.results.models import EffectTest

_MOST_MAIN_ROWS = 8
_LKB = {"td50_gy": ("TD50, Gy", 1), "m": ("m", 3), "n": ("n", 3)}
"""Titles and decimals."""
UPDATES = {
    "original": "the original model",
    "intercept": "a new intercept",
    "platt": "a new intercept and slope",
    "revision": "all coefficients refitted",
}
_Records = Iterator[dict[str, Any]]


def lkb_records(model: ModelResult) -> _Records:
    if isinstance(equation := model.saved.equation, LkbEquation):
        for name in (name for name in _LKB if getattr(equation, name)):
            low, high = model.lkb.intervals.get(name, (None, None)) if model.lkb else (None, None)
            fitted = bool(model.lkb and name in model.lkb.intervals)
            row = {"parameter": name, "estimate": getattr(equation, name), "fitted": fitted}
            yield row | {"ci_lower": low, "ci_upper": high, "reasons": model.reasons.get(name, "")}


def update_records(model: ModelResult) -> _Records:
    if update := model.update:
        for name in ("intercept", "slope"):
            low, high = getattr(update, f"{name}_ci") or (None, None)
            row = {"method": update.method, "parameter": name, "estimate": getattr(update, name)}
            yield row | {"ci_lower": low, "ci_upper": high, "reasons": model.reasons.get("update", "")}


def _tests(model: ModelResult) -> list[EffectTest]:
    return [*model.tests, *(model.update.tests if model.update else ())]


def effect_test_records(model: ModelResult) -> _Records:
    return map(dict, _tests(model))


def _lkb_rows(overview: Overview, name: str) -> list[Row]:
    def cell(own: dict[str, Any]) -> Cell:
        decimals = _LKB[own["parameter"]][1]
        ends = ("no limit" if end is None else number(end, decimals) for end in (own["ci_lower"], own["ci_upper"]))
        text = f"{number(own['estimate'], decimals)} ({' to '.join(ends) if own['fitted'] else 'given'})"
        return Noted(text, own["reasons"]) if own["reasons"] else text

    cells = {own["parameter"]: cell(own) for own in lkb_records(overview.results.models[name])}
    return [[name, *(cells.get(parameter, "") for parameter in _LKB)]] if cells else []


def _update_rows(overview: Overview, name: str) -> list[Row]:
    def cell(own: dict[str, Any]) -> Cell:
        if own["estimate"] is None:
            return ""
        text = estimate(own["estimate"], None if own["ci_lower"] is None else (own["ci_lower"], own["ci_upper"]))
        return Noted(text, own["reasons"]) if own["reasons"] else text

    model = overview.results.models[name]
    return (
        [[name, capitalised(UPDATES[model.update.method]), *map(cell, update_records(model))]] if model.update else []
    )


def _question(overview: Overview, test: EffectTest) -> str:
    of = test.of or ""
    match test.kind:
        case "nested model":
            return f"Against the smaller model {quoted(of)}"
        case "revision":
            return f"Refitting all coefficients, against {UPDATES.get(of, of)}"
        case "added to offset":
            return "The new predictors, added to the existing model"
        case "dose response":
            return "Against no effect of dose"
    return f"{capitalised(test.kind)}: {overview.labels.term(of) if of else 'all together'}"


def _test_rows(overview: Overview, name: str) -> list[Row]:
    rows = [
        [_question(overview, own), own.method, number(own.chi2, 1), str(own.df), p_value(own.p_value)]
        for own in _tests(overview.results.models[name])
    ]
    return grouped_rows([(name, rows)])


class _Topic(NamedTuple):
    caption: str
    header: Sequence[str]
    rows: Callable[[Overview, str], list[Row]]
    csv: str
    note: str
    text_columns: Sequence[int]


_TOPICS = (
    _Topic(
        "Parameters of the Lyman-Kutcher-Burman models.",
        ["Model", *(title for title, _ in _LKB.values())],
        _lkb_rows,
        "lkb",
        "Brackets hold 95% profile-likelihood intervals. TD50 is the dose that gives a risk of 50%, a small m means a "
        "steep curve, and a small n means that the highest doses matter most.",
        (0,),
    ),
    _Topic(
        "Updates of the existing models, at the training sites.",
        ["Model", "Update", "Intercept (95% CI)", "Slope (95% CI)"],
        _update_rows,
        "updates",
        "The new logit is the intercept plus the slope times the old logit.",
        (0, 1),
    ),
    _Topic(
        "Tests of each model against a simpler one, in the training patients.",
        ["Question", "Test", "χ²", "Degrees of freedom", "p"],
        _test_rows,
        "effect_tests",
        "A small p-value means that the larger model fits better. After a selection of predictors, it is too small.",
        (0, 1),
    ),
)


def _in_main_part(overview: Overview, topic: _Topic) -> list[str]:
    sizes = {view.name: size for view in overview.leading if (size := len(topic.rows(overview, view.name)))}
    return [name for name, total in zip(sizes, accumulate(sizes.values()), strict=True) if total <= _MOST_MAIN_ROWS]


def _table(overview: Overview, topic: _Topic, names: Sequence[str]) -> Iterator[Block]:
    if rows := [row for name in names for row in topic.rows(overview, name)]:
        yield Table(topic.caption, topic.header, rows, topic.csv, topic.note, topic.text_columns)


def of_leading(overview: Overview) -> Iterator[Block]:
    for topic in _TOPICS:
        yield from _table(overview, topic, _in_main_part(overview, topic))


def of_model(overview: Overview, name: str) -> Iterator[Block]:
    for topic in _TOPICS:
        yield from _table(overview, topic, [] if name in _in_main_part(overview, topic) else [name])
