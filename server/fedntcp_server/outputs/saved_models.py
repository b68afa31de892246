"""A trained model as the file that `fedntcp predict` and other studies read."""

from collections.abc import Iterable, Mapping

from fedntcp_common import __version__
from fedntcp_common.dosimetry import FEATURE_VERSION
from fedntcp_common.models.model_file import ModelFile, TrainingValues
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.models.recalibration import LinearRecalibration
from fedntcp_common.procedures.event_rates import EventRate, sampling_offset
from fedntcp_common.segmentation.model import Segmenter
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_common.variables.declarations import Predictor, Variable
from fedntcp_common.variables.terms import Term, parse_term
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import Pool, Results, Role
from fedntcp_server.training.trainer import Trained


def pool_offset(study: ToxicityStudy, pool: Pool) -> float:
    return sampling_offset(study, EventRate(pool.events or 0, pool.n or 0))


def model_file(name: str, trained: Trained, consortium: Consortium, pools: dict[Role, Pool]) -> ModelFile:
    study, model = consortium.study, trained.model
    spec = study.models[name]
    if isinstance(spec, PublishedSpec) and not spec.learns:
        return spec.model
    training = pools["training"]
    if study.prevalence is not None:
        model = model.recalibrated(LinearRecalibration(method="prevalence", intercept=-pool_offset(study, training)))
    synthetic = any(consortium.join_replies[site].synthetic for site in training.sites)
    patients = "synthetic patients" if synthetic else "patients"
    source = (
        f"{'Recalibrated' if isinstance(spec, PublishedSpec) else 'Trained'} with fedntcp {__version__} in study "
        f"'{study.name}' ({study.fingerprint[:16]}) on {training.n} {patients} with "
        f"{training.events} events."
    )
    predictors = model.inputs().predictors
    # A column of 0 and 1 is declared as such, so that `predict` refuses a site's 1 and 2.
    binary = {p.name: Variable(range=(0, 1)) for p in predictors if consortium.levels(p.name) == ("0", "1")}
    declared = {p.name: study.all_variables[p.name] for p in predictors if p.name in study.all_variables}
    uses_dose = model.inputs().maps or any(predictor.dose for predictor in predictors)
    return ModelFile(
        **dict(model),
        title=f"{study.name}: {name}",
        endpoint=study.outcome_in_words,
        source=f"{source} The original: {spec.model.source}" if isinstance(spec, PublishedSpec) else source,
        evidence=spec.model.evidence if isinstance(spec, PublishedSpec) else "",
        output="score" if study.design == "case-control" and study.prevalence is None else "risk",
        training_sites=tuple(training.sites),
        variables=binary | declared,
        features=study.features if uses_dose else None,
        feature_version=FEATURE_VERSION if uses_dose else None,
        covariance=trained.covariance,
        imputation=consortium.imputation
        and consortium.imputation.only(own for side in model.inputs().sides() for own in side.predictors),
        contours=study.contours if uses_dose else None,
        unfitted_levels=_unfitted_levels(trained.details.left_out, declared),
    )


def _unfitted_levels(left_out: Iterable[str], variables: Mapping[str, Variable]) -> dict[str, tuple[str, ...]]:
    """The second level can be left out because the first is rare, so then both count."""
    terms, unfitted = set(map(parse_term, left_out)), {}
    for name, variable in variables.items():
        levels = variable.levels or ()
        if own := tuple(level for level in levels if Term(name, level=level) in terms):
            unfitted[name] = (levels[0], *own) if own[0] == levels[1] else own
    return unfitted


def with_training_data(
    files: Mapping[str, ModelFile | Segmenter], results: Results
) -> dict[str, ModelFile | Segmenter]:
    """Each model that the study fitted gets its predictors' means and SDs, as `results` give them."""
    released = {
        Predictor(row.variable, row.dose): TrainingValues(mean=own.mean, sd=own.sd)
        for row in results.cohort.rows
        if (own := row.pools.get("training")) and own.mean is not None and own.sd is not None
    }
    described = dict(files)
    for name, file in files.items():
        if isinstance(file, ModelFile) and results.models[name].learns:
            predictors = (own for side in file.inputs().sides() for own in side.predictors)
            values = {own.name: released[own] for own in predictors if own in released}
            described[name] = file.model_copy(update={"training_data": values})
    return described
