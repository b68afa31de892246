"""Each model in full: its source, its inputs, its equation and how it was fitted."""

from collections.abc import Mapping
from typing import Any

from fedntcp_common.io.lists import listed, some
from fedntcp_common.variables.terms import parse_term
from fedntcp_server.report.blocks import Block, Collapsible, Facts, Formula, Section, Text
from fedntcp_server.report.sections.equations import formula, terms_of
from fedntcp_server.report.sections.fitting import fitting_tables
from fedntcp_server.report.views import FEW_MODELS, feature_of
from fedntcp_server.report.wording import DOSES, counted, number, quoted, settings
from fedntcp_server.results import ModelResult, Results

_MAX_INPUTS = 30


def models(results: Results) -> Section:
    fitting = fitting_tables(results)
    folds: list[Block] = []
    for name, model in results.models.items():
        blocks: list[Block] = [Facts(_facts(results, name, model)), Formula(formula(model.definition))]
        if model.preselected is not None:
            blocks.append(Text(f"Passed the Spearman pre-selection: {listed(model.preselected or ['none'])}."))
        if model.steps == []:
            blocks.append(Text("Stepwise selection let no predictor in, so every patient gets the same prediction."))
        folds.append(
            Collapsible(f"Model {quoted(name)}", blocks + fitting[name], open=len(results.models) <= FEW_MODELS)
        )
    return Section("Models", folds)


def _facts(results: Results, name: str, model: ModelResult) -> dict[str, str]:
    definition = model.definition
    names = list(dict.fromkeys(parse_term(term).name for term in terms_of(definition["equation"])))
    inputs = [_input(own, results.study["variables"] | definition["variables"]) for own in names]
    facts = {
        "Title": definition["title"] * (model.kind == "published"),
        "Endpoint": model.endpoint,
        "Output": "An absolute risk." if model.output == "risk" else "A score that ranks patients, not a risk.",
        "Source": definition["source"],
        "How well checked": definition["evidence"] or ("The file does not say." if model.kind == "published" else ""),
        "Inputs": "; ".join(inputs) if len(inputs) <= _MAX_INPUTS else some(inputs),
    }
    if network := model.network:
        facts["Network"] = f"{network.description}; {network.parameters:,} weights; {settings(network.settings)}."
    if "architecture" in definition["equation"] or any(map(feature_of, names)):
        alpha_beta = f", with α/β = {results.study['features']['alpha_beta_gy']:g} Gy" * (model.dose == "eqd2")
        facts["Dose"] = f"The model takes {DOSES[model.dose]}{alpha_beta}."
    if model.n is not None and model.events is not None:
        likelihood = "" if model.log_likelihood is None else f"; log-likelihood {number(model.log_likelihood)}"
        facts["Fitted on"] = f"{counted(model.n, 'patient')} with {counted(model.events, 'event')}{likelihood}."
    facts["Saved as"] = f"models/{name}/model.toml"
    return {title: text for title, text in facts.items() if text}


def _input(name: str, variables: Mapping[str, Any]) -> str:
    declared = variables.get(name, {})
    if levels := declared.get("levels"):
        return f"{name} (one of {', '.join(levels)})"
    feature, limits = feature_of(name), declared.get("range")
    details = [feature.metric.unit if feature else declared.get("unit"), limits and f"{limits[0]:g} to {limits[1]:g}"]
    return f"{name} ({', '.join(filter(None, details)) or 'no unit declared'})"
