"""Scoring a site's own patients with a model. No outcome is needed, and nothing leaves the site."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.columns import Columns
from fedntcp_client.intake.site_file import SiteFile, read_site_file
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.progress import Progress
from fedntcp_common.io.spreadsheet import to_csv
from fedntcp_common.models.model_file import ModelFile
from fedntcp_common.models.published import find_model
from fedntcp_common.statistics.links import expit
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.terms import parse_term


@dataclass(frozen=True)
class Predictions:
    site: SiteFile
    model: ModelFile
    cohort: Cohort
    risks: dict[str, float | None]
    """By patient ID; None for a patient who was excluded."""


def cohort_of(model: ModelFile, site: SiteFile, progress: Progress | None) -> tuple[Cohort, Columns]:
    """Features are extracted under the model's own definitions, whatever other studies at the site use."""
    inputs = model.inputs()
    predictors = dict.fromkeys(parse_term(term).predictor(model.dose) for side in inputs.sides() for term in side.terms)
    maps = (inputs.maps,) if inputs.maps else ()
    features = model.features or FeatureDefinition()
    needs = DataNeeds(None, tuple(predictors), model.variables, features, maps, model.contours)
    cohort = build_cohort(site, needs, progress)
    return cohort, Columns(cohort, [inputs], model.variables, site.clinical)


def predict_site(model_name: str, site_file: Path, progress: Progress | None = None) -> Predictions:
    model, site = find_model(model_name, Path()), read_site_file(site_file)
    cohort, columns = cohort_of(model, site, progress)
    with np.errstate(all="ignore"):
        logits = model.logit(columns)
    if np.isnan(logits).any():
        raise InputError(f"{model_name}: gives no number for some patients, so it is damaged. Copy it again.")
    risks: dict[str, float | None] = {left.patient_id: None for left in cohort.exclusions if left.patient_id}
    risks.update(zip(cohort.patient_ids, expit(logits).tolist(), strict=True))
    return Predictions(site, model, cohort, dict(sorted(risks.items())))


def write_predictions(predictions: Predictions, out: Path) -> None:
    if out.exists() and out.samefile(predictions.site.clinical):
        raise InputError(f"{out}: is the site's clinical table. Choose another --out file.")
    write_atomically(out, to_csv(["patient_id", predictions.model.output], predictions.risks.items()), private=True)
