"""`fedntcp.predict` and `fedntcp.compare_plans`."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from fedntcp.api.arguments import PathLike, as_path, as_paths
from fedntcp_client.intake.tables.table import Table, normalised_id
from fedntcp_client.intake.tables.table_settings import normalised_name
from fedntcp_client.prediction import predictions
from fedntcp_client.prediction.patient_data import Given, imaging_options, table_of
from fedntcp_common.io.errors import InputError


def predict(
    model: PathLike,
    data: PathLike | pd.DataFrame | None = None,
    *,
    clinical: PathLike | pd.DataFrame | None = None,
    values: Mapping[str, object] | None = None,
    table_dose: Literal["physical", "eqd2"] | None = None,
    plan: str = "",
    fractions: int | None = None,
    patients: PathLike | None = None,
    roi_names: Mapping[str, str | Sequence[str]] | None = None,
    dose_unit: Literal["Gy", "cGy"] = "Gy",
    proton_rbe: float | None = None,
) -> pd.DataFrame:
    """Each patient's risk by a saved or published model. Nothing leaves this machine.

    Args:
        model: A saved model's folder or file, or the name of a shipped model.
        data: A folder of exports, a site file, or a table that holds every predictor.
        clinical: The clinical values of the patients in the exports: a table's file or a DataFrame. The IDs are in
            the column or index `patient_id`. A DataFrame that is given alone may have any index in their place.
        values: Predictors that are the same for all patients. None is a value that is not known.
        table_dose: Whether the dose metrics of the table are in physical dose or EQD2.
        plan: The plan's name, or those of its phases joined by `+`.
        fractions: The number of fractions of every patient who has no plan.
        patients: A per-patient table that settles plans, fractions and ROIs.
        roi_names: A structure's ROI name or names, tried before the built-in rules.
        dose_unit: Of NIfTI and NRRD doses.
        proton_rbe: Turns proton doses of type PHYSICAL into Gy(RBE): 1.1, or 1 where they are in Gy(RBE) already.

    Returns:
        The columns of `fedntcp predict`: `patient_id`, `risk`, its interval where the model has one, `imputed`,
        `flags` and `problems`. A warning says if any patient has a flag or no risk. The rows are in the order of the
        IDs, but a DataFrame that is given alone keeps its own order and index.

    Example:
        >>> risks = fedntcp.predict("beetz-2012", "exports", plan="VMAT", values={"baseline_dryness": 0})
        >>> risks[["patient_id", "risk"]].round(2)
          patient_id  risk
        0         p1  0.55
    """
    if isinstance(data, pd.DataFrame):
        if clinical is not None:
            raise InputError("data and clinical are both tables. Join them, and give the one.")
        data, clinical = None, data
    imaging = imaging_options(as_path(patients), dict(roi_names or {}), dose_unit, proton_rbe, plan)
    table = _table(clinical, needs_ids=data is not None)
    given = Given([] if data is None else as_paths([data]), table, _texts(values), table_dose, fractions, imaging)
    found = predictions.predict(str(Path(model).expanduser()), given)
    frame = _warned(pd.DataFrame(found.columns), found.data.notes)
    if data is None and isinstance(clinical, pd.DataFrame) and isinstance(table, Table):
        return frame.set_index("patient_id", drop=False).loc[table.ids].set_axis(clinical.index)
    return frame


def compare_plans(
    models: PathLike | Iterable[PathLike],
    data: PathLike | Iterable[PathLike],
    plans: Sequence[str] | Mapping[str, str] | PathLike | None = None,
    *,
    out: PathLike | None = None,
    clinical: PathLike | pd.DataFrame | None = None,
    values: Mapping[str, object] | None = None,
    fractions: int | Mapping[str, int | str] | None = None,
    whole_courses: bool = False,
    patients: PathLike | None = None,
    roi_names: Mapping[str, str | Sequence[str]] | None = None,
    dose_unit: Literal["Gy", "cGy"] = "Gy",
    proton_rbe: float | None = None,
) -> pd.DataFrame:
    """Each model's risk under each of a patient's alternative plans, and its difference from the first plan's.

    Args:
        models: Saved models' folders or files, or the names of shipped models.
        data: A folder of exports or a site file, or one folder for each alternative.
        plans: The alternatives: a list of plans' names, a dict of labels and names, or the file of a table of plans.
            Phases are joined by `+`. It may be left out where each alternative has a folder.
        out: A folder for the CSV file and the page with the DVHs. Without it, nothing is written.
        clinical: The patients' clinical values: a table's file or a DataFrame, with `patient_id`.
        values: Clinical predictors that are the same for all patients.
        fractions: The number of fractions where no plan gives it, for all alternatives or by label.
        whole_courses: Confirms that each alternative is a whole course, though they look like phases.
        patients: A per-patient table that settles ROIs and structure sets.
        roi_names: A structure's ROI name or names, tried before the built-in rules.
        dose_unit: Of NIfTI and NRRD doses.
        proton_rbe: Turns proton doses of type PHYSICAL into Gy(RBE): 1.1, or 1 where they are in Gy(RBE) already.

    Returns:
        The columns of `fedntcp compare`, with a row for each patient, model and plan.

    Example:
        >>> table = fedntcp.compare_plans("beetz-2012", "exports", ["VMAT", "IMPT"], values={"baseline_dryness": 0})
        >>> table[["patient_id", "plan", "risk", "difference"]].round(2)
          patient_id  plan  risk  difference
        0         p1  VMAT  0.55         NaN
        1         p1  IMPT  0.51       -0.04
    """
    from fedntcp_client.pages.plan_page import check_folder, write_comparison
    from fedntcp_client.prediction.alternatives import PlanRequest
    from fedntcp_client.prediction.comparison import compare

    imaging = imaging_options(as_path(patients), dict(roi_names or {}), dose_unit, proton_rbe)
    given = Given(as_paths(data), _table(clinical, needs_ids=True), _texts(values), imaging=imaging)
    counts = _texts(fractions if isinstance(fractions, Mapping) else {"": fractions})
    if isinstance(plans, str | os.PathLike):
        request = PlanRequest({}, as_path(plans), counts, whole_courses)
    else:
        named = dict(plans) if isinstance(plans, Mapping) else dict.fromkeys(plans or (), "")
        request = PlanRequest(named, None, counts, whole_courses)
    if folder := as_path(out):
        check_folder(folder)
    found = compare(list(map(str, as_paths(models))), given, request, None)
    if folder:
        write_comparison(found, folder)
    return _warned(pd.DataFrame(found.rows).astype({"grade_or_worse": "Int64"}), found.data.notes)


def _warned(frame: pd.DataFrame, notes: Sequence[str]) -> pd.DataFrame:
    for note in notes:
        warnings.warn(note, stacklevel=3)
    for column in ("flags", "problems"):
        if len(marked := frame[frame[column] != ""]):
            count, (patient, text) = f"{len(marked)} of {len(frame)}", marked[["patient_id", column]].iloc[0]
            warnings.warn(f"{count} rows have {column}. {patient}: {text}", stacklevel=3)
    return frame


def _text(value: Any) -> str:
    """A whole number has no decimals, since pandas turns a column of them into floats for one missing value."""
    if value is None or pd.isna(value) is True:
        return ""
    if pd.api.types.is_bool(value) or (pd.api.types.is_float(value) and float(value).is_integer()):
        return str(int(value))
    return str(value).strip()


def _texts(values: Mapping[str, object] | None) -> dict[str, str]:
    return {name: _text(value) for name, value in dict({} if values is None else values).items()}


def _table(clinical: PathLike | pd.DataFrame | None, *, needs_ids: bool) -> Path | Table | None:
    if not isinstance(clinical, pd.DataFrame):
        return as_path(clinical)
    key = normalised_name("patient_id")
    names = [name for name in clinical.columns if normalised_name(str(name)) == key]
    if needs_ids and not names and normalised_name(str(clinical.index.name)) != key:
        raise InputError("The DataFrame has no column patient_id, which joins its rows to the exports. Add it.")
    ids = list(map(_text, clinical[names[0]] if names else clinical.index))
    if not ids or not all(ids) or len(set(map(normalised_id, ids))) < len(ids):
        raise InputError("The DataFrame needs one row for each patient, each with an ID or index of its own.")
    frame = clinical.drop(columns=names)
    cells = frame.astype(object).to_numpy().tolist()
    numbers = frozenset(_text(cell) for row in cells for cell in row if pd.api.types.is_number(cell))
    rows = [[patient, *map(_text, row)] for patient, row in zip(ids, cells, strict=True)]
    return table_of("The DataFrame", ["patient_id", *map(str, frame.columns)], rows, numbers)
