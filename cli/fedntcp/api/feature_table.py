"""`fedntcp.extract`."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from fedntcp_client.intake.cached_table import feature_table
from fedntcp_client.intake.feature_table import TableRequest

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


def extract(
    paths: PathLike | Iterable[PathLike],
    structures: str | Iterable[str] | None = None,
    metrics: str | Iterable[str] | None = None,
    physical: bool = False,
    *,
    fractions: int | None = None,
    patients: PathLike | None = None,
    roi_names: Mapping[str, str | Sequence[str]] | None = None,
    dose_unit: Literal["Gy", "cGy"] = "Gy",
    proton_dose: Literal["rbe", "physical"] = "rbe",
    proton_rbe: float | None = None,
    contours: PathLike | None = None,
    replace_contours: bool = False,
    cache: PathLike | None = None,
) -> "pd.DataFrame":
    """Dose features from DICOM-RT, NIfTI, NRRD or a planning system's DVH exports, with one row a patient.

    The columns are `patient_id`, `<structure>.<metric>` for each pair, and `problems`. What cannot be computed is
    NaN, with its cause under `problems`. A warning names archives and lone CTs, which get no row.

    Args:
        paths: Files, or folders that are searched to any depth.
        structures: TG-263 names or exact ROI names. By default, the head-and-neck organs that the export has.
        metrics: Such as `Dmean`, `D30`, `D2cc`, `V20`, `gEUD8` and `cluster1_10`, or the sets `dvh` and `clusters`.
        physical: Physical dose, in place of EQD2 with α/β = 3 Gy.
        fractions: The number of fractions of every patient who has no plan.
        patients: A per-patient table that settles plans, fractions and ROIs.
        roi_names: A structure's ROI name or names, tried before the built-in rules.
        dose_unit: Of NIfTI and NRRD doses.
        proton_dose: Whether the dose of protons and ions is wanted in Gy(RBE) or as physical dose.
        proton_rbe: Turns proton doses of type PHYSICAL into Gy(RBE): 1.1, or 1 where they are in Gy(RBE) already.
        contours: A saved segmentation model, which draws the organs that a patient lacks. The column
            `automatic_contours` then names them.
        replace_contours: That model draws all its organs, in place of the export's own.
        cache: A folder that keeps results between calls. It will hold patient IDs.
    """
    import numpy as np
    import pandas as pd

    request = TableRequest(
        paths=[Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)],
        structures=_listed(structures),
        metrics=_listed(metrics),
        physical=physical,
        fractions=fractions,
        patients=_path(patients),
        roi_names=dict(roi_names or {}),
        dose_unit=dose_unit,
        proton_dose=proton_dose,
        proton_rbe=proton_rbe,
        contours=_path(contours),
        replace_contours=replace_contours,
    )
    table = feature_table(request, _path(cache))
    for omission in table.omissions:
        warnings.warn(omission, stacklevel=2)
    frame = pd.DataFrame(np.reshape(table.values, (-1, len(table.columns))), columns=table.columns)
    frame.insert(0, "patient_id", table.patient_ids)
    return frame.assign(**table.remarks)


def _path(path: PathLike | None) -> Path | None:
    return Path(path).expanduser() if path else None


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)
