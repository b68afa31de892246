"""A study without models: which site has what, and what the patients would support."""

from collections.abc import Iterator, Mapping

from fedntcp_common.io.lists import some
from fedntcp_common.io.words import counted
from fedntcp_common.statistics.sample_size import ASSUMED_R2_SHARE, TARGET_WIDTHS
from fedntcp_server.report.blocks import Block, Cautions, Conclusion, Table, Text
from fedntcp_server.report.labels import structure_label
from fedntcp_server.report.views import Overview, batches
from fedntcp_server.report.wording import MEASURES, capitalised, number, sentences
from fedntcp_server.results import Survey
from fedntcp_server.results.survey import Availability, SampleSize

_SITES_IN_A_TABLE, _MOST_VARIABLES = 8, 30


def _survey(overview: Overview) -> Survey:
    assert overview.results.survey
    return overview.results.survey


def _size(sample: SampleSize) -> str:
    return (
        f"{counted(sample.n, 'patient')} with {counted(sample.events, 'event')} at {counted(len(sample.sites), 'site')}"
    )


def conclusion(overview: Overview) -> Iterator[Block]:
    survey = _survey(overview)
    if own := survey.development:
        first = (
            f"The {_size(own)} support a model with up to {counted(own.models[0].parameters, 'candidate parameter')}, "
            "by Riley's criteria."
        )
    else:
        first = "No site that could train a model has enough patients to report its events."
    problems = {
        "too few events or non-events to take part alone, and must be listed under site_groups": survey.sites_to_group,
        "no eligible patient with an outcome": survey.sites_without_patients,
    }
    found = [f"{some(own)} {'have' if own[1:] else 'has'} {text}" for text, own in problems.items() if own]
    second = f"Of the sites, {'; '.join(found)}." if found else "Every site is large enough to take part alone."
    absent = [label for label, _, own in _subjects(overview) if "absent" in own.values()]
    third = f"Some sites do not have: {'; '.join(absent[:5])}{'; and more' if absent[5:] else ''}."
    yield Conclusion(sentences(first, second, third if absent else "No site lacks a variable altogether."))
    yield from _availability(overview, slice(1))
    yield Cautions([caution.text for caution in overview.results.cautions if caution.topic != "sites"][:5])


def further_sites(overview: Overview) -> Iterator[Block]:
    return _availability(overview, slice(1, None))


def _subjects(overview: Overview) -> list[tuple[str, str, Mapping[str, Availability]]]:
    """Each organ's and variable's label, name and state at each site."""
    survey = _survey(overview)
    organs = [(f"dose, {structure_label(name)}", name, own) for name, own in survey.organs.items()]
    return [*((overview.labels.name(name), name, own) for name, own in survey.variables.items()), *organs]


def _availability(overview: Overview, tables: slice) -> Iterator[Block]:
    def cell(name: str, site: str, state: Availability | None) -> str:
        if state == "partial":
            count = sites[site].missing.get(name)
            return f"{count:,} missing" if count else "some missing"
        return state or ""

    sites = {name: site for name, site in overview.results.sites.items() if site.status != "left out"}
    parts = [
        (subjects, names)
        for subjects in batches(_subjects(overview), _MOST_VARIABLES) or [[]]
        for names in batches(list(sites), _SITES_IN_A_TABLE)
    ]
    for subjects, names in parts[tables]:
        counts = (sites[site].n for site in names)
        rows = [
            ["Patients", *("few" if n is None else f"{n:,}" for n in counts)],
            *([capitalised(label), *(cell(name, at, own.get(at)) for at in names)] for label, name, own in subjects),
        ]
        note = sentences(
            "A small number of missing values is not given. A site with few patients says only what is absent.",
            "The table goes on in the supplement." if tables.stop and parts[1:] else "",
        )
        label = "Summary table" if tables.stop else "Summary table, continued"
        yield Table("What each site has.", ["", *names], rows, "availability", note, label=label)


def sample_size(overview: Overview) -> Iterator[Block]:
    survey = _survey(overview)
    if development := survey.development:
        yield Text(
            f"A model could be developed on {_size(development)}. Estimating the overall risk to within 5 percentage "
            f"points takes {counted(development.patients_for_overall_risk, 'patient')}."
        )
        default = f"Not known (Nagelkerke's R² of {ASSUMED_R2_SHARE:.0%})"
        yield Table(
            "How large a model the patients support, by Riley's criteria against overfitting.",
            ["Expected AUC of the model", "Cox-Snell R²", "Candidate parameters"],
            [
                [number(own.auc) if own.auc else default, number(own.r2, 3), f"{own.parameters:,}"]
                for own in development.models
            ],
            "development_size",
            "Every parameter that is considered counts, even if selection drops it. A variable with four levels has "
            "three. Patients with missing values are included, as they are with imputation.",
        )
    if validation := survey.validation:
        yield Table(
            f"How precise a validation on {_size(validation)} would be: the width of each 95% confidence interval.",
            ["Expected AUC of the model", *(f"{MEASURES[name]} (aim: {aim:g})" for name, aim in TARGET_WIDTHS.items())],
            [
                [number(own.auc), *(f"{number(own.widths[at])} ({own.patients_needed[at]:,})" for at in TARGET_WIDTHS)]
                for own in validation.precision
            ],
            "validation_precision",
            "Brackets hold the number of patients that would reach the aim. The model is assumed to be calibrated.",
        )


def availability_records(overview: Overview) -> Iterator[Mapping[str, object]]:
    if survey := overview.results.survey:
        for kind, subjects in (("variable", survey.variables), ("organ", survey.organs)):
            for name, own in subjects.items():
                yield from ({"kind": kind, "name": name, "site": at, "state": state} for at, state in own.items())


def development_records(overview: Overview) -> Iterator[dict[str, object]]:
    if (survey := overview.results.survey) and (own := survey.development):
        yield from ({"n": own.n, "events": own.events, **dict(model)} for model in own.models)


def validation_records(overview: Overview) -> Iterator[dict[str, object]]:
    if (survey := overview.results.survey) and (sample := survey.validation):
        for own in sample.precision:
            for name, width in own.widths.items():
                key = {"n": sample.n, "events": sample.events, "auc": own.auc, "measure": name}
                yield key | {"width": width, "patients_needed": own.patients_needed[name]}
