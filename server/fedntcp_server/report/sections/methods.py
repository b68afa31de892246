"""The methods section, written from the settings and from what ran."""

from collections.abc import Callable, Iterable, Iterator

from fedntcp_common.io.lists import listed, some
from fedntcp_common.io.words import counted
from fedntcp_common.statistics.calibration import SPLINE_MIN_EVENTS
from fedntcp_server.report.blocks import Block, Heading, Section, Text
from fedntcp_server.report.sections.model_methods import model_methods
from fedntcp_server.report.views import all_views, cluster_of, joined_sites
from fedntcp_server.report.wording import DOSES
from fedntcp_server.results import Results


def methods(results: Results) -> Section:
    topics: dict[str, Callable[[Results], Iterable[str]]] = {
        "Design and patients": _design,
        "Dose features": _dose_features,
        "Models": model_methods,
        "Validation": _validation,
        "Performance measures": _measures,
        "Description of the cohort": _description,
        "Federation and privacy": federation_and_privacy,
    }
    blocks: list[Block] = []
    for title, write in topics.items():
        if texts := list(write(results)):
            paragraphs = texts if write is model_methods else [" ".join(texts)]
            blocks += Heading(title), *map(Text, paragraphs)
    return Section("Methods", blocks)


def _with_status(results: Results, status: str) -> list[str]:
    return [name for name, site in results.sites.items() if site.status == status]


def _design(results: Results) -> Iterator[str]:
    study = results.settings
    if synthetic := [name for name, site in results.sites.items() if site.synthetic]:
        yield f"The data of {listed(synthetic) if synthetic != list(results.sites) else 'all sites'} were synthetic."
    yield f"This was a {study.design} study at {counted(len(joined_sites(results)), 'site')}."
    yield f"The binary outcome was defined as: {results.outcome}."
    for role, pool in results.pools.items():
        size = f", with {pool.n:,} patients and {pool.events:,} events" if pool.n else ""
        use = "Training used" if role == "training" else "External validation used"
        yield f"{use} {counted(len(pool.sites), 'site')} ({listed(pool.sites)}){size}."
    if declined := _with_status(results, "declined"):
        yield f"Under the local privacy rules, {listed(declined)} had too few events, non-events or patients to join."
    if left_out := _with_status(results, "left out"):
        yield f"The coordinator chose to go on without {listed(left_out)}."
    yield (
        "Only complete cases were analysed, and nothing was imputed: a patient who lacked the outcome or any variable "
        "of the study was excluded from all analyses."
    )
    if study.prevalence is not None:
        yield (
            f"Models fitted here were corrected to a population prevalence of {study.prevalence:g} by a shift of "
            "the logit. For validation, absolute risks were shifted in the same way to each sample's event rate."
        )
    elif study.design == "case-control":
        yield "No population prevalence was stated, so models fitted here give scores and not absolute risks."


def _dose_features(results: Results) -> Iterator[str]:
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
        or len(tabulated) < len(joined_sites(results))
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


def _validation(results: Results) -> Iterator[str]:
    views = all_views(results)
    stages = {view.stage_name for view in views if view.model.learns}
    if "cross_validated" in stages and (folding := results.settings.cross_validation):
        yield (
            f"The training patients were cross-validated in {folding.folds} folds. "
            "Each site dealt its patients to them by outcome, in small sets that it had drawn once."
        )
        if folding.repeats > 1 and results.is_from_first_version:
            yield f"This was repeated {folding.repeats} times, and each patient's out-of-fold risks were averaged."
        elif folding.repeats > 1:
            yield f"This was repeated {folding.repeats} times, and the AUCs were averaged."
            yield "The other measures used each patient's mean out-of-fold risk."
        yield "Since such folds differ in their event rates, each fold's model was shifted to the overall rate."
    if "held_out" in stages:
        yield (
            "In leave-one-site-out validation (internal-external cross-validation), each training site in turn was "
            "predicted by a model developed at the others."
        )
    if stages & {"cross_validated", "held_out"}:
        yield "Any scaling, selection, tuning and recalibration was repeated inside each training set."
        yield "Only 0/1 and mostly constant terms were scaled by all the training patients, which uses no outcome."
    if "external" in stages:
        yield "The external sites had no part in shaping any model; the final models were applied to them unchanged."
    if "apparent" in stages:
        yield "Apparent performance is that of the final model on the patients that it was fitted on."
    if any(not view.model.learns for view in views):
        yield "Fixed models were applied unchanged at every site, so each site validated them externally."
    if any(view.stage.subgroups for view in views):
        yield f"Pooled performance was also assessed in subgroups by {listed(results.settings.subgroups)}."


def _measures(results: Results) -> Iterator[str]:
    views = all_views(results)
    everywhere = [metrics for view in views for metrics in view.places.values()]
    yield (
        "Discrimination was measured by the AUC, with DeLong's variance and an interval on the logit scale. Overall "
        "accuracy was measured by the Brier score and log loss, and calibration by the ratio of observed to expected "
        "events (O:E); these three have delta-method intervals on the log scale. Calibration-in-the-large was the "
        "intercept of a logistic regression with the model's logit as offset, and the calibration slope the "
        "coefficient of that logit, each with a Wald interval. All intervals are 95%."
    )
    shapes = {metrics.calibration_curve.shape for metrics in everywhere if metrics.calibration_curve}
    if shapes:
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
        yield (
            "Pooled results treat the patients of all sites as one sample, so their intervals ignore differences "
            "between sites. The pooled AUC and its variance are close approximations, from "
            "mid-ranks in a summed histogram of the predictions."
        )
    if any(meta.estimate is not None for view in views for meta in view.stage.meta.values()):
        yield (
            "The sites' logit AUC, calibration-in-the-large and slope were combined by random-effects meta-analysis, "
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
        yield "AUCs were compared by DeLong's paired test, two-sided and without adjustment for multiple comparisons."


def _description(results: Results) -> Iterator[str]:
    rows = results.cohort.rows
    if any(row.p_value is not None and not row.levels for row in rows):
        yield (
            "Continuous variables were compared between outcomes by the Mann-Whitney test (normal approximation) and "
            "Cohen's d. That test and Spearman's correlations used mid-ranks from summed histograms."
        )
    if any(row.p_value is not None and row.levels for row in rows):
        yield "Categorical variables were compared by Pearson's chi-squared test, without continuity correction."
    if any(shift is not None for row in rows for shift in row.shift.values()):
        yield "Shift between sites was the difference in means or shares, over the root mean of the two variances."
    if any(pool.site_effect_cramers_v is not None for pool in results.pools.values()):
        yield "The association of site with outcome was measured by Cramér's V and the chi-squared test."


def federation_and_privacy(results: Results) -> Iterator[str]:
    yield f"The analysis ran in {results.software}, in {counted(results.rounds, 'round')} of messages."
    if results.simulated:
        yield "The federation was simulated on one machine, with the messages and privacy rules of a real one."
    else:
        yield "Each site approved the study and computed on its own data, and no patient's record left it."
    masked = "sums over sites, masked pairwise, and " if len(joined_sites(results)) > 1 else ""
    yield f"The coordinator received {masked}summaries that had passed each site's privacy rules."
    limits = sorted({site.min_count for site in results.sites.values() if site.min_count})
    least = f"{limits[0]} to {limits[-1]}, by site" if len(limits) > 1 else str(results.min_count)
    yield f"The smallest releasable count was {least}: groups were merged to reach it, and other tables withheld."
    if withheld := _with_status(results, "withheld"):
        yield f"With too few events or non-events, {listed(withheld)} added to pooled results only."
    yield "These rules are disclosure control, not differential privacy."
    yield f"The study's fingerprint, which covers every setting, is {results.fingerprint}."
