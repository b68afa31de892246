"""The tables of a model's fit: coefficients, stepwise path, tuning, and how stable its selection was."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fedntcp_common.io.words import quoted
from fedntcp_server.report.blocks import Block, Cell, Data, Table
from fedntcp_server.report.wording import missing, number, number_cell, p_value, settings, significant
from fedntcp_server.results import ModelResult, Results
from fedntcp_server.validation.intervals import two_sided_p, wald

MAX_TERMS = 30
_Record = dict[str, Any]
_Tabulate = Callable[[str, ModelResult, Sequence[_Record], Data], Table]


def fitting_tables(results: Results) -> dict[str, list[Block]]:
    """By model. All models share one CSV file for each kind of table."""
    topics: dict[str, tuple[Callable[[ModelResult], Iterator[_Record]], _Tabulate]] = {
        "coefficients": (_coefficients, _coefficient_table),
        "stepwise": (_steps, _step_table),
        "tuning": (_candidates, _tuning_table),
        "selection": (_shares, _share_table),
    }
    tables: dict[str, list[Block]] = {name: [] for name in results.models}
    for topic, (describe, tabulate) in topics.items():
        records = {name: list(describe(model)) for name, model in results.models.items()}
        data = Data(topic, [{"model": name} | record for name, own in records.items() for record in own])
        for name, own in records.items():
            if own:
                tables[name].append(tabulate(name, results.models[name], own, data))
    return tables


def _coefficients(model: ModelResult) -> Iterator[_Record]:
    reason = model.reasons.get("standard_errors", "The model's file gives no standard errors.")
    for term, value in (model.coefficients or {}).items():
        se = (model.standard_errors or {}).get(term)
        low, high = wald(value, se) if se else (None, None)
        logits = {"odds_ratio": value, "odds_ratio_ci_lower": low, "odds_ratio_ci_upper": high}
        yield {
            "term": term,
            "coefficient": value,
            "se": se,
            "ci_lower": low,
            "ci_upper": high,
            "p_value": two_sided_p(value / se) if se else None,
            **{key: None if own is None or term == "intercept" else _exp(own) for key, own in logits.items()},
            "reasons": "" if se else reason,
        }


def _exp(value: float) -> float:
    return math.exp(value) if value < 700 else math.inf


def _coefficient_table(name: str, model: ModelResult, records: Sequence[_Record], data: Data) -> Table:
    def cells(row: _Record) -> list[Cell]:
        odds = significant(row["odds_ratio"], 4) if row["odds_ratio"] is not None else ""
        inference: list[Cell] = [missing(row["reasons"])] * 3
        if row["se"]:
            inference = [significant(row["se"]), ends(row, "ci", 3), p_value(row["p_value"])]
            odds = odds and f"{odds} ({ends(row, 'odds_ratio_ci', 4)})"
        return [row["term"], significant(row["coefficient"], 4), *inference, odds]

    def ends(row: _Record, key: str, digits: int) -> str:
        return " to ".join(significant(row[f"{key}_{end}"], digits) for end in ("lower", "upper"))

    notes = ["An odds ratio is for one unit of its term."]
    if model.steps or model.preselected or model.nca:
        notes.append("Any intervals and p-values ignore the selection, so they overstate the evidence.")
    if model.saved.recalibration:
        notes.append("These values are before recalibration.")
    header = ["Term", "Coefficient", "Standard error", "95% CI", "p", "Odds ratio (95% CI)"]
    rows = [cells(row) for row in records[:MAX_TERMS]]
    return Table(f"Coefficients of {quoted(name)}.", header, rows, data, " ".join([*notes, _rest(records)]))


def _rest(records: Sequence[_Record]) -> str:
    return f"The CSV has all {len(records)} terms." if len(records) > MAX_TERMS else ""


def _steps(model: ModelResult) -> Iterator[_Record]:
    return ({"step": index} | dict(step) for index, step in enumerate(model.steps or (), 1))


def _step_table(name: str, model: ModelResult, records: Sequence[_Record], data: Data) -> Table:
    rows = [[f"{row['step']}. {row['predictor']}", p_value(row["p_value"]), number(row["aic"], 1)] for row in records]
    return Table(f"Stepwise path of {quoted(name)}.", ["Predictor entered", "p (likelihood ratio)", "AIC"], rows, data)


def _candidates(model: ModelResult) -> Iterator[_Record]:
    if tuning := model.tuning:
        for index, (candidate, loss) in enumerate(zip(tuning.candidates, tuning.loss, strict=True)):
            yield {
                "setting": settings(candidate),
                "measure": tuning.measure,
                "loss": loss,
                "chosen": index == tuning.chosen,
                "reasons": "This setting could not be fitted in an inner fold." if loss is None else "",
            }


def _tuning_table(name: str, model: ModelResult, records: Sequence[_Record], data: Data) -> Table:
    def label(row: _Record) -> str:
        return f"{row['setting']} (chosen)" if row["chosen"] else str(row["setting"])

    rows = [[label(row), number_cell(row["loss"], row["reasons"], 4)] for row in records]
    caption = f"Tuning of {quoted(name)}, by cross-validation inside the training patients."
    return Table(caption, ["Setting", f"Mean {records[0]['measure']}"], rows, data)


def _shares(model: ModelResult) -> Iterator[_Record]:
    if model.nca:  # its own section draws them
        return iter(())
    shares = sorted((model.selected_share or {}).items(), key=lambda item: -item[1])
    return ({"term": term, "share_of_fits": share} for term, share in shares)


def _share_table(name: str, model: ModelResult, records: Sequence[_Record], data: Data) -> Table:
    caption = f"Stability of the selection in {quoted(name)}: the share of the validation fits that used each term."
    rows = [[row["term"], f"{row['share_of_fits']:.0%}"] for row in records[:MAX_TERMS]]
    return Table(caption, ["Term", "Share of fits"], rows, data, _rest(records))
