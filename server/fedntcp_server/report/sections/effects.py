"""The coefficients of the regression models, and the effects that follow from them."""

import math
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from fedntcp_common.variables.terms import parse_term
from fedntcp_server.report.blocks import Block, Cell, Row, Table, grouped_rows
from fedntcp_server.report.views import Overview, View
from fedntcp_server.report.wording import capitalised, decimals_of, estimate, number, number_cell, p_cell, sentences
from fedntcp_server.results import ModelResult
from fedntcp_server.validation.intervals import two_sided_p, wald

_MOST_MAIN_LINES, _MOST_TERMS = 24, 60
_Record = dict[str, Any]


def records(overview: Overview) -> Iterator[_Record]:
    for name, model in overview.results.models.items():
        yield from ({"model": name} | record for record in _records(overview, model))


def _records(overview: Overview, model: ModelResult) -> Iterator[_Record]:
    reason = model.reasons.get("standard_errors", "The model's file gives no standard errors.")
    for term, value in (model.coefficients or {}).items():
        se, per = (model.standard_errors or {}).get(term), _step(overview, term)
        low, high = wald(value, se) if se else (None, None)
        logs = {"odds_ratio": value, "odds_ratio_ci_lower": low, "odds_ratio_ci_upper": high}
        yield {
            "term": term,
            "coefficient": value,
            "se": se,
            "ci_lower": low,
            "ci_upper": high,
            "p_value": two_sided_p(value / se) if se else None,
            **{key: None if own is None or per is None else _exp(own * per) for key, own in logs.items()},
            "per": per,
            "reasons": "" if se else reason,
        }


def _step(overview: Overview, text: str) -> float | None:
    """The rise in the term that its effect is given for."""
    if text == "intercept":
        return None
    term = parse_term(text)
    return (overview.labels.declared(term.name).per if term.is_plain else None) or 1


def _exp(value: float) -> float:
    return math.exp(value) if value < 700 else math.inf


def _contrast(overview: Overview, text: str, per: float) -> str:
    """What the effect compares."""
    term, labels = parse_term(text), overview.labels
    if term.level is not None and (levels := labels.declared(term.name).levels):
        return f"against {labels.level(term.name, levels[0])}"
    is_binary = any(row.variable == term.name and row.levels for row in overview.results.cohort.rows)
    if term.is_indicator or is_binary:
        return "yes against no"
    unit = labels.unit(term.name) if term.is_plain else None
    if per == 1:
        return f"per {re.sub(r'(?<=[a-z]{3})s$', '', unit or 'unit')}"  # per year, per Gy
    return f"per {per:g} {unit or 'units'}"


def _rows(overview: Overview, model: ModelResult, decimals: int) -> list[Row]:
    def row(own: _Record) -> Row:
        effect: list[Cell] = ["", ""]
        label = "Intercept"
        if own["per"]:
            interval = (own["odds_ratio_ci_lower"], own["odds_ratio_ci_upper"]) if own["se"] else None
            effect = [_contrast(overview, own["term"], own["per"]), estimate(own["odds_ratio"], interval)]
            label = capitalised(overview.labels.term(own["term"]))
        se = number_cell(own["se"], own["reasons"], decimals)
        return [label, *effect, p_cell(own["p_value"], own["reasons"]), number(own["coefficient"], decimals), se]

    return [row(own) for own in _records(overview, model)]


def _in_main_part(overview: Overview) -> list[View]:
    views = [view for view in overview.leading if 0 < len(view.model.coefficients or ()) < _MOST_MAIN_LINES]
    lines = accumulate(1 + len(view.model.coefficients or ()) for view in views)
    return [view for view, total in zip(views, lines, strict=True) if total <= _MOST_MAIN_LINES]


def _table(overview: Overview, names: list[str]) -> Iterator[Block]:
    models = {name: overview.results.models[name] for name in names}
    errors = [se for model in models.values() for se in (model.standard_errors or {}).values() if se]
    decimals = max(3, decimals_of(min(errors, default=1)))
    rows = {name: _rows(overview, model, decimals) for name, model in models.items()}
    selected = any(model.steps or model.preselected or model.nca for model in models.values())
    note = sentences(
        "A coefficient is the log odds ratio for one unit.",
        "Where predictors were selected, the intervals and p-values ignore that, and are too optimistic."
        if selected
        else "",
        "These values are before recalibration." if any(model.saved.recalibration for model in models.values()) else "",
        "The CSV file has the other terms." if any(len(own) > _MOST_TERMS for own in rows.values()) else "",
    )
    header = ["Predictor", "Comparison", "Odds ratio (95% CI)", "p", "Coefficient", "Standard error"]
    if lines := grouped_rows((name, own[:_MOST_TERMS]) for name, own in rows.items()):
        yield Table("Effects of the predictors.", header, lines, "coefficients", note, text_columns=(0, 1))


def of_leading(overview: Overview) -> Iterator[Block]:
    return _table(overview, [view.name for view in _in_main_part(overview)])


def of_model(overview: Overview, name: str) -> Iterator[Block]:
    return _table(overview, [] if any(view.name == name for view in _in_main_part(overview)) else [name])
