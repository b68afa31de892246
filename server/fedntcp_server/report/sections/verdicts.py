"""A plain verdict on each model, from all its independent validations."""

from collections.abc import Container, Sequence

from fedntcp_common.io.lists import listed
from fedntcp_common.io.words import counted, quoted
from fedntcp_common.models.published import PublishedSpec
from fedntcp_server.report.blocks import Block, Cautions, Collapsible, Section, Text, Verdict
from fedntcp_server.report.sections.evidence import (
    AUC_LIMITS,
    AUC_WORDS,
    CLOSE_TO_ONE,
    calibration_in_words,
    discrimination_in_words,
    faults_at_sites,
)
from fedntcp_server.report.sections.forests import TOO_NARROW, agree_too_well, meta_analysis_of, models_forest
from fedntcp_server.report.views import FEW_MODELS, View, all_views, judges_risks, primary_views, why_rate_is_biased
from fedntcp_server.report.wording import NO_REASON, estimate, number, span
from fedntcp_server.results import Metrics, Results

_FEW_SITE_NOTES = 3


def verdicts(results: Results) -> Section:
    general = [caution for caution in results.cautions if caution.model is None]
    about_sites = [caution.text for caution in general if caution.topic in ("sites", "data")]
    views = primary_views(results)
    shared = _shared_cautions(results)
    on_top = [caution.text for caution in general if caution.text not in about_sites]
    on_top += (f"For {listed(map(quoted, names))}: {text}" for text, names in shared.items())
    blocks: list[Block] = [Cautions(on_top)]
    if len(views) > FEW_MODELS:
        blocks.append(models_forest(views))
    blocks += (_verdict(results, view, shared) for view in views)
    blocks += (
        Verdict(
            name,
            "No results.",
            False,
            "This model could not be fitted.",
            {"Cause": f"{cause[0].upper()}{cause[1:]}."},
            (),
        )
        for name, cause in results.failed_models.items()
    )
    if len(about_sites) > _FEW_SITE_NOTES:
        blocks.append(Collapsible(f"{len(about_sites)} cautions about single sites", [Cautions(about_sites)]))
    else:
        blocks.append(Cautions(about_sites))
    bands = ", ".join(f"{word} from {limit}" for word, limit in zip(AUC_WORDS[1:], AUC_LIMITS, strict=True))
    key = (
        f"The words follow from both ends of the 95% confidence interval (CI). An AUC is {AUC_WORDS[0]} below "
        f"{AUC_LIMITS[0]}, {bands}; these bands are a convention, and say nothing of clinical use. Calibration is "
        f"close when the intervals of O:E and slope both lie within {span(CLOSE_TO_ONE)}. A fault in any "
        "validation is named. A measure differs between sites when Cochran's Q has p < 0.05, or when one site's "
        "calibration-in-the-large departs from the others' by more than chance allows (5%, Bonferroni)."
    )
    return Section("Verdict", [*blocks, Collapsible("How the verdicts are worded", [Text(key)])])


def _shared_cautions(results: Results) -> dict[str, list[str]]:
    """The texts that many models share, with their names. They are said once, above the verdicts."""
    names: dict[str, list[str]] = {}
    for caution in results.cautions:
        if caution.model and caution.topic != "not validated":
            names.setdefault(caution.text, []).append(caution.model)
    return {text: own for text, own in names.items() if len(own) > FEW_MODELS}


def _verdict(results: Results, view: View, said_above: Container[str]) -> Verdict:
    pooled = view.stage.pooled
    cautions = [caution for caution in results.cautions if caution.model == view.name]
    validated = view.stage_name != "apparent" and not any(caution.topic == "not validated" for caution in cautions)
    findings = {"Discrimination": _discrimination(pooled), "Calibration": _calibration(results, view)}
    if between := _between_sites(results, view):
        findings["Between sites"] = between
    others = [
        own
        for own in all_views(results)
        if own.name == view.name and own.stage_name != view.stage_name and own.has_result and _is_independent(own)
    ]
    findings |= {own.stage_title: _other_validation(results, own) for own in others}
    if isinstance(spec := results.settings.models[view.name], PublishedSpec):
        endpoint = spec.model.endpoint if view.model.learns else view.model.endpoint
        if endpoint != results.outcome:
            findings["Endpoint"] = f"Made for: {endpoint}. Judged against: {results.outcome}. Check that they agree."
    if view.quantity == "score":
        findings["Output"] = "A score that ranks patients. It is not an absolute risk."
    return Verdict(
        model=view.name,
        basis=_basis(results, view),
        validated=validated,
        headline=_headline(results, [view, *others]),
        findings=findings,
        cautions=[caution.text for caution in cautions if caution.text not in said_above],
    )


def _is_independent(view: View) -> bool:
    if view.model.learns:
        return view.stage_name != "apparent"
    return view.stage.sites.keys().isdisjoint(view.model.saved.training_sites)


def _basis(results: Results, view: View) -> str:
    pooled, sites = view.stage.pooled, results.pools["external" if view.stage_name == "external" else "training"].sites
    size = f", {counted(pooled.n, 'patient')}, {counted(pooled.events or 0, 'event')}" if pooled.n else ""
    internal = "" if view.is_external else ". No external result"
    return f"{view.stage_title}: {counted(len(sites), 'site')}{size}{internal}."


def _headline(results: Results, views: Sequence[View]) -> str:
    view, pooled = views[0], views[0].stage.pooled
    if view.stage_name == "apparent":
        return "Not validated. These figures come from the patients that the model was fitted on, and flatter it."
    if pooled.auc is None:
        return f"No verdict over all sites.{' Read the results of each site.' if view.has_result else ''}"
    if pooled.auc == 0.5 and pooled.auc_ci is None:
        return "It does not tell patients apart: all get the same prediction."
    at_sites = [site.auc for site in view.stage.sites.values() if site.auc is not None]
    if pooled.auc_ci and pooled.auc_ci[1] < 0.5 and len(at_sites) > 1 and max(at_sites) > 0.5:
        sentences = ["The pooled AUC is below chance, but not every site's is. Read each site's own results."]
    elif pooled.auc_ci and pooled.auc_ci[1] < 0.5 and view.is_external:
        sentences = ["It ranks patients the wrong way round."]
    elif judges_risks(results, view):
        sentences = [discrimination_in_words(views), calibration_in_words(views)]
    else:
        limit = "It gives scores, not risks." if view.quantity == "score" else "This design cannot test absolute risks."
        sentences = [discrimination_in_words(views), limit]
    if not _is_independent(view):
        sentences.insert(0, "Not an independent test: the model was trained at some of these sites.")
    if len(view.stage.sites) > 1 and any(caution.topic == "site effect" for caution in results.cautions):
        sentences.append("Site alone predicts the outcome, so the pooled figures may mislead.")
    return " ".join(sentences)


def _other_validation(results: Results, view: View) -> str:
    titles = {"auc": "AUC", "oe_ratio": "O:E", "slope": "slope"}
    if not judges_risks(results, view):
        del titles["oe_ratio"]
    figures = [_figure(view.stage.pooled, name, title) for name, title in titles.items()]
    if judges_risks(results, view) and len(view.stage.sites) > 1:
        figures += faults_at_sites(view)
    return " ".join(figures)


def _figure(metrics: Metrics, name: str, title: str) -> str:
    value, interval = getattr(metrics, name), getattr(metrics, f"{name}_ci")
    if value is None:
        return f"No {title}. {metrics.reasons.get(name, NO_REASON)}"
    text = f"{title[0].upper()}{title[1:]} {estimate(value, interval, prefix='95% CI ')}."
    return text if interval else f"{text} {metrics.reasons.get(f'{name}_ci', NO_REASON)}"


def _discrimination(pooled: Metrics) -> str:
    auc = _figure(pooled, "auc", "AUC")
    return auc if pooled.auc is None else f"{auc} Chance is 0.5."


def _calibration(results: Results, view: View) -> str:
    pooled = view.stage.pooled
    if view.stage_name == "apparent":
        return "Not judged: a model matches the patients that it was fitted on by construction."
    if pooled.n is None:
        return "Not available, for the same reason."
    slope = _figure(pooled, "slope", "slope")
    if not judges_risks(results, view):
        cause = "a score is no risk" if view.quantity == "score" else why_rate_is_biased(results)
        return f"{slope} The ideal is 1. O:E is not judged: {cause}."
    counts = f"{pooled.events:,} events observed, {number(pooled.expected_events or 0, 1)} expected."
    inherent = " Cross-validation keeps O:E near 1 by construction." if view.stage_name == "cross_validated" else ""
    return f"{counts} {_figure(pooled, 'oe_ratio', 'O:E')} {slope} The ideal for both is 1.{inherent}"


def _between_sites(results: Results, view: View) -> str:
    aucs = {site: own.auc for site, own in view.stage.sites.items() if own.auc is not None}
    if len(view.stage.sites) < 2 or not aucs:
        return ""
    low, high = min(aucs, key=aucs.__getitem__), max(aucs, key=aucs.__getitem__)
    if len(aucs) == 1:
        return f"Only {low} has an AUC of its own: {number(aucs[low])}."
    sentences = [f"AUC from {number(aucs[low])} ({low}) to {number(aucs[high])} ({high})."]
    if (pooled := view.stage.pooled.auc) is not None and not aucs[low] - 0.005 <= pooled <= aucs[high] + 0.005:
        sentences.append("The pooled AUC lies outside this range, as it also compares patients of different sites.")
    meta = meta_analysis_of(view, "auc")
    if meta.estimate is not None and meta.prediction_interval:
        sentences.append(
            f"Within sites it averages {estimate(meta.estimate, meta.ci, prefix='95% CI ')}; at a new site, expect "
            f"{span(meta.prediction_interval)} (95% prediction interval)."
        )
        if agree_too_well(meta):
            sentences.append(TOO_NARROW)
    else:
        sentences.append("There are too few sites to say what a new one should expect.")
    if view.stage_name != "apparent" and judges_risks(results, view):
        sentences += faults_at_sites(view)
    return " ".join(sentences)
