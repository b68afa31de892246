"""How each model was obtained, for the methods section. What one kind alone does is worded in its definition."""

from collections.abc import Iterator, Sequence

from fedntcp_common.io.cluster_runs import with_cluster_runs
from fedntcp_common.io.lists import listed, some
from fedntcp_common.io.words import counted, options, quoted
from fedntcp_common.models.base import ModelSpec, PredictorSpec
from fedntcp_common.models.network_specs import NetworkSpec
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.variables.terms import EACH_GLAND
from fedntcp_server.report.wording import settings
from fedntcp_server.results import ModelResult, NetworkFit, Results
from fedntcp_server.results.settings import RecordedSettings


def model_methods(results: Results) -> list[str]:
    """Each statement is made once, in a paragraph for the models that share it."""
    study = results.settings
    paragraphs: dict[tuple[str, ...], list[str]] = {}
    for step in (_kind, _predictors, _glands, _nca, _tuning, _recalibration):
        sharing: dict[str, list[str]] = {}
        for name, model in results.models.items():
            if text := " ".join(step(study.models[name], model, study)):
                sharing.setdefault(text, []).append(name)
        for text, names in sharing.items():
            paragraphs.setdefault(tuple(names), []).append(text)
    everyone = list(results.models)
    in_order = sorted(paragraphs, key=lambda names: everyone.index(names[0]))
    texts = [f"{_subject(names, everyone)}. {' '.join(paragraphs[names])}" for names in in_order]
    if failed := results.failed_models:
        texts.append(f"The study also planned {listed(map(quoted, failed))}, which could not be fitted.")
    if any(study.models[name].needs_centroids for name in results.models):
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
    return f"{'Models' if len(names) > 1 else 'Model'} {listed(map(quoted, names))}"


def _kind(spec: ModelSpec, model: ModelResult, study: RecordedSettings) -> Iterator[str]:
    return _network(spec, model.network) if isinstance(spec, NetworkSpec) and model.network else spec.method()


def _network(spec: NetworkSpec, fit: NetworkFit) -> Iterator[str]:
    yield f"A {fit.description}, with {fit.parameters:,} weights."
    yield f"It was trained by {spec.averaging} for {counted(len(fit.epochs), 'round')}, with {settings(fit.settings)}."
    yield from spec.method()
    if fit.oversampling > 1:
        yield f"Events were oversampled {fit.oversampling:.1f} times, and the logit was corrected for it."
    if fit.validation_patients:
        yield (
            f"For early stopping, {counted(fit.validation_patients, 'patient')} of the training sites were set aside "
            f"(patience {counted(spec.patience, 'round')}), and the weights of round {fit.kept_round} were kept."
        )


def _predictors(spec: ModelSpec, model: ModelResult, study: RecordedSettings) -> Iterator[str]:
    if isinstance(spec, PredictorSpec):
        count, names = len(spec.names), listed(with_cluster_runs(spec.predictors))
        noun = "candidate predictors" if spec.selects else "predictors"
        yield f"The {count} {noun} were {names}." if count > 1 else f"The predictor was {names}."
    if model.left_out:
        yield f"Too few patients differed from the rest in {some(model.left_out)}, so the final model did without."


def _glands(spec: ModelSpec, model: ModelResult, study: RecordedSettings) -> Iterator[str]:
    if isinstance(spec, PredictorSpec) and any(EACH_GLAND in term for term in spec.predictors):
        yield "Each gland gave one row. A patient's two stayed in one fold, and their outputs were averaged."


def _nca(spec: ModelSpec, model: ModelResult, study: RecordedSettings) -> Iterator[str]:
    if isinstance(spec, PredictorSpec) and (nca := spec.nca):
        tuned = f", chosen by {nca.folds}-fold cross-validation" if len(nca.penalty) > 1 else ""
        yield (
            "Predictors were weighted by neighbourhood component analysis on centroids "
            f"({options('penalty', nca.penalty)}{tuned}), and those with at least {nca.tolerance:g} of the "
            "largest weight were kept."
        )


def _tuning(spec: ModelSpec, model: ModelResult, study: RecordedSettings) -> Iterator[str]:
    if model.tuning and len(model.tuning.candidates) > 1:
        yield f"Settings were tuned by {model.tuning.measure} in {_inner(study)}."


def _recalibration(spec: ModelSpec, model: ModelResult, study: RecordedSettings) -> Iterator[str]:
    if spec.recalibrate == "isotonic":
        yield "Output was recalibrated by isotonic regression on the risk groups that the training sites released."
    elif spec.recalibrate:
        how = "by Platt scaling" if spec.recalibrate == "platt" else "in the intercept"
        inner = "" if isinstance(spec, PublishedSpec) else f", on predictions from {_inner(study)}"
        yield f"Output was calibrated {how} at the training sites{inner}."


def _inner(study: RecordedSettings) -> str:
    return f"{study.inner_folds}-fold inner cross-validation"
