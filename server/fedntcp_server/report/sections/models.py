"""Each model in full: its source, inputs, equation and coefficients, and how it was chosen."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.terms import parse_term
from fedntcp_server.report.blocks import Block, Cell, Data, Facts, Fold, Formula, Section, Table, Text
from fedntcp_server.report.sections.equations import formula
from fedntcp_server.report.views import FEW_MODELS
from fedntcp_server.report.wording import DOSES, counted, listed, missing, number, p_value, significant, some
from fedntcp_server.results import ModelResult, Results
from fedntcp_server.validation.intervals import two_sided_p, wald

_MAX_INPUTS = 30
_Records = list[dict[str, object]]


def models(results: Results) -> Section:
    # Each model adds its rows to the files that all share.
    records: dict[str, _Records] = {name: [] for name in ("coefficients", "stepwise", "tuning", "selection")}
    folds: list[Block] = []
    for name, model in results.models.items():
        blocks: list[Block] = [Facts(_facts(results, name, model)), Formula(formula(model.definition))]
        if model.preselected is not None:
            blocks.append(
                Text(f"Candidates that passed the Spearman pre-selection: {listed(model.preselected or ['none'])}.")
            )
        if model.steps == []:
            blocks.append(Text("Stepwise selection let no predictor in, so every patient gets the same prediction."))
        for topic, build in (
            ("coefficients", _coefficients),
            ("stepwise", _steps),
            ("tuning", _tuning),
            ("selection", _selection),
        ):
            blocks += build(name, model, records[topic])
        folds.append(Fold(f"Model {name}", blocks, open=len(results.models) <= FEW_MODELS))
    return Section("Models", folds)


def _facts(results: Results, name: str, model: ModelResult) -> dict[str, str]:
    definition = model.definition
    names = list(dict.fromkeys(parse_term(term).name for term in _terms(definition["equation"])))
    inputs = [_input(own, results.study["variables"] | definition["variables"]) for own in names]
    facts = {
        "Title": definition["title"],
        "Endpoint": model.endpoint,
        "Output": "An absolute risk." if model.output == "risk" else "A score that ranks patients, not a risk.",
        "Source": definition["source"],
        "How well checked": definition["evidence"] or ("The file does not say." if model.kind == "published" else ""),
        "Inputs": "; ".join(inputs) if len(inputs) <= _MAX_INPUTS else some(inputs),
    }
    if any(row.dose and row.variable in names for row in results.cohort.rows):
        alpha_beta = f", with α/β = {results.study['features']['alpha_beta_gy']:g} Gy" * (model.dose == "eqd2")
        facts["Dose"] = f"All dose metrics are in {DOSES[model.dose]}{alpha_beta}."
    if model.n is not None and model.events is not None:
        likelihood = "" if model.log_likelihood is None else f"; log-likelihood {number(model.log_likelihood)}"
        facts["Fitted on"] = f"{counted(model.n, 'patient')} with {counted(model.events, 'event')}{likelihood}."
    facts["Saved as"] = f"models/{name}/model.toml"
    return {title: text for title, text in facts.items() if text}


def _terms(equation: Mapping[str, Any]) -> Sequence[str]:
    return [equation["predictor"]] if "predictor" in equation else list(equation.get("coefficients", ()))


def _input(name: str, variables: Mapping[str, Any]) -> str:
    declared = variables.get(name, {})
    if levels := declared.get("levels"):
        return f"{name} (one of {', '.join(levels)})"
    try:
        feature = parse_feature(name)
    except ValueError:  # a clinical column that resembles a dose metric
        feature = None
    limits = declared.get("range")
    details = [feature.metric.unit if feature else declared.get("unit"), limits and f"{limits[0]:g} to {limits[1]:g}"]
    return f"{name} ({', '.join(filter(None, details)) or 'no unit declared'})"


def _odds(coefficient: float) -> float:
    return math.exp(min(coefficient, 700))


def _coefficients(name: str, model: ModelResult, records: _Records) -> Iterator[Table]:
    if model.coefficients is None:
        return
    reason = model.reasons.get("standard_errors", "The model's file gives no standard errors.")
    rows: list[list[Cell]] = []
    for term, value in model.coefficients.items():
        se = (model.standard_errors or {}).get(term)
        record: dict[str, object] = {"model": name, "term": term, "coefficient": value, "se": se}
        record |= dict.fromkeys(("ci_lower", "ci_upper", "p_value", "odds_ratio", "odds_ratio_ci_lower"))
        record |= {"odds_ratio_ci_upper": None, "reasons": "" if se else f"se: {reason}"}
        odds = significant(_odds(value), 4)
        inference: list[Cell] = [missing(reason)] * 3
        if se:
            (low, high), p = wald(value, se), two_sided_p(value / se)
            record |= {"ci_lower": low, "ci_upper": high, "p_value": p}
            odds += f" ({significant(_odds(low), 4)} to {significant(_odds(high), 4)})"
            inference = [significant(se), f"{significant(low)} to {significant(high)}", p_value(p)]
        if term != "intercept":
            record["odds_ratio"] = _odds(value)
            if se:
                record |= {"odds_ratio_ci_lower": _odds(low), "odds_ratio_ci_upper": _odds(high)}
        records.append(record)
        rows.append([term, significant(value, 4), *inference, odds * (term != "intercept")])
    note = "An odds ratio is for one unit of its term."
    note += " Intervals and p-values ignore the selection, so they overstate the evidence." * bool(
        model.steps or model.preselected
    )
    note += " These values are before recalibration." * bool(model.definition["recalibration"])
    header = ["Term", "Coefficient", "Standard error", "95% CI", "p", "Odds ratio (95% CI)"]
    yield Table(f"Coefficients of {name}.", header, rows, Data("coefficients", records), note)


def _steps(name: str, model: ModelResult, records: _Records) -> Iterator[Table]:
    if model.steps:
        steps = list(enumerate(model.steps, 1))
        records += ({"model": name, "step": index} | dict(step) for index, step in steps)
        rows = [[f"{index}. {step.predictor}", p_value(step.p_value), number(step.aic, 1)] for index, step in steps]
        header = ["Predictor entered", "p (likelihood ratio)", "AIC"]
        yield Table(f"Stepwise path of {name}.", header, rows, Data("stepwise", records))


def _tuning(name: str, model: ModelResult, records: _Records) -> Iterator[Table]:
    if tuning := model.tuning:
        failed = "This setting could not be fitted in an inner fold."
        rows: list[list[Cell]] = []
        for index, (settings, loss) in enumerate(zip(tuning.candidates, tuning.log_loss, strict=True)):
            chosen = index == tuning.chosen
            records.append(
                {"model": name, **settings, "log_loss": loss, "chosen": chosen, "reasons": failed * (loss is None)}
            )
            label = ", ".join(f"{key} = {own if isinstance(own, str) else f'{own:g}'}" for key, own in settings.items())
            rows.append([label + " (chosen)" * chosen, missing(failed) if loss is None else number(loss, 4)])
        caption = f"Tuning of {name}, by cross-validation inside the training patients."
        yield Table(caption, ["Setting", "Mean log loss"], rows, Data("tuning", records))


def _selection(name: str, model: ModelResult, records: _Records) -> Iterator[Table]:
    if model.selected_share:
        shares = sorted(model.selected_share.items(), key=lambda item: -item[1])
        records += ({"model": name, "term": term, "share_of_fits": share} for term, share in shares)
        yield Table(
            f"Stability of the selection in {name}: the share of the validation fits that used each term.",
            ["Term", "Share of fits"],
            [[term, f"{share:.0%}"] for term, share in shares[:_MAX_INPUTS]],
            Data("selection", records),
            f"The CSV has all {len(shares)} terms." * (len(shares) > _MAX_INPUTS),
        )
