"""One model's risk for each patient, as a table."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.cohort.cohort import Cohort, Exclusion
from fedntcp_client.cohort.columns import Columns
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.prediction.model_needs import needs_of
from fedntcp_client.prediction.patient_data import Given, PatientData, patient_data
from fedntcp_client.prediction.scoring import by_grade, horizon_of, imputed_names, score
from fedntcp_client.prediction.unusual_values import flags_of
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.progress import Progress
from fedntcp_common.io.spreadsheet import to_csv
from fedntcp_common.models.model_file import ModelFile
from fedntcp_common.models.published import find_model


@dataclass(frozen=True)
class Predictions:
    data: PatientData
    model: ModelFile
    cohort: Cohort
    columns: dict[str, list[Any]]
    """In the order of the IDs. An excluded patient's numbers are NaN."""

    @property
    def risks(self) -> dict[str, float | None]:
        """By patient ID; None for a patient who was excluded."""
        pairs = zip(self.columns["patient_id"], self.columns[self.model.output], strict=True)
        return {patient: None if math.isnan(risk) else risk for patient, risk in pairs}


def cohort_of(model: ModelFile, site: SiteFile, progress: Progress | None) -> tuple[Cohort, Columns]:
    """The site's patients who have every value."""
    cohort = build_cohort(site, replace(needs_of(model), imputed=()), progress)
    return cohort, Columns(cohort, [model.inputs()], model.variables, site.clinical)


def predict_site(model_name: str, site_file: Path, progress: Progress | None = None) -> Predictions:
    return predict(model_name, Given([site_file]), progress)


def predict(model_name: str, given: Given, progress: Progress | None = None) -> Predictions:
    model = find_model(model_name, Path())
    with patient_data(given, [model]) as data:
        cohort, numbers = data.cohort(model, progress), dict[str, list[float]]()
        grades = {f"_grade_{grade}_or_worse": own for grade, own in by_grade(model).items()}
        for suffix, own in ({"": model} | grades).items():
            ends = ("", "_lower", "_upper") if model.covariance else ("",)
            risks = score(own, cohort, Path(data.clinical.table.source)).risks
            numbers |= {f"{model.output}{suffix}{end}": risks[:, at].tolist() for at, end in enumerate(ends)}
    problems = {own.patient_id: in_words(own) for own in cohort.exclusions if own.patient_id}
    row_of = {patient: row for row, patient in enumerate(cohort.patient_ids)}
    patients = sorted([*row_of, *problems.keys() - row_of.keys()])
    rows = [row_of.get(patient, -1) for patient in patients]

    def column(values: list[Any], excluded: object) -> list[Any]:
        return list(map([*values, excluded].__getitem__, rows))

    columns: dict[str, list[Any]] = {"patient_id": patients}
    columns |= {name: column(values, math.nan) for name, values in numbers.items()}
    if horizon := horizon_of(model):
        columns["horizon"] = [horizon] * len(patients)
    columns["imputed"], columns["flags"] = column(imputed_names(cohort), ""), column(flags_of(model, cohort), "")
    columns["problems"] = [problems.get(patient, "") for patient in patients]
    return Predictions(data, model, cohort, columns)


def in_words(exclusion: Exclusion) -> str:
    return f"{exclusion.reason.value.capitalize()}: {exclusion.detail}"


def write_predictions(predictions: Predictions, out: Path) -> None:
    refuse_to_overwrite(out, (b"patient_id,risk", b"patient_id,score"), predictions.data.files)
    columns = predictions.columns
    write_atomically(out, to_csv(list(columns), zip(*columns.values(), strict=True)), private=True)


def refuse_to_overwrite(out: Path, starts: tuple[bytes, ...], inputs: Iterable[Path] = ()) -> None:
    """Only an earlier result may be replaced, which is known by how it starts."""
    if not out.exists():
        return
    if not out.is_file():
        raise InputError(f"{out}: is a folder or a device. Give a file's name, such as risks.csv.")
    if any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out}: is one of the files that are read. Choose another --out.")
    with out.open("rb") as file:
        start = file.read(200).removeprefix(b"\xef\xbb\xbf").replace(b";", b",").replace(b'"', b"")
    if start and not start.startswith(starts):
        raise InputError(f"{out}: holds something that this command did not write. Choose another --out.")
