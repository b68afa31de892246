"""The coefficients of the regression models, the effects that follow from them, and the tests of their assumptions."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from fedntcp_common.io.lists import listed
from fedntcp_common.io.words import quoted
from fedntcp_common.models.ordinal import OrdinalEquation
from fedntcp_common.models.regression import LinearEquation
from fedntcp_common.variables.terms import factors_of, parse_term
from fedntcp_server.report.blocks import Block, Cell, Row, Table, grouped_rows
from fedntcp_server.report.views import Overview
from fedntcp_server.report.wording import (
    NO_REASON,
    by_reason,
    capitalised,
    decimals_of,
    estimate,
    number,
    number_cell,
    p_cell,
    p_value,
    sentences,
)
from fedntcp_server.results import ModelResult
from fedntcp_server.validation.intervals import two_sided_p, wald

_MOST_MAIN_LINES, _MOST_TERMS, _MOST_NAMED = 24, 40, 4
_RATIOS = {"cox": "hazard ratio", "weibull": "time ratio"}
"""By the kind of equation. The others have odds ratios."""
_MEANINGS = {
    "weibull": "A time ratio below 1 means that the event comes sooner.",
    "ordinal": "An ordinal model's odds ratio holds at every grade. Above 1, higher grades are more likely.",
}
_SPLINE = "The terms of a spline have no ratio of their own. Its curve shows the effect."
_INTERACTION = (
    "An interaction's ratio multiplies the effect of one factor for each unit of the other. A factor's own ratio holds "
    "where the other is 0, or at its first level."
)
_UNIVARIABLE = (
    "Each predictor was fitted alone, and has one test for all its terms. The p-values are not corrected for their "
    "number, and should not be used to choose predictors."
)
_NOT_EFFECTS = {"intercept": "Intercept", "log_shape": "Log of the shape"}
_Record = dict[str, Any]


def _ratio(model: ModelResult) -> str:
    return _RATIOS.get(model.saved.equation.kind, "odds ratio")


def records(overview: Overview) -> Iterator[_Record]:
    for name, model in overview.results.models.items():
        yield from (_named(name, model, record) for record in _own(overview, model))


def competing_records(overview: Overview) -> Iterator[_Record]:
    for name, model in overview.results.models.items():
        yield from (_named(name, model, record) for record in _competing(overview, model))


def univariable_records(overview: Overview) -> Iterator[_Record]:
    for name, model in overview.results.models.items():
        yield from (_named(name, model, record) for record in _univariable(overview, model))


def assumption_records(model: ModelResult) -> Iterator[_Record]:
    if test := model.assumption:
        for term, p in {"(all terms)": test.p_value, **test.terms}.items():
            yield {"assumption": test.name, "term": term, "p_value": p}


def _named(name: str, model: ModelResult, record: _Record) -> _Record:
    """In a CSV file, each kind of ratio has its own columns."""
    ratio = _ratio(model).replace(" ", "_")
    return {"model": name} | {key.replace("ratio", ratio): value for key, value in record.items() if key != "label"}


def _own(overview: Overview, model: ModelResult) -> Iterator[_Record]:
    if not isinstance(model.saved.equation, LinearEquation):
        return
    reason = model.reasons.get("standard_errors", "The model's file gives no standard errors.")
    for record in _records(overview, model.coefficients or {}, model.standard_errors or {}, reason):
        if record["term"] in (model.offset or ()) and not record["se"]:
            record["reasons"] = "The existing model fixed this coefficient."
        fractions = model.missing_information
        yield record | ({"missing_information": fractions.get(record["term"])} if fractions else {})
    if isinstance(equation := model.saved.equation, OrdinalEquation):
        errors = model.threshold_standard_errors or [None] * len(equation.grades)
        for grade, value, se in zip(equation.grades, equation.thresholds, errors, strict=True):
            name = overview.labels.grade(grade)
            yield _record(f"threshold_{grade}", f"Threshold for {name} or worse", value, se, None, reason)


def _competing(overview: Overview, model: ModelResult) -> Iterator[_Record]:
    if fit := model.competing:
        reason = f"This model was fitted with ridge = {fit.ridge:g}, and has no standard errors."
        yield from _records(overview, fit.coefficients, fit.standard_errors, reason)


def _univariable(overview: Overview, model: ModelResult) -> Iterator[_Record]:
    """A predictor with several terms has one test, which stands with the first."""
    for own in model.univariable:
        values = {term: value for term, value in own.coefficients.items() if term not in _NOT_EFFECTS}
        for index, record in enumerate(_records(overview, values, own.standard_errors, own.reason or NO_REASON)):
            p = own.test.p_value if own.test and not index else None
            yield record | {"predictor": own.predictor, "p_value": p}


def _records(
    overview: Overview, values: Mapping[str, float], errors: Mapping[str, float | None], reason: str
) -> Iterator[_Record]:
    splined = {factor.linear for factor in factors_of(values) if factor.column}
    for text, value in values.items():
        if text in _NOT_EFFECTS:
            yield _record(text, _NOT_EFFECTS[text], value, errors.get(text), None, reason)
        else:
            term = parse_term(text)
            per = (overview.labels.declared(term.name).per if term.is_plain else None) or 1
            has_ratio = splined.isdisjoint(factor.linear for factor in term.factors)
            label = capitalised(overview.labels.term(text))
            yield _record(text, label, value, errors.get(text), per if has_ratio else None, reason)


def _record(term: str, label: str, value: float, se: float | None, per: float | None, reason: str) -> _Record:
    """`per` is the rise in the term that its effect is given for, if it has one."""
    low, high = wald(value, se) if se else (None, None)
    logs = {"ratio": value, "ratio_ci_lower": low, "ratio_ci_upper": high}
    return {
        "term": term,
        "label": label,
        "coefficient": value,
        "se": se,
        "ci_lower": low,
        "ci_upper": high,
        "p_value": two_sided_p(value / se) if se else None,
        **{key: None if own is None or per is None else _exp(own * per) for key, own in logs.items()},
        "per": per,
        "reasons": "" if se else reason,
    }


def _exp(value: float) -> float:
    return math.exp(value) if value < 700 else math.inf


def _contrast(overview: Overview, record: _Record, fit: list[_Record]) -> str:
    """What the effect compares. All levels that have no term in the fit are the reference."""
    term, per, labels = parse_term(record["term"]), record["per"], overview.labels
    if term.times:
        return "interaction"
    if term.level is not None and (levels := labels.declared(term.name).levels):
        fitted = {parse_term(own["term"]) for own in fit if own.get("predictor") == record.get("predictor")}
        reference = [labels.level(term.name, own) for own in levels if replace(term, level=own) not in fitted]
        return f"against {listed(reference, 'or') if 0 < len(reference) <= _MOST_NAMED else 'all other levels'}"
    is_binary = any(row.variable == term.name and row.levels for row in overview.results.cohort.rows)
    if term.is_indicator or is_binary:
        return "yes against no"
    unit = labels.unit(term.name) if term.is_plain else None
    if per == 1:
        return f"per {re.sub(r'(?<=[a-z]{3})s$', '', unit or 'unit')}"  # per year, per Gy
    return f"per {per:g} {unit or 'units'}"


def _table(
    overview: Overview, caption: str, csv: str, fits: Mapping[str, list[_Record]], note: str = ""
) -> Iterator[Block]:
    """`fits` are by the model's name."""

    def row(own: _Record, fit: list[_Record]) -> Row:
        effect: list[Cell] = ["", "", ""]
        if own["per"]:
            interval = (own["ratio_ci_lower"], own["ratio_ci_upper"]) if own["se"] else None
            effect[:2] = _contrast(overview, own, fit), estimate(own["ratio"], interval)
        if own["per"] or "predictor" in own:
            effect[2] = p_cell(own["p_value"], own["reasons"]) if own["p_value"] is not None or own["reasons"] else ""
        numbers = number(own["coefficient"], decimals), number_cell(own["se"], own["reasons"], decimals)
        return [own["label"], *effect, *numbers]

    models = {name: overview.results.models[name] for name, fit in fits.items() if fit}
    if not models:
        return
    decimals = max(3, decimals_of(min((own["se"] for fit in fits.values() for own in fit if own["se"]), default=1)))
    ratio, *others = dict.fromkeys(map(_ratio, models.values()))
    rows = grouped_rows(
        (f"{name} ({_ratio(model)}s)" if others else name, [row(own, fits[name]) for own in fits[name][:_MOST_TERMS]])
        for name, model in models.items()
    )
    texts = [own["term"] for fit in fits.values() for own in fit]
    note = sentences(
        f"A coefficient is the logarithm of the {'ratio' if others else ratio} for one unit.",
        *dict.fromkeys(_MEANINGS.get(model.saved.equation.kind, "") for model in models.values()),
        _SPLINE if any(term.column for term in factors_of(texts)) else "",
        _INTERACTION if any(parse_term(text).times for text in texts) else "",
        "The effects are cause-specific." if any(model.competing for model in models.values()) else "",
        "The CSV file has the other terms." if any(len(fit) > _MOST_TERMS for fit in fits.values()) else "",
        note,
    )
    title = "Ratio" if others else capitalised(ratio)
    header = ["Predictor", "Comparison", f"{title} (95% CI)", "p", "Coefficient", "Standard error"]
    yield Table(caption, header, rows, csv, note, text_columns=(0, 1))


def _remarks(name: str, model: ModelResult) -> Iterator[str]:
    if model.steps or model.preselected or model.nca:
        yield "Intervals and p-values ignore the selection of predictors, so they are optimistic."
    if model.lasso:
        yield "The lasso shrinks coefficients, and one of zero means that its predictor is left out."
    if model.saved.recalibration:
        yield f"The values of {quoted(name)} are before recalibration."
    if shares := model.missing_information:
        yield f"In {quoted(name)}, up to {max(shares.values()):.0%} of an effect's variance is due to missing values."
    if test := model.assumption:
        yield f"Test of {test.name} for {quoted(name)}: p-value {p_value(test.p_value)}."


def _effects(overview: Overview, fits: Mapping[str, list[_Record]]) -> Iterator[Block]:
    remarks = dict.fromkeys(text for name in fits for text in _remarks(name, overview.results.models[name]))
    return _table(overview, "Effects of the predictors.", "coefficients", fits, sentences(*remarks))


def _in_main_part(overview: Overview) -> dict[str, list[_Record]]:
    fits = {view.name: list(_own(overview, view.model)) for view in overview.leading}
    # A model and its recalibration have the same effects.
    distinct = {repr(fit): name for name, fit in reversed(fits.items())}.values()
    names = [name for name, fit in fits.items() if name in distinct and 0 < len(fit) < _MOST_MAIN_LINES]
    lines = accumulate(1 + len(fits[name]) for name in names)
    return {name: fits[name] for name, total in zip(names, lines, strict=True) if total <= _MOST_MAIN_LINES}


def of_leading(overview: Overview) -> Iterator[Block]:
    return _effects(overview, _in_main_part(overview))


def of_model(overview: Overview, name: str) -> Iterator[Block]:
    model = overview.results.models[name]
    fit = list(_own(overview, model))
    # Dozens of penalised coefficients say no more than the equation does.
    if name not in _in_main_part(overview) and (len(fit) < _MOST_MAIN_LINES or any(own["se"] for own in fit)):
        yield from _effects(overview, {name: fit})
    absent = {overview.labels.term(own.predictor): own.reason for own in model.univariable if not own.coefficients}
    note = f"{_UNIVARIABLE} {by_reason(absent)}"
    yield from _table(
        overview, "Univariable effects.", "univariable", {name: list(_univariable(overview, model))}, note
    )
    competing = {name: list(_competing(overview, model))}
    yield from _table(overview, "Effects on the competing event.", "competing_coefficients", competing)
    if test := model.assumption:
        rows = [[capitalised(overview.labels.term(term)), p_value(p)] for term, p in test.terms.items()][:_MOST_TERMS]
        note = "A small p-value means that the effect is not the same at all times, or for all grades."
        rows.append(["All together", p_value(test.p_value)])
        yield Table(f"Score tests of {test.name}.", ["Predictor", "p"], rows, "assumptions", note)
