"""A table of dose features with one row a patient, for `fedntcp extract` and `fedntcp.extract`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedntcp_client.intake.extraction import choose_sources, make_request, measure_patients
from fedntcp_client.intake.image_settings import DoseUnit, ImageSettings
from fedntcp_client.intake.images.cache import open_cache
from fedntcp_client.intake.images.discovery import discover
from fedntcp_client.intake.images.patient_table import MAX_FRACTIONS
from fedntcp_common.arrays import Floats
from fedntcp_common.dosimetry.features import CONNECTIVITIES, FeatureDefinition, cluster_metrics, parse_metric
from fedntcp_common.errors import InputError
from fedntcp_common.progress import Progress
from fedntcp_common.variables import Predictor

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]

_DEFAULT_METRICS = ("volume_cc", "Dmean", "D2", "D30", "D50", "D98", "V20", "V30", "V50")
METRIC_SETS = {
    "dvh": [
        "volume_cc",
        "Dmean",
        "D2",
        *(f"D{x}" for x in range(5, 96, 5)),
        "D98",
        *(f"V{x}" for x in range(5, 71, 5)),
    ],
    "clusters": [name for connectivity in CONNECTIVITIES for name in cluster_metrics(connectivity)],
}


@dataclass(frozen=True)
class FeatureTable:
    patient_ids: list[str]
    columns: list[str]
    values: Floats
    problems: list[str]

    def rows(self) -> Iterator[list[object]]:
        for patient_id, values, problems in zip(self.patient_ids, self.values, self.problems, strict=True):
            yield [patient_id, *(float(f"{value:.7g}") for value in values.tolist()), problems]


def extract(
    paths: PathLike | Iterable[PathLike],
    structures: str | Iterable[str] | None = None,
    metrics: str | Iterable[str] | None = None,
    physical: bool = False,
    *,
    fractions: int | None = None,
    patients: PathLike | None = None,
    roi_names: Mapping[str, str | Sequence[str]] | None = None,
    dose_unit: DoseUnit = "Gy",
    cache: PathLike | None = None,
) -> "pd.DataFrame":
    """Dose features from DICOM-RT, NIfTI or NRRD files, with one row a patient.

    The columns are `patient_id`, `<structure>.<metric>` for each pair, and `problems`. What cannot be computed is
    NaN, with its cause under `problems`.

    Args:
        paths: Files, or folders that are searched to any depth.
        structures: TG-263 names or exact ROI names. By default, the head-and-neck organs that the export has.
        metrics: Such as `Dmean`, `D30`, `D2cc`, `V20` and `cluster1_10`, or the sets `dvh` and `clusters`.
        physical: Physical dose, in place of EQD2 with α/β = 3 Gy.
        fractions: The number of fractions of every patient who has no plan.
        patients: A per-patient table that settles plans, fractions and ROIs.
        roi_names: A structure's ROI name or names, tried before the built-in rules.
        dose_unit: Of NIfTI and NRRD doses.
        cache: A folder that keeps results between calls. It will hold patient IDs.
    """
    import pandas as pd

    settings = ImageSettings.model_validate(
        {"roi_names": roi_names or {}, "patients": patients, "dose_unit": dose_unit}
    )
    table = extract_table(
        [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)],
        _listed(structures),
        _listed(metrics),
        physical=physical,
        fractions=fractions,
        settings=settings,
        cache=Path(cache).expanduser() if cache else None,
    )
    frame = pd.DataFrame(table.values, columns=table.columns)
    frame.insert(0, "patient_id", table.patient_ids)
    frame["problems"] = table.problems
    return frame


def extract_table(
    paths: Sequence[Path],
    structures: Sequence[str],
    metrics: Sequence[str],
    *,
    physical: bool,
    fractions: int | None,
    settings: ImageSettings,
    cache: Path | None,
    progress: Progress | None = None,
) -> FeatureTable:
    metrics = list(dict.fromkeys(one for name in metrics or _DEFAULT_METRICS for one in METRIC_SETS.get(name, [name])))
    try:
        for name in metrics:
            parse_metric(name)
    except ValueError as error:
        raise InputError(str(error)) from None
    if not all(0 < len(structure.strip()) <= 150 for structure in structures):
        raise InputError("a structure's name is empty or too long. Give a TG-263 name or an ROI's exact name.")
    if fractions is not None and fractions not in range(1, MAX_FRACTIONS + 1):
        raise InputError(f"fractions must be a whole number from 1 to {MAX_FRACTIONS}, not {fractions}.")

    with open_cache(cache) as opened:
        export = discover(paths, opened)
        if not (patient_ids := export.patient_ids):
            raise InputError(
                f"{', '.join(map(str, paths[:3])) or 'No path was given'}: no DICOM-RT, NIfTI or NRRD dose or contours "
                "found. Check the path, and unpack any zip files."
            )
        structures = list(dict.fromkeys(structures)) or export.usual_organs(settings.roi_names)
        columns = [f"{structure}.{metric}" for structure in structures for metric in metrics]
        predictors = [Predictor(column, "physical" if physical else "eqd2") for column in columns]
        request = make_request(predictors, FeatureDefinition(), settings)
        sources = choose_sources(export, settings, dict.fromkeys(patient_ids, fractions))
        row_of = {patient_id: row for row, patient_id in enumerate(patient_ids)}
        table = FeatureTable(patient_ids, columns, np.empty((len(row_of), len(columns))), [""] * len(row_of))
        for patient_id, measured in measure_patients(request, sources, opened, progress):
            table.values[row_of[patient_id]] = measured.values
            table.problems[row_of[patient_id]] = " ".join(measured.problems)
    return table


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)
