"""What a saved model needs of a patient's data."""

from fedntcp_client.cohort.predictor_columns import metric_of
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.models.model_file import ModelFile
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor, Variable


def needs_of(model: ModelFile) -> DataNeeds:
    """Features are extracted under the model's own definitions, whatever other studies at the site use."""
    inputs = model.inputs()
    predictors = dict.fromkeys(own for side in inputs.sides() for own in side.predictors)
    maps = (inputs.maps,) if inputs.maps else ()
    imputed = tuple(own.predictor for own in model.imputation.variables) if model.imputation else ()
    if len(predictors.keys() & imputed) < len(imputed):
        raise InputError(
            f"'{model.title}' is damaged: its imputation table repeats a variable, or has one that the model does not "
            "use. Copy it again."
        )
    features = model.features or FeatureDefinition()
    return DataNeeds(None, tuple(predictors), model.variables, features, maps, model.contours, imputed=imputed)


def unit_of(model: ModelFile, predictor: Predictor) -> str:
    metric = metric_of(predictor)
    return metric.unit if metric else model.variables.get(predictor.name, Variable()).unit or ""


def depends_on_dose(predictor: Predictor) -> bool:
    return bool((metric := metric_of(predictor)) and metric.depends_on_dose)


def uses_dose(model: ModelFile) -> bool:
    needs = needs_of(model)
    return bool(needs.maps or needs.dvhs) or any(map(depends_on_dose, needs.predictors))


def dose_in_words(model: ModelFile) -> str:
    if model.dose == "physical":
        return "physical dose"
    return f"EQD2 with α/β = {(model.features or FeatureDefinition()).alpha_beta_gy:g} Gy"


def allowed_in_words(model: ModelFile, predictor: Predictor) -> str:
    """Its name, with what it may hold."""
    variable, unit = model.variables.get(predictor.name, Variable()), unit_of(model, predictor)
    limits = "{:g} to {:g}".format(*variable.range) if variable.range else ""
    allowed = ", ".join(variable.levels or ()) or f"{limits} {unit}".strip()
    return f"{predictor.name} ({allowed})" if allowed else predictor.name
