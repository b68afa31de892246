"""What each model is: its kind, its source, its inputs and its equation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedntcp_common.io.cluster_runs import with_cluster_runs
from fedntcp_common.io.lists import listed, some
from fedntcp_common.io.words import counted
from fedntcp_common.variables.terms import factors_of, parse_term
from fedntcp_server.report.blocks import Block, Facts, Formula, Heading, Table, Text
from fedntcp_server.report.labels import Labels, cluster_of, feature_of, structure_label
from fedntcp_server.report.views import Overview
from fedntcp_server.report.wording import DOSES, capitalised, number, settings
from fedntcp_server.results import ModelResult

_MOST_IN_SUMMARY, _MOST_INPUTS = 8, 30
_KINDS = {
    "logistic": "logistic regression",
    "lkb": "Lyman-Kutcher-Burman model",
    "weibull": "Weibull regression",
    "cox": "Cox regression",
    "ordinal": "ordinal logistic regression",
    "svm": "support vector machine",
    "knn": "nearest neighbours",
    "naive_bayes": "naive Bayes",
    "random_forest": "random forest",
    "forest": "random forest",
    "network": "neural network",
}


def summary(overview: Overview) -> Iterator[Block]:
    rows = [[view.name, _kind(view.model), _predictors(overview.labels, view.model)] for view in overview.leading]
    total = len(overview.by_model)
    caption = "The models." if len(rows) == total else f"The first {len(rows)} of the {total} models."
    note = "The supplement has a section on every model, with its equation and its results at each site."
    yield Table(caption, ["Model", "Type", "Predictors"], rows, "", note, text_columns=(0, 1, 2))


def _kind(model: ModelResult) -> str:
    equation = model.saved.equation.kind
    kind = _KINDS.get(equation, equation)
    if model.kind == "published":
        changed = model.learns and not (model.update and model.update.method == "original")
        return f"Existing {kind}, {'updated' if changed else 'unchanged'}"
    return capitalised(kind) + (", added to an existing model" if model.offset else "")


def variables_of(model: ModelResult) -> list[str]:
    return list(dict.fromkeys(factor.name for factor in factors_of(model.saved.equation.terms())))


def predictors_in_words(labels: Labels, terms: Sequence[str], most: int) -> str:
    """The cluster sizes of one organ count as one entry."""
    entries: dict[str, list[str]] = {}
    for term in terms:
        feature = cluster_of(term) if parse_term(term).is_plain else None
        key = feature and f"(connectivity {feature.metric.connectivity}), {structure_label(feature.structure)}"
        entries.setdefault(key or term, []).append(term)
    texts = [f"{len(own)} cluster sizes {key}" if len(own) > 1 else labels.term(own[0]) for key, own in entries.items()]
    return "; ".join(texts if len(texts) <= most + 1 else [*texts[:most], f"and {len(texts) - most} more"])


def _predictors(labels: Labels, model: ModelResult) -> str:
    dropped = [term for term, value in (model.coefficients or {}).items() if model.lasso and value == 0]
    factors = [parse_term(term).factors for term in model.saved.equation.terms() if term not in dropped]
    splines = {own.name: replace(own, column=0).text for term in factors for own in term if own.column}
    products = dict.fromkeys(":".join(own.name for own in term) for term in factors if term[1:])
    names = [splines.get(name, name) for name in dict.fromkeys(own.name for term in factors for own in term)]
    parts = [predictors_in_words(labels, [*names, *products], _MOST_IN_SUMMARY)]
    if model.saved.equation.maps():
        parts.insert(0, "the 3D dose distribution")
    return capitalised("; ".join(filter(None, parts)) or "none")


def in_full(overview: Overview, name: str) -> Iterator[Block]:
    model = overview.results.models[name]
    yield Heading("The model")
    yield Facts(_facts(overview, name, model))
    yield Formula(model.saved.formula())
    if model.preselected is not None:
        yield Text(f"These predictors passed the pre-selection: {listed(model.preselected or ['none'])}.")
    if model.steps == []:
        yield Text("Stepwise selection let no predictor in, so every patient gets the same prediction.")


def _facts(overview: Overview, name: str, model: ModelResult) -> dict[str, str]:
    saved, published, names = model.saved, model.kind == "published", variables_of(model)
    clusters = with_cluster_runs(own for own in names if cluster_of(own))
    inputs = [_input(overview.labels, own) for own in names if not cluster_of(own)]
    inputs += [f"{listed(clusters)} (shares of the organ)"] if clusters else []
    facts = {
        "Title": saved.title if published else "",
        "Predicts": model.endpoint,
        "Output": "An absolute risk." if model.output == "risk" else "A score that ranks patients, not a risk.",
        "Source": saved.source,
        "How well checked": saved.evidence or ("The file does not say." if published else ""),
        "Inputs": "; ".join(inputs) if len(inputs) <= _MOST_INPUTS else some(inputs),
    }
    if network := model.network:
        facts["Network"] = f"{network.description}; {network.parameters:,} weights; {settings(network.settings)}."
    if saved.equation.maps() or any(map(feature_of, names)):
        alpha_beta = f", with α/β = {overview.results.settings.features.alpha_beta_gy:g} Gy"
        facts["Dose"] = f"The model takes {DOSES[model.dose]}{alpha_beta if model.dose == 'eqd2' else ''}."
    if model.n is not None and model.events is not None:
        likelihood = "" if model.log_likelihood is None else f"; log-likelihood {number(model.log_likelihood)}"
        facts["Fitted on"] = f"{counted(model.n, 'patient')} with {counted(model.events, 'event')}{likelihood}."
    facts["Saved as"] = f"models/{name}/model.toml"
    return {title: text for title, text in facts.items() if text}


def _input(labels: Labels, name: str) -> str:
    """Under the name that the equation uses."""
    declared = labels.declared(name)
    if declared.levels:
        return f"{name} (one of {', '.join(declared.levels)})"
    details = [declared.label, labels.unit(name), declared.range and "{:g} to {:g}".format(*declared.range)]
    return f"{name} ({', '.join(filter(None, details)) or 'no unit declared'})"
