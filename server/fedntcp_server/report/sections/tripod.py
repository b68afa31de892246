"""A map from the topics of TRIPOD+AI and TRIPOD-Cluster to this report, and to what only the authors know."""

from collections.abc import Iterator

from fedntcp_server.report.blocks import Block, Table, Text, grouped_rows
from fedntcp_server.report.views import Overview
from fedntcp_server.results import Results

_HEADER = ("Topic", "In this report", "The authors must still supply")
_Topic = tuple[str, str, str]


def _guidelines(overview: Overview) -> dict[str, list[_Topic]]:
    if not overview.views:
        return {}
    return {"TRIPOD+AI": _tripod_ai(overview.results), "TRIPOD-Cluster": _tripod_cluster(overview)}


def records(overview: Overview) -> Iterator[dict[str, str]]:
    for name, topics in _guidelines(overview).items():
        for topic, here, supply in topics:
            yield {"guideline": name, "topic": topic, "in_this_report": here, "authors_supply": supply}


def reporting_guidelines(overview: Overview) -> Iterator[Block]:
    rows = grouped_rows(
        (name, [[topic, here or "Nothing.", supply or "Nothing more."] for topic, here, supply in topics])
        for name, topics in _guidelines(overview).items()
    )
    yield Text(
        "TRIPOD+AI covers the reporting of prediction models, and TRIPOD-Cluster what data from several sites add. "
        "The topics are paraphrased and grouped here, so submit the official checklists and not this table."
    )
    yield Table("What a paper needs, and where it is.", _HEADER, rows, "tripod", text_columns=(0, 1, 2))


def _tripod_ai(results: Results) -> list[_Topic]:
    models, study = results.models.values(), results.settings
    trained = any(model.kind != "published" for model in models)
    recalibrated = any(spec.recalibrate for spec in study.models.values())
    doses = any(row.dose for row in results.cohort.rows)
    both_roles = len(results.pools) > 1
    synthetic = " The data are synthetic." if results.synthetic else ""
    dosimetry = ", contouring guidelines and dose algorithms" if doses else ""
    existing = any(model.kind == "published" for model in models)
    own_cohorts = ", also from each existing model's own cohort" if existing else ""
    return [
        (
            "Title and abstract",
            "Conclusion.",
            "The population, the outcome, and whether a model was developed, evaluated or both.",
        ),
        (
            "Background and aims",
            "",
            "The clinical decision, existing models, intended users, known health inequalities, and the objectives.",
        ),
        (
            "Data and setting",
            f"Patients: the sites and their roles.{synthetic}",
            "Where the data came from and why, how representative they are, and the dates of treatment and follow-up.",
        ),
        (
            "Participants and treatment",
            "Patients: the flow diagram and Table 1.",
            "Eligibility in full, who was removed before the sites' tables were made, and the treatments given.",
        ),
        (
            "Data preparation",
            "Methods: dose features." if doses else "",
            f"Cleaning and quality checks at each site{dosimetry}.",
        ),
        (
            "Outcome",
            "Methods: the rule that defines it.",
            "The scale and time point, who assessed it, and whether they were blind to the predictors.",
        ),
        (
            "Predictors",
            "Models: predictors. Supplement: their units.",
            "Why these were chosen, when and how each was measured, any blinding, and any unit not declared.",
        ),
        (
            "Sample size",
            "Patients: patients and events. Conclusion: cautions where they are few.",
            "How the size was decided, and why it suffices.",
        ),
        (
            "Missing data",
            f"Methods: {'multiple imputation' if study.missing == 'impute' else 'complete cases'}. Table 1 and the "
            "supplement: counts by variable and site.",
            "Why values are missing, and whether excluded patients differ.",
        ),
        (
            "Model building",
            "Methods. Supplement: terms, selection and tuning." if trained else "No new model was developed.",
            "The reasons for the model type and the functional forms." if trained else "",
        ),
        (
            "Validation and measures",
            "Methods: the stages, measures and tests.",
            "The reasons for choosing them"
            + (", and that no external site tested the models fitted here" if "external" not in results.pools else "")
            + ".",
        ),
        (
            "Class imbalance",
            "Methods: any correction to a prevalence."
            if study.design == "case-control"
            else "Methods: the design. Patients: event rates.",
            "Any sampling or matching before the data reached fedntcp.",
        ),
        (
            "Fairness and subgroups",
            "Supplement: each model's subgroups." if study.subgroups else "The study declared no subgroups.",
            "Which groups matter, such as by sex, age or ethnicity, and how fairness was addressed.",
        ),
        (
            "Output and threshold",
            "Supplement: risk or score. Clinical use.",
            f"Why the threshold is {study.threshold:g}, and what action follows from it.",
        ),
        (
            "Training against evaluation data",
            "Table 1. Supplement: differences in case mix."
            if both_roles
            else "The study does not have both training and external sites.",
            f"Differences in setting, eligibility, outcome and measurement{own_cohorts}.",
        ),
        (
            "Full model",
            "Models: effects. Supplement: equations, with the saved files in models/.",
            "Where readers can get the files, and on what terms.",
        ),
        ("Performance", "Performance; Calibration; Clinical use.", ""),
        (
            "Model updating",
            "Methods: recalibration. Performance: results after it." if recalibrated else "No model was recalibrated.",
            "Why it was needed." if recalibrated else "",
        ),
        (
            "Ethics and open science",
            "Methods: software version and the study's fingerprint.",
            "Ethical approval, consent, funding, conflicts of interest, protocol, registration, data and code access.",
        ),
        ("Patient and public involvement", "", "How patients or the public took part, or that they did not."),
        (
            "Discussion and use",
            "Conclusion: cautions.",
            "Interpretation, limitations, next steps, the skills that users need, and how to handle poor inputs.",
        ),
    ]


def _tripod_cluster(overview: Overview) -> list[_Topic]:
    results = overview.results
    metas = [meta for view in overview.views for meta in view.stage.meta.values()]
    heterogeneity = "Too few sites had results for a meta-analysis."
    if any(meta.estimate is not None for meta in metas):
        intervals = ", and prediction intervals" if any(meta.prediction_interval for meta in metas) else ""
        heterogeneity = f"Performance: forest plot and I²{intervals}."
    return [
        (
            "Choice of sites",
            "Patients: those that joined, declined or were left out.",
            "How sites were identified, and what made one eligible.",
        ),
        (
            "Each site's patients",
            "Table 1 and the supplement, as far as the privacy rules allow.",
            "Each site's setting, period and treatment techniques.",
        ),
        (
            "Harmonisation",
            "Methods: shared definitions, and any phantom check.",
            "How outcome grading and clinical variables were aligned between sites.",
        ),
        (
            "Risk of bias",
            "Supplement: association of site with outcome. Conclusion: cautions.",
            "An assessment for each site, such as with PROBAST.",
        ),
        (
            "Clustering in the analysis",
            "Methods: how sites entered the models and the validation.",
            "Why that suits the intended use. Differences in predictor effects between sites were not estimated.",
        ),
        ("Heterogeneity in performance", heterogeneity, "Likely causes, such as case mix or measurement."),
        (
            "Sensitivity analyses",
            "Supplement: each model's subgroups." if results.settings.subgroups else "",
            "Any further analyses, and whether they were planned.",
        ),
        (
            "Use at other sites",
            "Conclusion. Supplement: each model's calibration by site.",
            "Where the model can be expected to work, and whether a new site should recalibrate it.",
        ),
    ]
