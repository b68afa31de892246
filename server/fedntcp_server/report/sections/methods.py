"""The methods section, written from the settings and from what ran."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from fedntcp_common.io.lists import listed, some
from fedntcp_common.io.words import counted
from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.models.survival import SurvivalEquation
from fedntcp_common.statistics.calibration import SPLINE_MIN_EVENTS
from fedntcp_server.report.blocks import Block, Heading, Text
from fedntcp_server.report.labels import cluster_of
from fedntcp_server.report.sections import flow, model_methods
from fedntcp_server.report.verdicts import AUC_LIMITS, AUC_WORDS, CLOSE_TO_ONE
from fedntcp_server.report.views import Overview
from fedntcp_server.report.wording import DOSES, span
from fedntcp_server.results import Results

_BREAK = "\f"
"""Starts a new paragraph."""


def methods(overview: Overview) -> Iterator[Block]:
    yield from _paragraphs(overview, {"Design and patients": _design, "Dose features": _dose_features})
    yield from _paragraphs(overview, {"Missing values": _imputation})
    yield from model_methods.main(overview)
    topics = {"Validation": _validation, "Performance measures": _measures}
    yield from _paragraphs(overview, topics | {"Federation and privacy": federation_and_privacy})


def of_survey(overview: Overview) -> Iterator[Block]:
    topics = {"Design and patients": _design, "Dose features": _dose_features, "Sample size": _sample_size}
    others = {"Description of the cohort": _description, "Federation and privacy": federation_and_privacy}
    return _paragraphs(overview, topics | others)


def _sample_size(overview: Overview) -> Iterator[str]:
    yield (
        "The number of parameters followed Riley's criteria: an expected calibration slope of at least 0.9, and an "
        "optimism of at most 0.05 in Nagelkerke's R². The precision of a validation assumed a calibrated model."
    )


def further(overview: Overview) -> Iterator[Block]:
    return _paragraphs(overview, {"Description of the cohort": _description, "How the words are chosen": _words})


def _paragraphs(overview: Overview, topics: Mapping[str, Callable[[Overview], Iterable[str]]]) -> Iterator[Block]:
    for title, write in topics.items():
        if text := " ".join(write(overview)):
            yield Heading(title)
            yield from (Text(paragraph.strip()) for paragraph in text.split(_BREAK))


def _words(overview: Overview) -> Iterator[str]:
    bands = ", ".join(f"{word} from {limit}" for word, limit in zip(AUC_WORDS[1:], AUC_LIMITS, strict=True))
    yield (
        f"The words in this report follow from both ends of a 95% confidence interval. An AUC is {AUC_WORDS[0]} below "
        f"{AUC_LIMITS[0]}, {bands}. These bands are a convention, and say nothing about clinical use. Calibration is "
        f"good when the intervals of the O:E ratio and the slope both include 1 and lie within {span(CLOSE_TO_ONE)}. "
        "Risks are too high or too low when the interval of the O:E ratio excludes 1. They are too extreme when the "
        "interval of the slope lies below 1: for example, the model predicts 5% and 80% where 15% and 60% are "
        "observed. They are not extreme enough when it lies above 1. A single site is named by the same rules, so "
        "about one site in ten is named by chance. A measure differs between sites when Cochran's Q has p < 0.05, or "
        "when one site's calibration intercept differs from that of the others (5%, with Bonferroni's correction)."
    )


def _with_status(results: Results, status: str) -> list[str]:
    return [name for name, site in results.sites.items() if site.status == status]


def _design(overview: Overview) -> Iterator[str]:
    results = overview.results
    study = results.settings
    if synthetic := [name for name, site in results.sites.items() if site.synthetic]:
        yield f"The data of {some(synthetic) if synthetic != list(results.sites) else 'all sites'} were synthetic."
    kind = "feasibility survey, without models," if results.survey else f"{study.design} study"
    yield f"This was a {kind} at {counted(len(results.sites if results.survey else overview.sites), 'site')}."
    if groups := flow.groups(overview):
        yield f"{groups} Each group's members masked their sums together, so no member's own numbers were released."
        if any(model.kind == "cox" for model in results.models.values()):
            yield "Cox models were stratified by hospital, also within a group."
    if study.include:
        yield f"Each site selected the eligible patients by these criteria: {'; '.join(flow.criteria(overview))}."
    label, definition = overview.labels.outcome, results.outcome
    yield f"The outcome was {label}" + ("." if label == definition else f" (in the sites' tables: {definition}).")
    if overview.labels.horizon:
        yield "It was analysed as a time to event, and events were counted up to that horizon."
    if results.survey:
        return
    for role, pool in results.pools.items():
        size = f", with {pool.n:,} patients and {pool.events:,} events" if pool.n else ""
        use = "Training used" if role == "training" else "External validation used"
        yield f"{use} {counted(len(pool.sites), 'site')} ({some(pool.sites)}){size}."
    if declined := _with_status(results, "declined"):
        yield f"Under the local privacy rules, {some(declined)} had too few events, non-events or patients to join."
    if left_out := _with_status(results, "left out"):
        yield f"The coordinator chose to go on without {some(left_out)}."
    if study.missing == "exclude":
        yield "Only complete cases were analysed: patients without the outcome or a predictor were excluded."
    if study.prevalence is not None:
        yield (
            f"Models fitted here were corrected to a population prevalence of {study.prevalence:g} by a shift of "
            "the logit. For validation, absolute risks were shifted in the same way to each sample's event rate."
        )
    elif study.design == "case-control":
        yield "No population prevalence was stated, so models fitted here give scores and not absolute risks."


def _imputation(overview: Overview) -> Iterator[str]:
    results = overview.results
    if results.settings.missing != "impute":
        return
    yield (
        f"Each site imputed missing predictors {results.settings.imputations} times, by chained equations with "
        "predictive mean matching. Outcomes and dose maps were never imputed."
    )
    if not any(count != 0 for site in results.sites.values() for count in site.missing.values()):
        yield "No value needed it."
        return
    regressions = [isinstance(spec, RegressionSpec) for spec in results.settings.models.values() if spec.learns]
    if any(regressions):
        yield (
            "For a regression, the patients of each training set were imputed with their outcome. Its likelihood was "
            "averaged over the imputations, and its standard errors include the variance between them."
        )
    if not all(regressions):
        yield "Models other than regressions were trained on one imputation, made without the outcome."
    yield "For validation, patients were imputed without their outcome, and their risks were averaged."
    if borrowers := [name for name, site in results.sites.items() if site.borrows]:
        yield (
            f"Where a site had few or no values of a variable ({some(borrowers)}), it was imputed from the means and "
            "covariances of the training sites."
        )


def _dose_features(overview: Overview) -> Iterator[str]:
    results = overview.results
    rows = [row for row in results.cohort.rows if row.dose]
    maps = {model.dose for model in results.models.values() if model.saved.equation.maps()}
    if not rows and not maps:
        return
    definition, conventions = results.settings.features, sorted({row.dose for row in rows if row.dose} | maps)
    tabulated = {
        name: site.not_checked_by_phantom for name, site in results.sites.items() if site.not_checked_by_phantom
    }
    computed = (
        maps
        or len(tabulated) < len(overview.sites)
        or any(row.variable not in own for row in rows for own in tabulated.values())
    )
    yield f"Dose features were in {listed(DOSES[dose] for dose in conventions)}."
    if definition.proton_dose == "physical":
        yield "The dose of protons and ions was physical dose, not weighted by its biological effectiveness."
    if computed:
        yield "Sites computed them from their own dose grids and contours, with the same code."
        if "eqd2" in conventions:
            yield (
                "Each voxel's dose D over n fractions was converted to the equivalent dose in 2 Gy fractions, "
                f"D (D/n + α/β) / (2 + α/β), with α/β = {definition.alpha_beta_gy:g} Gy."
            )
        if any(cluster_of(row.variable) for row in rows):
            yield (
                "A cluster size was the largest connected part of an organ above a dose threshold, as a fraction of "
                f"the organ, on a {definition.cluster_grid_mm:g} mm grid."
            )
        if results.phantom_checked:
            yield "Before the study, every site's installation reproduced the reference features of a digital phantom."
    if tabulated:
        yield f"At {some(tabulated)}, dose metrics were read from a table, and those were not checked by the phantom."
    summed = [site.summed_fractions for site in results.sites.values() if site.status == "full"]
    if any(count != 0 for count in summed):
        known = sum(filter(None, summed))
        patients = f"{'more than ' if None in summed else ''}{counted(known, 'patient')}" if known else "a few patients"
        yield f"For {patients}, EQD2 rested on a fraction count summed over fraction groups."


def _validation(overview: Overview) -> Iterator[str]:
    results = overview.results
    views = overview.views
    stages = {view.stage_name for view in views if view.model.learns}
    if "cross_validated" in stages and (folding := results.settings.cross_validation):
        yield (
            f"The training patients were cross-validated in {folding.folds} folds. "
            "Each site assigned its patients to the folds in small random sets, stratified by outcome."
        )
        if folding.repeats > 1 and results.is_from_first_version:
            yield f"This was repeated {folding.repeats} times, and each patient's out-of-fold risks were averaged."
        elif folding.repeats > 1:
            yield f"This was repeated {folding.repeats} times, and the AUCs were averaged."
            yield "The other measures used each patient's mean out-of-fold risk."
        yield "The intercept of each fold's model was adjusted to the overall event rate, since folds differ in theirs."
    if "held_out" in stages:
        yield (
            "In leave-one-site-out validation (internal-external cross-validation), each training site in turn was "
            "predicted by a model developed at the others."
        )
    if stages & {"cross_validated", "held_out"}:
        yield "Any scaling, selection, tuning and recalibration was repeated inside each training set."
        yield "Only binary and nearly constant terms were scaled on all training patients, without their outcomes."
    if any(isinstance(view.model.saved.equation, SurvivalEquation) for view in views if view.model.validation_fits):
        yield (
            "The shape of a Cox baseline, and the model of any competing event, were estimated once from all training "
            "patients; each validation fit had its own effects and its own baseline level."
        )
    if any(model.tests for model in results.models.values()):
        yield "Nested models were compared by likelihood-ratio tests, or by Wald tests where the table says so."
    if "external" in stages:
        yield "The external sites had no part in shaping any model; the final models were applied to them unchanged."
    if "apparent" in stages:
        yield "Apparent performance is that of the final model on the patients that it was fitted on."
    if any(not view.model.learns for view in views):
        yield "Existing models were applied unchanged at every site, so each site validated them externally."
    if any(view.stage.subgroups for view in views):
        names = listed(map(overview.labels.term, results.settings.subgroups))
        yield f"Pooled performance was also assessed in subgroups by {names}."


def _measures(overview: Overview) -> Iterator[str]:
    results = overview.results
    views = overview.views
    everywhere = [metrics for view in views for metrics in (view.stage.pooled, *view.stage.sites.values())]
    if horizon := overview.labels.horizon:
        yield (
            f"Predictions were validated at {horizon}. To allow for censoring, each site weighted its patients by the "
            "inverse of its own Kaplan-Meier probability of staying uncensored; a competing event counted as no event. "
            "Discrimination was measured by the time-dependent AUC, and by Harrell's C index within sites, with "
            "intervals on the logit scale. Overall accuracy was measured by the Brier score, and calibration by the "
            "ratio of observed to expected risk (O:E). The calibration slope was the coefficient of the complementary "
            "log-log of the risk in a Cox model up to the horizon (a Fine-Gray model with competing events). "
            "Cumulative incidence was estimated by the Aalen-Johansen method. All intervals are 95%."
        )
    else:
        yield (
            "Discrimination was measured by the AUC, with DeLong's variance and an interval on the logit scale. "
            "Overall accuracy was measured by the Brier score and log loss, and calibration by the ratio of observed "
            "to expected events (O:E); these three have delta-method intervals on the log scale. The calibration "
            "intercept (calibration-in-the-large) came from a logistic regression with the model's logit as offset, "
            "and the calibration slope was the coefficient of that logit, each with a Wald interval. All intervals "
            "are 95%."
        )
    if any(view.stage.grades for view in views):
        yield "Ordinal models were also validated at each other grade, as predictions of that grade or worse."
    shapes = {metrics.calibration_curve.shape for metrics in everywhere if metrics.calibration_curve}
    if shapes:
        yield _BREAK
        yield "Smooth calibration curves came from a logistic regression of the outcome on the logit" + (
            f", as a restricted cubic spline with three knots where there were {SPLINE_MIN_EVENTS} events and as many "
            "non-events, and otherwise as a line."
            if "spline" in shapes
            else "."
        )
    if any(metrics.groups for metrics in everywhere):
        yield "The points of a calibration plot were groups of patients with similar risks."
    if any(metrics.roc and metrics.roc.smoothed for metrics in everywhere):
        yield (
            "ROC and decision curves were model-based: they came from the calibration curve and a smoothed "
            "distribution of the predicted risks, with a delta-method band for the net benefit."
        )
    if any(metrics.confusion for metrics in everywhere):
        yield (
            f"Sensitivity, specificity, precision, accuracy and F1 were taken at a threshold of "
            f"{results.settings.threshold:g}, with Wilson intervals (for F1, by way of the Jaccard index)."
        )
    if any(len(pool.sites) > 1 for pool in results.pools.values()):
        yield _BREAK
        yield (
            "Pooled results treat the patients of all sites as one sample, so their intervals ignore differences "
            "between sites. The pooled AUC and its variance are close approximations, from "
            "mid-ranks in a summed histogram of the predictions."
        )
    if any(meta.estimate is not None for view in views for meta in view.stage.meta.values()):
        yield (
            "The sites' results (for the AUC, its logit) were combined by random-effects meta-analysis, "
            "with REML and Hartung-Knapp intervals (not truncated). With k ≥ 3 sites, prediction intervals "
            "used the t distribution with k\u00a0−\u00a02 degrees of freedom."
        )
    if any(view.stage_name in ("cross_validated", "held_out") and view.model.learns for view in views):
        if not results.is_from_first_version:
            yield (
                "For the AUC, each held-out patient was given the percentile of its risk among all patients' risks "
                "under the same model, so that differences between the models did not count as discrimination."
            )
        yield "Intervals take the predictions as given, and leave out the variation from fitting the model."
    if results.comparisons:
        yield (
            "Models were ranked by their AUC, and compared by DeLong's paired test (two-sided). The tests of the "
            "first model against the others had Bonferroni's correction."
        )


def _description(overview: Overview) -> Iterator[str]:
    results = overview.results
    rows = results.cohort.rows
    if any(row.p_value is not None and not row.levels for row in rows):
        yield (
            "Continuous variables were compared between outcomes by the Mann-Whitney test (normal approximation) and "
            "Cohen's d. That test and Spearman's correlations used mid-ranks from summed histograms."
        )
    if any(row.p_value is not None and row.levels for row in rows):
        yield "Categorical variables were compared by Pearson's chi-squared test, without continuity correction."
    if any(shift is not None for row in rows for shift in row.shift.values()):
        yield "A standardised difference was the difference in means or shares, over the pooled standard deviation."
    if any(pool.site_effect_cramers_v is not None for pool in results.pools.values()):
        yield "The association of site with outcome was measured by Cramér's V and the chi-squared test."


def federation_and_privacy(overview: Overview) -> Iterator[str]:
    results = overview.results
    yield f"The analysis ran in {results.software}, in {counted(results.rounds, 'round')} of messages."
    if results.simulated:
        yield "The federation was simulated on one machine, with the messages and privacy rules of a real one."
    else:
        yield "Each site approved the study and computed on its own data, and no patient's record left it."
    masked = "totals over the sites (by secure aggregation) and " if len(overview.sites) > 1 else ""
    yield f"The coordinator received {masked}summaries that had passed each site's privacy rules."
    limits = sorted({site.min_count for site in results.sites.values() if site.min_count})
    least = f"a site's own limit ({limits[0]} to {limits[-1]})" if len(limits) > 1 else str(results.min_count)
    yield f"No count below {least} was released: small groups were merged, and other small counts withheld."
    if withheld := _with_status(results, "withheld"):
        yield f"With too few events or non-events, {some(withheld)} added to pooled results only."
    yield "These rules are disclosure control, not differential privacy."
    yield f"The study's fingerprint, which covers every setting, is {results.fingerprint}."
