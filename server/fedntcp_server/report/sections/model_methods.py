"""How each model was obtained, for the methods section. What one kind alone does is worded in its definition."""

from collections.abc import Iterator, Sequence

from fedntcp_common.io.lists import listed, some
from fedntcp_common.io.words import counted, options, quoted
from fedntcp_common.models.base import ModelSpec, PredictorSpec
from fedntcp_common.models.network_specs import NetworkSpec
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.variables.terms import EACH_GLAND
from fedntcp_server.report.blocks import Block, Heading, Text
from fedntcp_server.report.sections.models import predictors_in_words
from fedntcp_server.report.views import Overview
from fedntcp_server.report.wording import settings
from fedntcp_server.results import ModelResult, NetworkFit

_MOST_MAIN_WORDS, _MOST_PREDICTORS = 650, 25


def main(overview: Overview) -> Iterator[Block]:
    yield Heading("Models")
    if _fit_in_main_part(overview):
        yield from map(Text, _paragraphs(overview, list(overview.by_model)))
    else:
        yield from map(Text, _paragraphs(overview, [overview.primary[0].name]))
        yield Text("The supplement describes the other models.")
    if failed := overview.results.failed_models:
        yield Text(f"The study also planned {some(map(quoted, failed))}, which could not be fitted.")


def further(overview: Overview) -> Iterator[Block]:
    if not _fit_in_main_part(overview):
        yield Heading("The other models")
        others = [name for name in overview.by_model if name != overview.primary[0].name]
        yield from map(Text, _paragraphs(overview, others))


def _fit_in_main_part(overview: Overview) -> bool:
    words = sum(len(text.split()) for text in _paragraphs(overview, list(overview.by_model)))
    return words <= _MOST_MAIN_WORDS or len(overview.by_model) == 1


def _paragraphs(overview: Overview, everyone: Sequence[str]) -> list[str]:
    """Each statement is made once, in a paragraph for the models that share it."""
    results = overview.results
    specs = results.settings.models
    paragraphs: dict[tuple[str, ...], list[str]] = {}
    for step in (_kind, _predictors, _glands, _nca, _tuning, _recalibration):
        sharing: dict[str, list[str]] = {}
        for name in everyone:
            if text := " ".join(step(specs[name], results.models[name], overview)):
                sharing.setdefault(text, []).append(name)
        for text, names in sharing.items():
            paragraphs.setdefault(tuple(names), []).append(text)
    in_order = sorted(paragraphs, key=lambda names: everyone.index(names[0]))
    texts = [f"{_subject(names, everyone)}. {' '.join(paragraphs[names])}" for names in in_order]
    if any(specs[name].needs_centroids for name in everyone):
        least = min(site.min_count for site in results.sites.values() if site.min_count)
        texts.append(
            f"A centroid was the mean of at least {least} similar patients of one site with the same outcome. Models "
            "that learned from centroids were still validated on the real patients."
        )
    return texts


def _subject(names: Sequence[str], everyone: Sequence[str]) -> str:
    others = [name for name in everyone if name not in names]
    if len(names) > 2 + len(others):
        return "All these models" + (f" except {listed(map(quoted, others))}" if others else "")
    return f"{'Models' if len(names) > 1 else 'Model'} {listed(map(quoted, names))}"


def _kind(spec: ModelSpec, model: ModelResult, overview: Overview) -> Iterator[str]:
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


def _predictors(spec: ModelSpec, model: ModelResult, overview: Overview) -> Iterator[str]:
    if isinstance(spec, PredictorSpec):
        count, names = len(spec.names), predictors_in_words(overview.labels, spec.names, _MOST_PREDICTORS)
        noun = "candidate predictors" if spec.selects else "predictors"
        yield f"The {noun} were: {names}." if count > 1 else f"The predictor was: {names}."
    if model.left_out:
        yield f"For privacy, the final model left out {some(model.left_out)}, in which too few patients differed."


def _glands(spec: ModelSpec, model: ModelResult, overview: Overview) -> Iterator[str]:
    if isinstance(spec, PredictorSpec) and any(EACH_GLAND in term for term in spec.predictors):
        yield "Each gland was one row. A patient's two rows stayed in one fold, and their outputs were averaged."


def _nca(spec: ModelSpec, model: ModelResult, overview: Overview) -> Iterator[str]:
    if isinstance(spec, PredictorSpec) and (nca := spec.nca):
        tuned = f", chosen by {nca.folds}-fold cross-validation" if len(nca.penalty) > 1 else ""
        yield (
            "Predictors were weighted by neighbourhood component analysis on centroids "
            f"({options('penalty', nca.penalty)}{tuned}), and those with at least {nca.tolerance:g} of the "
            "largest weight were kept."
        )


def _tuning(spec: ModelSpec, model: ModelResult, overview: Overview) -> Iterator[str]:
    if model.tuning and len(model.tuning.candidates) > 1:
        yield f"Settings were tuned by {model.tuning.measure} in {_inner(overview)}."


def _recalibration(spec: ModelSpec, model: ModelResult, overview: Overview) -> Iterator[str]:
    if spec.recalibrate == "isotonic":
        yield "Output was recalibrated by isotonic regression on the risk groups that the training sites released."
    elif spec.recalibrate in ("intercept", "platt"):
        how = "by Platt scaling" if spec.recalibrate == "platt" else "in the intercept"
        inner = "" if isinstance(spec, PublishedSpec) else f", on predictions from {_inner(overview)}"
        yield f"Output was calibrated {how} at the training sites{inner}."


def _inner(overview: Overview) -> str:
    return f"{overview.results.settings.inner_folds}-fold inner cross-validation"
