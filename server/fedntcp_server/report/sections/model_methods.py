"""How each model was obtained, for the methods section."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fedntcp_common.io.cluster_runs import with_cluster_runs
from fedntcp_common.io.lists import listed, some
from fedntcp_common.variables.terms import EACH_GLAND, with_wildcards_expanded
from fedntcp_server.report.wording import counted, quoted, setting, settings
from fedntcp_server.results import ModelResult, Results

Settings = Mapping[str, Any]


def model_methods(results: Results) -> list[str]:
    """Each statement is made once, in a paragraph for the models that share it."""
    study = results.study
    paragraphs: dict[tuple[str, ...], list[str]] = {}
    for step in (_kind, _predictors, _glands, _nca, _tuning, _recalibration):
        sharing: dict[str, list[str]] = {}
        for name, model in results.models.items():
            if text := " ".join(step(study["models"][name], model, study)):
                sharing.setdefault(text, []).append(name)
        for text, names in sharing.items():
            paragraphs.setdefault(tuple(names), []).append(text)
    everyone = list(results.models)
    in_order = sorted(paragraphs, key=lambda names: everyone.index(names[0]))
    texts = [f"{_subject(names, everyone)}. {' '.join(paragraphs[names])}" for names in in_order]
    if failed := results.failed_models:
        texts.append(f"The study also planned {listed(map(quoted, failed))}, which could not be fitted.")
    if any(model.nca or model.kind in ("knn", "random_forest") for model in results.models.values()):
        least = min(site.min_count for site in results.sites.values() if site.min_count)
        texts.append(
            f"A centroid was the mean of a block of at least {least} similar patients of one site with the same "
            "outcome. Models that learned from centroids were still judged on the real patients."
        )
    return texts


def _subject(names: Sequence[str], everyone: Sequence[str]) -> str:
    others = [name for name in everyone if name not in names]
    if len(names) > 2 + len(others):
        return "All models" + (f" but {listed(map(quoted, others))}" if others else "")
    return f"Model{'s' * (len(names) > 1)} {listed(map(quoted, names))}"


def _kind(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    return _KINDS.get(spec["kind"], _other)(spec, model, study)


def _predictors(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    if not model.network and (written := spec.get("predictors")):
        count, names = len(with_wildcards_expanded(written)), listed(with_cluster_runs(written))
        several = f"{count} {'candidate ' * bool(spec.get('stepwise') or spec.get('max_correlation') or model.nca)}"
        yield f"The {f'{several}predictors were' if count > 1 else 'predictor was'} {names}."
    if model.left_out:
        yield f"Too few patients differed from the rest in {some(model.left_out)}, so the final model did without."


def _inner(study: Settings) -> str:
    return f"{study['inner_folds']}-fold inner cross-validation"


def _options(name: str, values: Sequence[float | str]) -> str:
    return f"{name} {listed(map(setting, values), 'or')}"


def _logistic(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    yield f"{'Ridge' if any(spec['ridge']) else 'Unpenalised'} logistic regression, with one intercept for all sites."
    yield "It was fitted by iterating on the sites' summed derivatives, which gives the fit to the pooled patients."
    if spec["max_correlation"]:
        yield (
            f"Of any two candidates with an absolute Spearman correlation above {spec['max_correlation']:g}, only the "
            "one more correlated with the outcome was kept. Ranks, which use no outcome, came from all training sites."
        )
    if spec["stepwise"] == "p":
        yield f"Predictors entered by forward selection while the likelihood-ratio test gave p < {spec['p_enter']:g}."
    elif spec["stepwise"]:
        yield "Predictors entered by forward selection while the AIC fell."
    if any(spec["ridge"]):
        yield (
            "The log-likelihood was penalised by λ/2 times the squared coefficients of the standardised terms, with "
            f"{_options('λ =', spec['ridge'])}."
        )


def _svm(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    yield (
        "A support vector machine on standardised predictors, with the squared hinge loss, fitted on the sites' summed "
        f"derivatives ({_options('kernel', spec['kernel'])}; {_options('C =', spec['c'])})."
    )
    if "rbf" in spec["kernel"]:
        yield (
            f"The RBF kernel was approximated by {spec['random_features']} seeded random Fourier features, with "
            f"{_options('γ =', spec['gamma'])} over the number of terms."
        )


def _knn(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    yield (
        f"Nearest neighbours among centroids ({_options('k =', spec['neighbours'])}), on standardised predictors, "
        "with each vote weighted by its patients over its distance."
    )


def _naive_bayes(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    yield f"Gaussian naive Bayes, exact from the sites' summed moments ({_options('smoothing', spec['smoothing'])})."


def _forest(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    yield f"A random forest of {spec['trees']} trees, grown on centroids ({_options('depth', spec['max_depth'])})."


def _network(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    fit = model.network
    assert fit
    averaging = f"FedProx (μ = {spec['fedprox']:g})" if spec["fedprox"] else "federated averaging"
    yield f"A {fit.description}, with {fit.parameters:,} weights."
    yield f"It was trained by {averaging} for {counted(len(fit.epochs), 'round')}, with {settings(fit.settings)}."
    yield f"The optimiser was {'Adam' if spec['optimiser'] == 'adam' else 'stochastic gradient descent'}."
    if spec["decay_after"] < 1:
        yield f"The learning rate was set to fall tenfold after {spec['decay_after']:.0%} of the rounds."
    augmentations = {
        f"rotation of up to {spec['rotation_degrees']:g}°": spec["rotation_degrees"],
        f"zoom of up to {spec['zoom']:.0%}": spec["zoom"],
        "left-right flips": spec["flip"],
        f"shifts of up to {spec['crop_mm']:g} mm, rounded to whole voxels": spec["crop_mm"],
    }
    if used := [text for text, amount in augmentations.items() if amount]:
        yield f"The maps were augmented by {listed(used)}."
    if fit.oversampling > 1:
        yield f"Events were oversampled {fit.oversampling:.1f} times, and the logit was corrected for it."
    if fit.validation_patients:
        yield (
            f"For early stopping, {counted(fit.validation_patients, 'patient')} of the training sites were set aside "
            f"(patience {counted(spec['patience'], 'round')}), and the weights of round {fit.kept_round} were kept."
        )


def _published(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    yield f"An existing model, {quoted(spec['model']['title'])}, whose parameters were not refitted."
    yield f"Its source: {spec['model']['source']}"


def _other(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    yield f"A model of kind {spec['kind']}, whose settings are in results.json."


def _nca(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    if nca := spec.get("nca"):
        tuned = f", chosen by {nca['folds']}-fold cross-validation" * (len(nca["penalty"]) > 1)
        yield (
            "Predictors were weighted by neighbourhood component analysis on centroids "
            f"({_options('penalty', nca['penalty'])}{tuned}), and those with at least {nca['tolerance']:g} of the "
            "largest weight were kept."
        )


def _tuning(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    if model.tuning and len(model.tuning.candidates) > 1:
        yield f"Settings were tuned by {model.tuning.measure} in {_inner(study)}."


def _glands(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    if any(EACH_GLAND in term for term in spec.get("predictors", ())):
        yield "Each gland gave one row. A patient's two stayed in one fold, and their outputs were averaged."


def _recalibration(spec: Settings, model: ModelResult, study: Settings) -> Iterator[str]:
    if spec["recalibrate"] == "isotonic":
        yield "Output was recalibrated by isotonic regression on the risk groups that the training sites released."
    elif spec["recalibrate"]:
        how = "by Platt scaling" if spec["recalibrate"] == "platt" else "in the intercept"
        inner = f", on predictions from {_inner(study)}"
        yield f"Output was calibrated {how} at the training sites{inner * (spec['kind'] != 'published')}."


_KINDS: dict[str, Callable[[Settings, ModelResult, Settings], Iterator[str]]] = {
    "logistic": _logistic,
    "svm": _svm,
    "knn": _knn,
    "naive_bayes": _naive_bayes,
    "random_forest": _forest,
    "densenet40": _network,
    "rcnn": _network,
    "published": _published,
}
