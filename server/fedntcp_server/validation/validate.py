"""From the scores that the sites keep to each model's stages in the results."""

from collections.abc import Mapping, Sequence

from fedntcp_server.federation.batching import both, by_key, together
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import STAGES, Comparison, Role, Stage
from fedntcp_server.results.digits import shorten_stage, shorten_test
from fedntcp_server.validation.evaluation import evaluate
from fedntcp_server.validation.incidence import Curves
from fedntcp_server.validation.repeats import over_repeats
from fedntcp_server.validation.stages import Scoring
from fedntcp_server.validation.subgroups import subgroups


async def validate(
    consortium: Consortium, scorings: Sequence[Scoring], curves: Mapping[Role, Curves]
) -> tuple[dict[Scoring, Stage], list[Comparison]]:
    """A stage holds those at the other grades."""
    alike: dict[tuple[Role, int | None], list[Scoring]] = {}
    for scoring in sorted(scorings, key=_role):
        alike.setdefault((_role(scoring), scoring.grade), []).append(scoring)
    evaluations, (by_subgroup, repeats) = await both(
        together(evaluate(consortium, own) for own in alike.values()),
        both(subgroups(consortium, scorings), by_key({s: over_repeats(consortium, s) for s in scorings if s.repeats})),
    )
    found = {scoring: stage for evaluation in evaluations for scoring, stage in evaluation.stages.items()}
    stages = {scoring: stage for scoring, stage in found.items() if scoring.grade is None}
    grouped = sorted((s for s, stage in stages.items() if stage.pooled.groups), key=lambda s: STAGES.index(s.stage))
    first = {scoring.model: scoring for scoring in reversed(grouped)}
    by_risk = await by_key(
        {s: curves[_role(s)].by_risk(s.name, stages[s].pooled.groups or ()) for s in first.values() if curves}
    )
    study = consortium.study
    for scoring, stage in stages.items():
        stage.subgroups, stage.repeats = by_subgroup.get(scoring, {}), repeats.get(scoring)
        stage.incidence = by_risk.get(scoring, [])
        stage.grades = {
            study.endpoint.grade_name(other.grade, study.all_variables): own
            for other, own in found.items()
            if other.grade is not None and (other.model, other.stage) == (scoring.model, scoring.stage)
        }
        shorten_stage(stage)
    comparisons = [comparison for evaluation in evaluations for comparison in evaluation.comparisons]
    for test in (test for own in comparisons for test in (own.pooled, *own.sites.values())):
        shorten_test(test)
    return stages, comparisons


def _role(scoring: Scoring) -> Role:
    return "external" if scoring.stage == "external" else "training"
