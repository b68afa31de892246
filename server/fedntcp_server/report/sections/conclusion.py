"""The answer to the study: which model is best, how sure that is, and what limits it."""

from collections.abc import Iterator, Sequence

from fedntcp_common.io.lists import listed, some
from fedntcp_common.io.words import counted, quoted
from fedntcp_common.models.published import PublishedSpec
from fedntcp_server.report.blocks import Block, Cautions, Cell, Conclusion, Facts, Noted, Row, Table, Text
from fedntcp_server.report.sections.forests import meta_analysis_of
from fedntcp_server.report.verdicts import (
    TOO_NARROW,
    agree_too_well,
    calibration_verdict,
    discrimination_differs,
    discrimination_in_words,
    is_clearly_lower,
)
from fedntcp_server.report.views import Overview, View, by_stage, stages_in_words
from fedntcp_server.report.wording import (
    NO_REASON,
    capitalised,
    estimate,
    metric_cell,
    missing,
    number,
    sentences,
    span,
)
from fedntcp_server.results import Caution

_MOST_RANKS, _MOST_CAUTIONS, _MOST_NAMED = 20, 5, 4
_RANKING_NOTE = (
    "AUC: area under the ROC curve; 0.5 is chance and 1 is perfect. CI: confidence interval. The calibration column "
    "draws on all of a model's validations."
)
_RIVALS_NOTE = (
    "“Lower” means p < 0.05 in a paired test against the first model, after Bonferroni's correction for {}. The "
    "intervals are not corrected. The highest of several AUCs is usually a little optimistic."
)


def conclusion(overview: Overview) -> Iterator[Block]:
    yield Conclusion(conclusion_text(overview))
    yield ranking_table(overview)
    first, further = _cautions(overview)
    yield Cautions([_worded(caution) for caution in first])
    if further:
        yield Text(f"The supplement has {counted(len(further), 'further caution')}.")


def conclusion_text(overview: Overview) -> str:
    """Two or three sentences."""
    if not overview.ranked:
        return _without_validation(overview)
    best = overview.ranked[0]
    pooled = best.stage.pooled
    assert pooled.auc is not None
    auc = estimate(pooled.auc, pooled.auc_ci, prefix="95% CI ")
    measure = overview.labels.auc
    if len(overview.ranked) > 1:
        first = f"{quoted(best.name)} had the highest {measure} among {len(overview.ranked)} models: {auc}"
    else:
        first = f"{quoted(best.name)} had an {measure} of {auc}"
    if pooled.auc_ci and pooled.auc_ci[0] <= 0.5:
        first += f", which is {'worse' if pooled.auc_ci[1] < 0.5 else 'not clearly better'} than chance"
    if discrimination_differs(overview.validations(best.name)):
        first += "; its AUC differs between sites"
    internal = "" if best.is_external else ", with no external site"
    return sentences(
        f"In {_basis(overview, best)}{internal}, {first}.",
        _against_rivals(overview),
        f"For {quoted(best.name)}, {calibration_verdict(overview, best.name).clause}.",
    )


def _without_validation(overview: Overview) -> str:
    if any(view.is_independent and view.has_result for view in overview.primary):
        return "No model has a validation result over all sites. The supplement gives the results of single sites."
    return (
        "No model has an independent validation result, so this study cannot say how well any of them predicts. "
        "Results on the patients that a model was fitted on are optimistic."
    )


def _basis(overview: Overview, view: View) -> str:
    pool, pooled = overview.results.pools[view.role], view.stage.pooled
    # A site whose follow-up is too short trains, but does not validate.
    sites = [site for site in pool.sites if pooled.n == pool.n or view.stage.sites[site].n] or pool.sites
    where = listed(sites) if len(sites) <= _MOST_NAMED else counted(len(sites), "site")
    size = f" ({counted(pooled.n, 'patient')}, {counted(pooled.events or 0, 'event')})" if pooled.n else ""
    return f"{'external validation' if view.is_external else view.title.lower()} at {where}{size}"


def _against_rivals(overview: Overview) -> str:
    best, *rivals = overview.ranked
    found = {view.name: is_clearly_lower(overview, view) for view in rivals}

    def named(outcome: bool | None) -> str:
        names = [quoted(name) for name, own in found.items() if own is outcome]
        if len(names) == len(rivals) > 2:
            return f"{'all' if outcome else 'any of'} the others"
        return f"{len(names)} of the others" if len(names) > _MOST_NAMED else listed(names) if names else ""

    forms = {True: "was clearly better than", False: "cannot be told apart from", None: "could not be tested against"}
    clauses = [f"{form} {named(outcome)}" for outcome, form in forms.items() if named(outcome)]
    if not clauses:
        return ""
    text = f"It {', but '.join(clauses[:2])}{''.join(f', and {clause}' for clause in clauses[2:])}"
    for own in overview.validations(best.name)[1:]:
        others = [view for rival in rivals for view in overview.validations(rival.name) if view.title == own.title]
        other = max([own, *others], key=lambda view: round(view.stage.pooled.auc or 0, 2))
        if other is not own and own.stage.pooled.auc:
            return f"{text}; in {own.title.lower()}, {quoted(other.name)} had a higher AUC."
    return f"{text}."


def _ranking_rows(overview: Overview) -> list[Row]:
    def against_best(view: View) -> list[Cell]:
        if view is overview.ranked[0]:
            return ["", ""]
        test = overview.difference(view, overview.ranked[0])
        untested = Noted("Not tested", test.reason or NO_REASON)
        words: dict[bool | None, Cell] = {True: "Lower", False: "Not clearly lower", None: untested}
        difference = missing(test.reason) if test.difference is None else estimate(test.difference, test.ci, 3)
        return [difference, words[is_clearly_lower(overview, view)]]

    def row(view: View, label: Cell, comparison: Sequence[Cell]) -> Row:
        auc, calibration = metric_cell(view.stage.pooled, "auc"), calibration_verdict(overview, view.name).brief
        return [label, auc, *(comparison if len(overview.ranked) > 1 else ()), calibration]

    rows = [row(view, f"{rank}.\u00a0{view.name}", against_best(view)) for rank, view in enumerate(overview.ranked, 1)]
    for title, views in by_stage([view for view in overview.primary if view not in overview.ranked]).items():
        rows.append([f"Not ranked: {title.lower()}"])
        for view in views:
            seen = Noted(view.name, "The model was fitted on some or all of these patients, so this is optimistic.")
            rows.append(row(view, view.name if view.is_independent else seen, ["", ""]))
    blanks = [""] * (3 if len(overview.ranked) > 1 else 1)
    for name, cause in overview.results.failed_models.items():
        rows.append([name, Noted("Not fitted", f"{capitalised(cause)}."), *blanks])
    return rows


def ranking_table(overview: Overview, rows: slice = slice(_MOST_RANKS)) -> Table:
    rivals, everyone = len(overview.ranked) - 1, _ranking_rows(overview)
    measure = overview.labels.auc
    comparison = ["Difference (95% CI)", "Against the first"] if rivals > 0 else []
    return Table(
        f"The models, ranked by their {measure} in {stages_in_words(overview.ranked)}."
        if rivals > 0
        else "The main result.",
        ["Model", "AUC (95% CI)", *comparison, "Calibration"],
        everyone[rows],
        "ranking",
        sentences(
            _RANKING_NOTE,
            _RIVALS_NOTE.format(counted(rivals, "comparison")) if rivals > 0 else "",
            "The table goes on in the supplement." if rows.stop and len(everyone) > rows.stop else "",
        ),
        text_columns=(0, 4) if comparison else (0, 2),
        label="Summary table" if rows.stop else "Summary table, continued",
    )


def further_ranks(overview: Overview) -> Iterator[Block]:
    if (table := ranking_table(overview, slice(_MOST_RANKS, None))).rows:
        yield table


def _cautions(overview: Overview) -> tuple[list[Caution], list[Caution]]:
    """Those for the first page, which concern the whole study or its best model, and the others."""
    best = [view.name for view in overview.primary[:1]]
    everyone = overview.results.cautions
    relevant = [caution for caution in everyone if caution.model in (None, *best)]
    first = sorted(relevant, key=lambda caution: caution.topic in ("sites", "data"))[:_MOST_CAUTIONS]
    return first, [caution for caution in everyone if caution not in first]


def _worded(caution: Caution) -> str:
    return f"Model {quoted(caution.model)}: {caution.text}" if caution.model else caution.text


def further_cautions(overview: Overview) -> Iterator[Block]:
    """Those of a fitted model stand in its own section."""
    further = _cautions(overview)[1]
    if texts := [_worded(caution) for caution in further if caution.model not in overview.by_model]:
        yield Cautions(texts)
    if texts and (names := dict.fromkeys(quoted(own.model) for own in further if own.model in overview.by_model)):
        yield Text(f"There are more cautions in the sections on {some(names)}.")


def assessment(overview: Overview, name: str) -> Iterator[Block]:
    views = overview.validations(name)
    view, results = views[0], overview.results
    facts = {"Validation": f"{capitalised(_basis(overview, view))}."}
    if view.stage_name == "apparent":
        facts["Validation"] = "None. The results come from the patients that it was fitted on, and are optimistic."
    else:
        if not view.is_independent:
            facts["Validation"] += " This is not independent: the model was trained at some of these sites."
        facts["Discrimination"] = discrimination_in_words(views)
        facts["Calibration"] = f"{capitalised(calibration_verdict(overview, name).clause)}."
    if between := sentences(*(_between_sites(own) for own in overview.by_site(name))):
        facts["Between sites"] = between
    if isinstance(spec := results.settings.models[name], PublishedSpec):
        endpoint = spec.model.endpoint if view.model.learns else view.model.endpoint
        if endpoint != results.outcome:
            facts["Endpoint"] = f"Made for: {endpoint}. Judged against: {results.outcome}. Check that they agree."
    yield Facts(facts)
    yield Cautions([caution.text for caution in _cautions(overview)[1] if caution.model == name])


def _between_sites(view: View) -> str:
    aucs = {site: own.auc for site, own in view.stage.sites.items() if own.auc is not None}
    if len(aucs) < 2:
        return ""
    low, high = min(aucs, key=aucs.__getitem__), max(aucs, key=aucs.__getitem__)
    found = [
        f"In {view.title.lower()}, the AUC ranged from {number(aucs[low])} ({low}) to {number(aucs[high])} ({high})."
    ]
    if (pooled := view.stage.pooled.auc) is not None and not aucs[low] - 0.005 <= pooled <= aucs[high] + 0.005:
        found.append("The pooled AUC lies outside this range, because it also compares patients of different sites.")
    meta = meta_analysis_of(view, "auc")
    if not meta.prediction_interval:
        return sentences(*found, "There are too few sites to say what a new site should expect.")
    found.append(f"A new site can expect {span(meta.prediction_interval)} (95% prediction interval).")
    return sentences(*found, TOO_NARROW if agree_too_well(meta) else "")
