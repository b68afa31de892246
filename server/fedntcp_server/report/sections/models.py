"""Each model in full: its source, its inputs, its equation and how it was fitted."""

from fedntcp_common.io.lists import listed, some
from fedntcp_common.io.words import counted, quoted
from fedntcp_common.variables.declarations import Variable
from fedntcp_common.variables.terms import parse_term
from fedntcp_server.report.blocks import Block, Collapsible, Facts, Formula, Section, Text
from fedntcp_server.report.sections.fitting import fitting_tables
from fedntcp_server.report.views import FEW_MODELS, feature_of
from fedntcp_server.report.wording import DOSES, number, settings
from fedntcp_server.results import ModelResult, Results

_MAX_INPUTS = 30


def models(results: Results) -> Section:
    fitting = fitting_tables(results)
    by_model: list[Block] = []
    for name, model in results.models.items():
        blocks: list[Block] = [Facts(_facts(results, name, model)), Formula(model.saved.formula())]
        if model.preselected is not None:
            blocks.append(Text(f"Passed the Spearman pre-selection: {listed(model.preselected or ['none'])}."))
        if model.steps == []:
            blocks.append(Text("Stepwise selection let no predictor in, so every patient gets the same prediction."))
        by_model.append(
            Collapsible(f"Model {quoted(name)}", blocks + fitting[name], open=len(results.models) <= FEW_MODELS)
        )
    return Section("Models", by_model)


def _facts(results: Results, name: str, model: ModelResult) -> dict[str, str]:
    saved, study, published = model.saved, results.settings, model.kind == "published"
    names = list(dict.fromkeys(parse_term(term).name for term in saved.equation.terms()))
    variables = study.variables | saved.variables
    inputs = [_input(own, variables.get(own, Variable())) for own in names]
    facts = {
        "Title": saved.title if published else "",
        "Endpoint": model.endpoint,
        "Output": "An absolute risk." if model.output == "risk" else "A score that ranks patients, not a risk.",
        "Source": saved.source,
        "How well checked": saved.evidence or ("The file does not say." if published else ""),
        "Inputs": "; ".join(inputs) if len(inputs) <= _MAX_INPUTS else some(inputs),
    }
    if network := model.network:
        facts["Network"] = f"{network.description}; {network.parameters:,} weights; {settings(network.settings)}."
    if saved.equation.maps() or any(map(feature_of, names)):
        alpha_beta = f", with α/β = {study.features.alpha_beta_gy:g} Gy" if model.dose == "eqd2" else ""
        facts["Dose"] = f"The model takes {DOSES[model.dose]}{alpha_beta}."
    if model.n is not None and model.events is not None:
        likelihood = "" if model.log_likelihood is None else f"; log-likelihood {number(model.log_likelihood)}"
        facts["Fitted on"] = f"{counted(model.n, 'patient')} with {counted(model.events, 'event')}{likelihood}."
    facts["Saved as"] = f"models/{name}/model.toml"
    return {title: text for title, text in facts.items() if text}


def _input(name: str, declared: Variable) -> str:
    if levels := declared.levels:
        return f"{name} (one of {', '.join(levels)})"
    feature, limits = feature_of(name), declared.range
    details = [feature.metric.unit if feature else declared.unit, f"{limits[0]:g} to {limits[1]:g}" if limits else None]
    return f"{name} ({', '.join(filter(None, details)) or 'no unit declared'})"
