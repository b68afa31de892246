"""A trained model as the file that `fedntcp predict` and other studies read."""

from fedntcp_common import __version__
from fedntcp_common.dosimetry import FEATURE_VERSION
from fedntcp_common.models.model_file import ModelFile
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.models.recalibration import LinearRecalibration
from fedntcp_common.procedures.event_rates import EventRate, sampling_offset
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_common.variables.declarations import Predictor, Variable
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import parse_term
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import Pool, Role
from fedntcp_server.training.trainer import Trained


def pool_offset(study: ToxicityStudy, pool: Pool) -> float:
    return sampling_offset(study, EventRate(pool.events or 0, pool.n or 0))


def _predictors(inputs: Inputs) -> list[Predictor]:
    return [parse_term(term).predictor(inputs.dose) for term in inputs.terms]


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
    predictors = _predictors(model.inputs())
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
        and consortium.imputation.only(own for side in model.inputs().sides() for own in _predictors(side)),
        contours=study.contours if uses_dose else None,
    )
