"""What limits the meaning of a study's results, in plain words."""

from collections.abc import Iterator

from fedntcp_common.io.lists import some
from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.logistic import FALLBACK_RIDGE
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.outcomes.endpoint import Endpoint
from fedntcp_common.study.study_file import Study
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_server.results import Caution, ModelResult, Results

SITE_EFFECT_CRAMERS_V = 0.3
EVENTS_PER_PARAMETER = 10
EVENTS_FOR_VALIDATION = 100


def cautions(study: Study, results: Results) -> list[Caution]:
    if study.segmentation is not None:
        return [*_about_sites(results), *_about_segmentation(results)]
    found = [*_about_sites(results), *_about_design(study), *_about_contours(study, results)]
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
                text=f"Site alone predicts the outcome among the {role} sites (Cramér's V {effect:.2f}). A model can "
                "score well in pooled results by recognising the site, so rely on the results within sites.",
            )
    pool = results.pools.get("external") or results.pools["training"]
    if pool.n and pool.events and (rarer := min(pool.events, pool.n - pool.events)) < EVENTS_FOR_VALIDATION:
        yield Caution(
            topic="few events",
            text=f"The validation has {rarer} {'events' if rarer == pool.events else 'non-events'}. A precise one "
            f"needs about {EVENTS_FOR_VALIDATION} of each outcome, so read the intervals, not only the estimates.",
        )
    for name, site in results.sites.items():
        if site.reason:
            yield Caution(topic="sites", text=f"{name}: {site.reason}")
        if site.not_checked_by_phantom:
            listed = some(site.not_checked_by_phantom)
            yield Caution(topic="data", text=f"{name}: {listed} came from a table, and is not checked by the phantom.")
        if site.status == "full" and site.summed_fractions != 0:
            count = site.summed_fractions or f"fewer than {site.min_count}"
            yield Caution(
                topic="data",
                text=f"{name}: for {count} of the patients, EQD2 rests on a fraction count that was "
                "summed over fraction groups, and is approximate.",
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
            "rate is too high. O:E, calibration-in-the-large, Brier score and net benefit are biased, and a model "
            "that was fitted here gives risks that are too high.",
        )
    if study.design != "case-control":
        return
    if study.prevalence is None:
        text = (
            "This case-control study states no prevalence, so models fitted here give scores, not absolute risks. "
            "O:E, calibration-in-the-large, Brier score, precision and net benefit reflect the sampling."
        )
    else:
        text = (
            f"This is a case-control study. Saved models give absolute risks at the stated prevalence of "
            f"{study.prevalence:g}. All metrics, and the threshold, are on the scale of each sample's event rate, so "
            "calibration-in-the-large and O:E say little about the population."
        )
    yield Caution(topic="case-control", text=text)


def _about_model(study: ToxicityStudy, results: Results, name: str, model: ModelResult) -> Iterator[Caution]:
    spec = study.models[name]
    if all(
        stage == "apparent" or not any(m.auc is not None for m in (own.pooled, *own.sites.values()))
        for stage, own in model.stages().items()
    ):
        yield Caution(
            topic="not validated", model=name, text="No validation gave a result. Apparent performance is optimistic."
        )
    elif study.external_sites and not model.external:
        yield Caution(
            topic="not validated", model=name, text="No external site took part, so there is no external validation."
        )
    for text in _departures(spec, model, results.min_count):
        yield Caution(topic="few events", model=name, text=text)
    if isinstance(spec, PublishedSpec):
        if seen := [site for site in spec.model.training_sites if site in results.sites]:
            text = f"It was trained at {', '.join(seen)}. Results on the same patients are optimistic."
            yield Caution(topic="not validated", model=name, text=text)
        if spec.model.evidence:
            yield Caution(topic="source", model=name, text=spec.model.evidence)
    elif model.network and model.n:
        text = (
            f"A network of {model.network.parameters:,} weights can learn its {model.n} patients by heart. Its "
            "apparent performance means little, and its risks need not be calibrated: read the validation's slope."
        )
        yield Caution(topic="few events", model=name, text=text)
    elif model.n and model.events:
        parameters = len(spec.inputs(study.all_variables).terms)
        if (rarer := min(model.events, model.n - model.events)) < EVENTS_PER_PARAMETER * parameters:
            yield Caution(
                topic="few events",
                model=name,
                text=f"Too few events for the predictors: {rarer} patients with the rarer outcome for {parameters} "
                f"candidate terms, or {rarer / parameters:.1f} each. Below {EVENTS_PER_PARAMETER}, expect overfitting.",
            )


def _departures(spec: ModelSpec, model: ModelResult, min_count: int) -> Iterator[str]:
    """Where a fit is not the one that the study file describes."""
    if model.left_out:
        patients = "patients of one outcome" if spec.sums_by_outcome else "patients"
        yield (
            f"The final model leaves out {some(model.left_out)}. Each sets fewer than {min_count} {patients} "
            "apart from the rest, alone or beside other terms, "
            "so its sums would show their values. A level that is left out counts as its variable's first."
        )
    if not (fits := model.validation_fits):
        return
    if fits.left_out:
        terms = [f"{term} ({count})" for term, count in fits.left_out.items()]
        yield (
            f"Some of the {fits.total} fits for validation leave out {some(terms)}. Among their patients the term is "
            "too rare to sum, or follows from the others."
        )
    if fits.penalised:
        yield (
            f"Of the {fits.total} fits for validation, {fits.penalised} had separation or too few patients, and were "
            f"made with ridge = {FALLBACK_RIDGE:g}. The model has more terms than these patients support."
        )
    if fits.failed:
        yield (
            f"Of the {fits.total} fits for validation, {fits.failed} failed. A repeat of the cross-validation with "
            "such a fit is not used."
        )
