"""Pictures of what a saved network makes of some of the site's patients."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from fedntcp_client.cohort.columns import Rows
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.prediction import cohort_of
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.files import private_folder, write_atomically
from fedntcp_common.io.progress import Progress
from fedntcp_common.models.network import NetworkEquation
from fedntcp_common.models.published import find_model
from fedntcp_common.statistics.links import expit


def write_explanations(
    model_name: str, site_file: Path, patient_ids: Sequence[str], out: Path, progress: Progress | None = None
) -> Iterator[Path]:
    """Yields each picture as it is written."""
    model, site = find_model(model_name, Path()), read_site_file(site_file)
    if not isinstance(equation := model.equation, NetworkEquation):
        raise InputError(f"{model_name}: is no network, so it has no maps to show. Name a network's folder.")
    cohort, columns = cohort_of(model, site, progress)
    excluded = {exclusion.patient_id: exclusion for exclusion in cohort.exclusions}
    for patient in patient_ids:
        if patient in excluded:
            raise InputError(f"Patient '{patient}' cannot be scored. {excluded[patient].detail}")
        if patient not in cohort.patient_ids:
            raise InputError(f"{site.clinical}: has no patient '{patient}'. {suggest(patient, cohort.patient_ids)}")

    from fedntcp_client.networks.explanation import explain
    from fedntcp_client.networks.pictures import feature_picture, saliency_picture

    for patient in patient_ids:
        rows = Rows(columns, np.array([cohort.patient_ids.index(patient)]))
        title = f"{patient}: {model.output} {expit(model.logit(rows))[0]:.2f} by {model.title}"
        explanation = explain(equation, rows, 0)
        for name, draw in (("saliency", saliency_picture), ("features", feature_picture)):
            path = private_folder(out) / f"{quote(patient, safe=' ')}-{name}.png"
            write_atomically(path, draw(explanation, equation, title), private=True)
            yield path
