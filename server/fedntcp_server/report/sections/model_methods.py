"""How each model was obtained, for the methods section."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fedntcp_server.report.wording import counted, listed, some
from fedntcp_server.results import Results

Settings = Mapping[str, Any]


def model_methods(results: Results) -> list[str]:
    """A paragraph for each model. Those that would read the same share one."""
    names: dict[str, list[str]] = {}
    for name, spec in results.study["models"].items():
        sentences = [*_KINDS.get(spec["kind"], _other)(spec, results.study), *_recalibration(spec, results.study)]
        names.setdefault(" ".join(sentences), []).append(name)
    return [f"Model{'s' * (len(own) > 1)} {listed(f'“{name}”' for name in own)}: {text}" for text, own in names.items()]


def _predictors(spec: Settings) -> str:
    return f"{counted(len(spec['predictors']), 'predictor')} ({some(spec['predictors'])})"


def _logistic(spec: Settings, study: Settings) -> Iterator[str]:
    yield f"logistic regression on {_predictors(spec)}, with one intercept for all sites."
    yield "It was fitted by iterating on the sites' summed derivatives, which gives the fit to the pooled patients."
    if spec["max_correlation"]:
        yield (
            f"Of any two candidates with an absolute Spearman correlation above {spec['max_correlation']:g}, only the "
            "one more correlated with the outcome was kept."
        )
    if spec["stepwise"] == "p":
        yield f"Predictors entered by forward selection while the likelihood-ratio test gave p < {spec['p_enter']:g}."
    elif spec["stepwise"]:
        yield "Predictors entered by forward selection while the AIC fell."
    penalty = (
        "A ridge penalty took λ/2 times the squared coefficients of the standardised terms from the log-likelihood"
    )
    if len(spec["ridge"]) > 1:
        yield (
            f"{penalty}; λ was chosen among {listed(f'{value:g}' for value in spec['ridge'])} by the log loss in "
            f"{study['inner_folds']}-fold inner cross-validation."
        )
    else:
        yield f"{penalty}, with λ = {spec['ridge'][0]:g}." if spec["ridge"][0] else "There was no penalty."


def _published(spec: Settings, study: Settings) -> Iterator[str]:
    yield f"an existing model, “{spec['model']['title']}”, whose parameters were not refitted."
    yield f"Its source: {spec['model']['source']}"


def _other(spec: Settings, study: Settings) -> Iterator[str]:
    settings = [f"{key} = {value}" for key, value in spec.items() if key not in ("kind", "predictors") and value]
    yield f"a model of kind {spec['kind']}, with {listed(settings or ['default settings'])}."


def _recalibration(spec: Settings, study: Settings) -> Iterator[str]:
    if spec["recalibrate"] == "isotonic":
        yield "It was recalibrated by isotonic regression on the risk groups that the training sites released."
    elif spec["recalibrate"]:
        what = "intercept and slope (Platt scaling)" if spec["recalibrate"] == "platt" else "intercept"
        inner = f", on predictions from {study['inner_folds']}-fold inner cross-validation"
        yield f"It was recalibrated in {what} at the training sites{inner * (spec['kind'] != 'published')}."


_KINDS: dict[str, Callable[[Settings, Settings], Iterator[str]]] = {"logistic": _logistic, "published": _published}
