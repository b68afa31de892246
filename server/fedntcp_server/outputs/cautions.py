"""What limits the meaning of a study's results, in plain words."""

from collections.abc import Iterator
from typing import Literal

from fedntcp_common.io.lists import listed, some
from fedntcp_common.io.words import counted
from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.parametric import LkbSpec
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.models.regression import FALLBACK_RIDGE
from fedntcp_common.outcomes.endpoint import Endpoint
from fedntcp_common.statistics.sample_size import ASSUMED_R2_SHARE, development_size
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.study_file import Study
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_server.results import Caution, ModelResult, Results, SiteResult

SITE_EFFECT_CRAMERS_V = 0.3
EVENTS_FOR_VALIDATION = 100
MOST_EXCLUDED = 0.1
_NO_VALIDATION = "No validation gave a result. Its results on its own training patients are optimistic."


def cautions(study: Study, results: Results) -> list[Caution]:
    if study.segmentation is not None:
        return [*_about_sites(results), *_about_segmentation(results)]
    found = [*_about_sites(results), *_about_losses(results), *_about_design(study), *_about_contours(study, results)]
    found += (
        Caution(topic="not validated", model=name, text=f"This model could not be fitted. The cause is: {cause}.")
        for name, cause in results.failed_models.items()
    )
    for name, model in results.models.items():
        found += _about_model(study, results, name, model)
    return found


def _about_sites(results: Results) -> Iterator[Caution]:
    for role, pool in results.pools.items():
        effect, p_value = pool.site_effect_cramers_v, pool.site_effect_p_value
        if effect and p_value is not None and effect >= SITE_EFFECT_CRAMERS_V and p_value < 0.01:
            yield Caution(
                topic="site effect",
                text=f"Site alone predicts the outcome: the event rate differs widely between the {role} sites "
                f"(Cramér's V {effect:.2f}). A model can then get a high pooled AUC just by recognising the site, so "
                "rely on the results of single sites.",
            )
    pool = results.pools.get("external") or results.pools["training"]
    rarer = min(pool.events, pool.n - pool.events) if pool.n and pool.events and not results.survey else None
    if rarer and rarer < EVENTS_FOR_VALIDATION:
        yield Caution(
            topic="few events",
            text=f"The validation has only {rarer} patients {'with' if rarer == pool.events else 'without'} the event. "
            f"Precise results need at least {EVENTS_FOR_VALIDATION}, so read the confidence intervals as well as the "
            "estimates.",
        )
    names: dict[tuple[Literal["sites", "data"], str], list[str]] = {}
    for name, site in results.sites.items():
        for found in _about_site(site):
            names.setdefault(found, []).append(name)
    yield from (Caution(topic=topic, text=f"{listed(own)}: {text}") for (topic, text), own in names.items())


def _about_site(site: SiteResult) -> Iterator[tuple[Literal["sites", "data"], str]]:
    """Sites with the same text share one caution."""
    if site.reason:
        yield "sites", site.reason
    texts = []
    if site.borrows:
        texts.append(
            f"few or no patients have a value of {some(site.borrows)}, so it was imputed from the other sites' data. "
            "This assumes that the sites are alike in it."
        )
    if site.joins_grades:
        texts.append(
            "few patients have one of the grades. To protect them, the fits there counted that grade and its "
            "neighbour as one."
        )
    if site.not_checked_by_phantom:
        texts.append(
            f"{some(site.not_checked_by_phantom)} came from a table, so fedntcp could not check that all sites "
            "compute these in the same way."
        )
    if site.status == "full" and site.summed_fractions != 0:
        texts.append(
            f"for {site.summed_fractions or f'fewer than {site.min_count}'} of the patients, EQD2 is approximate. "
            "Their plan has several fraction groups, whose numbers of fractions were added together."
        )
    yield from (("data", text) for text in texts)


def _about_losses(results: Results) -> Iterator[Caution]:
    sites = [site for site in results.sites.values() if site.status == "full"]
    lost = sum(site.excluded or 0 for site in sites)
    if lost > MOST_EXCLUDED * (everyone := lost + sum(site.n or 0 for site in sites)):
        lacking = any(ExclusionReason.MISSING_VALUE in site.exclusions for site in sites)
        excludes = results.settings.missing == "exclude"
        remedy = ' To keep those who lack only a predictor, set missing = "impute".' if lacking and excludes else ""
        yield Caution(
            topic="sampling",
            text=f"Of {everyone:,} patients, {lost:,} ({lost / everyone:.0%}) were excluded. If they differ from the "
            f"others, the results are biased.{remedy}",
        )


def _about_segmentation(results: Results) -> Iterator[Caution]:
    if "external" not in results.pools:
        yield Caution(
            topic="not validated",
            text="No external site took part, so the network was judged only on its training patients, which is "
            "optimistic. Name a site under external_sites.",
        )


def _about_contours(study: ToxicityStudy, results: Results) -> Iterator[Caution]:
    counts = (count for site in results.sites.values() for count in (site.automatic_contours or {}).values())
    if study.contours and study.contours.use == "fill" and any(count != 0 for count in counts):
        yield Caution(
            topic="data",
            text="Some contours are automatic and the rest clinical. The two can differ in volume and in dose.",
        )


def _about_design(study: ToxicityStudy) -> Iterator[Caution]:
    if isinstance(study.outcome, Endpoint) and study.outcome.keep_early_events:
        yield Caution(
            topic="sampling",
            text="Patients with short follow-up were kept only if they had an event (keep_early_events), so the event "
            "rate is too high. The O:E ratio, the calibration intercept, the Brier score and net benefit are biased, "
            "and a model that was fitted here gives risks that are too high.",
        )
    if study.design != "case-control":
        return
    if study.prevalence is None:
        text = (
            "This case-control study states no prevalence, so models fitted here give scores, not absolute risks. "
            "The O:E ratio, the calibration intercept, the Brier score, the positive predictive value and net benefit "
            "depend on how many controls were sampled."
        )
    else:
        text = (
            f"This is a case-control study. Saved models give absolute risks at the stated prevalence of "
            f"{study.prevalence:g}. For validation, the risks were adjusted to each sample's own event rate. "
            "The O:E ratio, the calibration intercept and the threshold therefore say little about the population."
        )
    yield Caution(topic="case-control", text=text)


def _about_model(study: ToxicityStudy, results: Results, name: str, model: ModelResult) -> Iterator[Caution]:
    spec = study.models[name]
    if all(
        stage == "apparent" or not any(m.auc is not None for m in (own.pooled, *own.sites.values()))
        for stage, own in model.stages().items()
    ):
        yield Caution(topic="not validated", model=name, text=_NO_VALIDATION)
    elif study.external_sites and not model.external:
        yield Caution(
            topic="not validated", model=name, text="No external site took part, so there is no external validation."
        )
    for text in _departures(spec, model, results.min_count):
        yield Caution(topic="few events", model=name, text=text)
    if model.lkb and model.lkb.n_is == "not determined":
        yield Caution(topic="few events", model=name, text=model.reasons["n"])
    if (test := model.assumption) and test.p_value < 0.05:
        terms = [term for term, p in test.terms.items() if p < 0.05] or [min(test.terms, key=test.terms.__getitem__)]
        changes = "changes with time" if study.endpoint.horizon else "differs from grade to grade"
        p = "< 0.001" if test.p_value < 0.001 else f"= {test.p_value:.3f}"
        text = (
            f"The data contradict the assumption of {test.name} (p {p}): the effect of {some(terms)} "
            f"{changes}. The model gives only an average effect, so check its calibration."
        )
        yield Caution(topic="data", model=name, text=text)
    if isinstance(spec, PublishedSpec):
        if seen := [site for site in spec.model.training_sites if site in results.sites]:
            text = f"It was trained at {', '.join(seen)}. Results on the same patients are optimistic."
            yield Caution(topic="not validated", model=name, text=text)
        if spec.model.evidence:
            yield Caution(topic="source", model=name, text=spec.model.evidence)
    elif model.network and model.n:
        text = (
            f"A network of {model.network.parameters:,} weights can memorise its {model.n} training patients. Judge "
            "it only by its validation, and check its calibration slope there."
        )
        yield Caution(topic="few events", model=name, text=text)
    elif model.n and model.events:
        curves = results.incidence.get("training")
        risk = curves.pooled.risk[-1] if curves else None
        parameters = 2 - bool(spec.n) if isinstance(spec, LkbSpec) else len(spec.inputs(study.all_variables).terms)
        yield from _about_size(name, parameters, model.n, model.events, risk)


def _about_size(name: str, parameters: int, patients: int, events: int, risk: float | None) -> Iterator[Caution]:
    """`risk` is that at the horizon, of a time to event."""
    observed, expected = events / patients, risk or events / patients
    needed = development_size(parameters, min(expected, 0.99), events_per_patient=observed if risk else None).patients
    if patients < needed:
        yield Caution(
            topic="few events",
            model=name,
            text=f"It was developed on {patients:,} patients with {events:,} events. By Riley's criteria, a model with "
            f"{counted(parameters, 'candidate parameter')} needs about {needed:,} patients (assuming a Nagelkerke "
            f"R² of {ASSUMED_R2_SHARE:.0%}). With fewer, it may be overfitted or imprecise.",
        )


def _departures(spec: ModelSpec, model: ModelResult, min_count: int) -> Iterator[str]:
    """Where a fit is not the one that the study file describes."""
    if model.left_out:
        patients = "patients of one outcome" if spec.sums_by_outcome else "patients"
        yield (
            f"The final model leaves out {some(model.left_out)}. This protects privacy: such a predictor, alone or "
            f"with others, singles out fewer than {min_count} {patients}, or none. An example is a stage that only two "
            "patients have. The levels that are left out and the variable's first level are together the reference."
        )
    if not (fits := model.validation_fits):
        return
    if fits.left_out:
        terms = [f"{term} ({count})" for term, count in fits.left_out.items()]
        yield (
            f"Some of the {fits.total} fits for validation leave out a predictor: {some(terms)}. The brackets "
            "give the number of fits. Among their patients it was too rare, or fully determined by other predictors."
        )
    if fits.penalised:
        yield (
            f"Of the {fits.total} fits for validation, {fits.penalised} had separation (the predictors split the "
            f"outcomes perfectly) or too few patients. They were fitted with ridge = {FALLBACK_RIDGE:g}. "
            "The model has more predictors than these patients support."
        )
    if fits.failed:
        yield (
            f"Of the {fits.total} fits for validation, {fits.failed} failed. A repeat of the cross-validation with "
            "such a fit is not used."
        )
