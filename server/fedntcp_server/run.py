"""A study from start to end: join, train, validate, describe, and write the results."""

import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from fedntcp_common import __version__
from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.io.errors import InputError
from fedntcp_common.models.model_file import ModelFile
from fedntcp_common.models.network_specs import NetworkSpec
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.segmentation.model import SegmentationSpec, Segmenter
from fedntcp_common.study.study_file import Study
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_common.variables.terms import parse_term
from fedntcp_server.cohort.flow import pool_of, site_results
from fedntcp_server.cohort.survey import survey
from fedntcp_server.cohort.table import cohort_table
from fedntcp_server.federation.batching import both, by_key
from fedntcp_server.federation.consortium import Consortium, Members, StudyError
from fedntcp_server.federation.federation import Federation, OnRound
from fedntcp_server.federation.joining import check_sites, convene, join, with_whole_groups
from fedntcp_server.outputs.cautions import cautions
from fedntcp_server.outputs.results_folder import check_output, write_output
from fedntcp_server.outputs.saved_models import model_file, pool_offset, with_training_data
from fedntcp_server.results import (
    CohortTable,
    Comparison,
    Incidence,
    ModelResult,
    Pool,
    Results,
    Role,
    SegmentationResult,
)
from fedntcp_server.results.digits import shorten_descriptions
from fedntcp_server.results.survey import Survey
from fedntcp_server.training.imputation import pooled_imputation
from fedntcp_server.training.networks.plan import segmentation_plan, training_plan
from fedntcp_server.training.predictors import screened_centroids, without_centroids
from fedntcp_server.training.segmentation import segmentation_pools, train_segmenter
from fedntcp_server.training.splits import validation_splits
from fedntcp_server.training.trainer import attempt
from fedntcp_server.validation.incidence import Curves
from fedntcp_server.validation.stages import Developed, develop
from fedntcp_server.validation.validate import validate

if TYPE_CHECKING:
    from fedntcp_server.federation.link import Link

UNFINISHED = ".unfinished"
"""The folder for checkpoints, in the results folder, of a run that is given none. It goes when the run ends well."""

log = logging.getLogger(__name__)


def run_study(
    study: Study,
    link: "Link",
    sites: Sequence[str],
    out: Path,
    *,
    study_file: Path | None = None,
    left_out: Sequence[str] = (),
    simulated: bool = False,
    on_round: OnRound | None = None,
    on_plan: Callable[[str], None] = lambda plan: log.info("%s", plan),
    checkpoints: Path | None = None,
) -> Results:
    """`study_file` is named in errors. `left_out` are sites that the coordinator chose to go on without."""
    check_output(out, study, [*sites, *left_out], simulated)
    federation = Federation(link, study.fingerprint, on_round, checkpoints or out / UNFINISHED)
    try:
        check_sites(study, sites, left_out)
        sites, left_out = with_whole_groups(study, sites, left_out)
        if study.segmentation is not None:
            members = federation.run(join(study, federation, sites))
            by_site = federation.run(site_results(members, left_out))
            found = _segmentation(study.segmentation, members, simulated, on_plan)
        else:
            members = consortium = federation.run(convene(study, federation, sites))
            by_site = federation.run(site_results(members, left_out))
            found = _toxicity(consortium, simulated, on_plan) if study.models else federation.run(_survey(consortium))
    except StudyError as error:
        raise InputError(f"{study_file or f'Study {study.name!r}'}: {error}") from None
    results = Results(
        software=f"fedntcp {__version__}",
        finished=datetime.now(UTC).replace(microsecond=0),
        name=study.name,
        fingerprint=study.fingerprint,
        outcome=study.outcome_in_words,
        study=_plain(_as_run(study)),
        simulated=simulated,
        synthetic=any(join_reply.synthetic for join_reply in members.join_replies.values()),
        phantom_checked=study.needs.uses_dose_features,
        min_count=members.min_count,
        rounds=federation.rounds,
        sites=by_site,
        pools=found.pools,
        cohort=found.cohort,
        models=found.models,
        failed_models=found.failed_models,
        comparisons=found.comparisons,
        incidence=found.incidence,
        cautions=[],
        survey=found.survey,
        segmentation=found.segmentation,
    )
    shorten_descriptions(results)
    results.cautions = cautions(study, results) if results.pools else []
    write_output(out, study, results, with_training_data(found.files, results))
    shutil.rmtree(out / UNFINISHED, ignore_errors=True)
    return results


@dataclass(frozen=True)
class _Findings:
    pools: dict[Role, Pool]
    files: Mapping[str, ModelFile | Segmenter]
    cohort: CohortTable
    models: dict[str, ModelResult]
    comparisons: list[Comparison]
    segmentation: SegmentationResult | None = None
    failed_models: dict[str, str] = field(default_factory=dict)
    incidence: dict[Role, Incidence] = field(default_factory=dict)
    survey: Survey | None = None


def _segmentation(
    spec: SegmentationSpec, members: Members, simulated: bool, on_plan: Callable[[str], None]
) -> _Findings:
    on_plan(members.federation.run(segmentation_plan(spec, members, simulated)))
    model, result = train_segmenter(spec, members)
    return _Findings(segmentation_pools(members), {"segmentation": model}, CohortTable(rows=[]), {}, [], result)


async def _survey(consortium: Consortium) -> _Findings:
    pools = await by_key({role: pool_of(consortium, own) for role, own in consortium.pools.items()})
    cohort, by_site = await both(
        cohort_table(consortium),
        by_key({role: Curves(consortium, role).by_site() for role in pools if consortium.study.endpoint.horizon}),
    )
    incidence = {role: own for role, own in by_site.items() if own}
    return _Findings(pools, {}, cohort, {}, [], incidence=incidence, survey=survey(consortium))


def _toxicity(consortium: Consortium, simulated: bool, on_plan: Callable[[str], None]) -> _Findings:
    federation = consortium.federation
    pools = federation.run(by_key({role: pool_of(consortium, own) for role, own in consortium.pools.items()}))
    if any(pool.n is None for pool in pools.values()):
        raise StudyError(
            f"the {'training ' if consortium.training else ''}sites together have fewer than {consortium.min_count} "
            "events or non-events. Add sites or patients."
        )
    consortium = replace(consortium, imputation=federation.run(pooled_imputation(consortium)))
    if consortium.study.centroid_inputs:
        consortium = replace(consortium, centroids=federation.run(screened_centroids(consortium)))
    training = [consortium.all_training]
    training += [part for splits in validation_splits(consortium).values() for part, _ in splits]
    for name in _networks(consortium.study):
        plan = federation.run(attempt(training_plan(name, training, consortium, pools["training"], simulated)))
        on_plan(f"Model '{name}' will not be trained: {plan}." if isinstance(plan, FitError) else plan)
    found, cohort = federation.run(both(_models(consortium, pools), cohort_table(consortium)))
    return replace(found, cohort=cohort)


def _networks(study: ToxicityStudy) -> list[str]:
    return [name for name, spec in study.models.items() if isinstance(spec, NetworkSpec)]


async def _developed(consortium: Consortium, pools: dict[Role, Pool]) -> tuple[dict[str, Developed], dict[str, str]]:
    """The models that could be fitted, and why the others could not."""
    study = consortium.study
    offsets = {role: pool_offset(study, pool) for role, pool in pools.items()}

    async def tried(name: str) -> Developed | FitError:
        return await attempt(develop(name, study.models[name], consortium, offsets))

    quick = await by_key({name: tried(name) for name in study.models if name not in _networks(study)})
    done = {name: quick.get(name) or await tried(name) for name in study.models}
    failures = {name: str(own) for name, own in done.items() if isinstance(own, FitError)}
    if len(failures) == len(done):
        raise StudyError(" ".join(f"models.{name}: {cause}." for name, cause in list(failures.items())[:3]))
    return {name: own for name, own in done.items() if isinstance(own, Developed)}, failures


async def _models(consortium: Consortium, pools: dict[Role, Pool]) -> _Findings:
    curves = {role: Curves(consortium, role) for role in pools if consortium.study.endpoint.horizon}
    (developed, failures), by_site = await both(
        _developed(consortium, pools), by_key({role: own.by_site() for role, own in curves.items()})
    )
    scorings = [scoring for own in developed.values() for scoring in own.scorings]
    stages, comparisons = await validate(consortium, scorings, curves)
    files = {name: model_file(name, own.trained, consortium, pools) for name, own in developed.items()}
    models = {name: _result(consortium, name, own, files[name]) for name, own in developed.items()}
    for scoring, stage in stages.items():
        setattr(models[scoring.model], scoring.stage, stage)
    incidence = {role: own for role, own in by_site.items() if own}
    return _Findings(pools, files, CohortTable(rows=[]), models, comparisons, None, failures, incidence)


def _result(consortium: Consortium, name: str, developed: Developed, file: ModelFile) -> ModelResult:
    study, details = consortium.study, developed.trained.details
    spec = study.models[name]
    features = (
        feature for term in spec.inputs(study.all_variables).terms if (feature := parse_feature(parse_term(term).name))
    )
    connectivities = {feature.metric.connectivity for feature in features} - {0}
    return ModelResult(
        kind=spec.kind,
        learns=spec.learns,
        endpoint=file.full_endpoint,
        dose=file.dose,
        output=file.output,
        definition=_plain(file),
        coefficients=file.equation.reported_coefficients(),
        connectivity=connectivities.pop() if len(connectivities) == 1 else None,
        selected_share=developed.selected_share(),
        validation_fits=developed.validation_fits(),
        **dict(details) | {"left_out": [*without_centroids(spec, consortium), *details.left_out]},
    )


def _as_run(study: Study) -> Study:
    if study.segmentation is not None:
        return study
    return study.model_copy(update={"cross_validation": study.folding, "variables": study.all_variables})


def _plain(settings: BaseModel) -> dict[str, Any]:
    return settings.model_dump(mode="json", context={"arrays": {}})
