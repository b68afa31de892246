"""The report's sections, in order. One that has no blocks is left out."""

from collections.abc import Iterable, Mapping

from fedntcp_common.io.words import quoted
from fedntcp_server.report.blocks import Block, Section
from fedntcp_server.report.sections import (
    clusters,
    cohort,
    comparisons,
    conclusion,
    contours,
    curves,
    dose_response,
    effects,
    fitting,
    flow,
    forests,
    incidence,
    inference,
    methods,
    model_methods,
    models,
    performance,
    survey,
    tripod,
    weighting,
)
from fedntcp_server.report.views import Overview


def first_section(overview: Overview) -> Iterable[Block]:
    """The study's answer, which the terminal shows too."""
    if overview.results.segmentation:
        return contours.accuracy(overview)
    return survey.conclusion(overview) if overview.results.survey else conclusion.conclusion(overview)


def main_part(overview: Overview) -> list[Section]:
    """What a paper has. Its length does not grow with the models, the sites or the variables."""
    if overview.results.segmentation:
        return _sections(
            {
                "Accuracy of the contours": first_section(overview),
                "Patients": [*flow.diagram(overview), *flow.by_site(overview)],
                "Training": contours.training(overview),
                "Methods": contours.methods(overview),
            }
        )
    start = {
        "Conclusion": first_section(overview),
        "Patients": [*flow.diagram(overview), *cohort.table_one(overview), *incidence.of_pools(overview)],
    }
    if overview.results.survey:
        return _sections(start | {"Sample size": survey.sample_size(overview), "Methods": methods.of_survey(overview)})
    return _sections(
        {
            **start,
            "Models": [
                *models.summary(overview),
                *effects.of_leading(overview),
                *inference.of_leading(overview),
                *dose_response.of_leading(overview),
            ],
            "Performance": [*performance.of_leading(overview), *forests.of_best(overview)],
            "Calibration": [*curves.calibration(overview), *incidence.of_best(overview)],
            "Clinical use": [*curves.clinical_use(overview), *performance.at_threshold(overview)],
            "Methods": methods.methods(overview),
        }
    )


def supplement(overview: Overview) -> list[Section]:
    """All that the main part leaves out."""
    if overview.results.segmentation:
        return []
    patients = {
        "Sites": [*flow.by_site(overview), *incidence.of_sites(overview), *contours.use(overview)],
        "Cohort": cohort.in_detail(overview),
    }
    if overview.results.survey:
        return _sections({"What each site has": survey.further_sites(overview), **patients})
    return _sections(
        {
            "Further cautions": conclusion.further_cautions(overview),
            **patients,
            **{f"Model {quoted(view.name)}": _model(overview, view.name) for view in overview.primary},
            "Comparisons": [
                *conclusion.further_ranks(overview),
                *comparisons.comparisons(overview),
                *forests.over_repeats(overview),
            ],
            "Dose clusters": clusters.dose_clusters(overview),
            "Further methods": [*model_methods.further(overview), *methods.further(overview)],
            "Reporting guidelines": tripod.reporting_guidelines(overview),
        }
    )


def _model(overview: Overview, name: str) -> Iterable[Block]:
    topics = (
        conclusion.assessment,
        models.in_full,
        effects.of_model,
        inference.of_model,
        dose_response.of_model,
        fitting.of_model,
        weighting.of_model,
        performance.of_model,
        forests.of_model,
        curves.of_model,
        incidence.of_model,
    )
    return (block for topic in topics for block in topic(overview, name))


def _sections(topics: Mapping[str, Iterable[Block]]) -> list[Section]:
    return [Section(title, own) for title, blocks in topics.items() if (own := list(blocks))]
