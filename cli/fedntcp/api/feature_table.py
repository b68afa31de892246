"""`fedntcp.extract` and `fedntcp.standard_name`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from fedntcp.api.arguments import PathLike, as_path, as_paths
from fedntcp_client.intake.cached_table import feature_table
from fedntcp_client.intake.feature_table import TableRequest

if TYPE_CHECKING:
    import pandas as pd


def extract(
    paths: PathLike | Iterable[PathLike],
    structures: str | Iterable[str] | None = None,
    metrics: str | Iterable[str] | None = None,
    physical: bool = False,
    *,
    fractions: int | None = None,
    patients: PathLike | None = None,
    plan: str = "",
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
        plan: The plan's name, or those of its phases joined by `+`, for patients whom that table gives none.
        roi_names: A structure's ROI name or names, tried before the built-in rules.
        dose_unit: Of NIfTI and NRRD doses.
        proton_dose: Whether the dose of protons and ions is wanted in Gy(RBE) or as physical dose.
        proton_rbe: Turns proton doses of type PHYSICAL into Gy(RBE): 1.1, or 1 where they are in Gy(RBE) already.
        contours: A saved segmentation model, which draws the organs that a patient lacks. The column
            `automatic_contours` then names them.
        replace_contours: That model draws all its organs, in place of the export's own.
        cache: A folder that keeps results between calls. It will hold patient IDs.

    Example:
        >>> table = fedntcp.extract("exports", ["Parotid_L"], ["Dmean", "volume_cc"], physical=True, plan="VMAT")
        >>> table.round(1)
          patient_id  Parotid_L.Dmean  Parotid_L.volume_cc problems
        0         p1             47.0                  4.2
    """
    import numpy as np
    import pandas as pd

    request = TableRequest(
        paths=as_paths(paths),
        structures=_listed(structures),
        metrics=_listed(metrics),
        physical=physical,
        fractions=fractions,
        patients=as_path(patients),
        roi_names=dict(roi_names or {}),
        dose_unit=dose_unit,
        proton_dose=proton_dose,
        proton_rbe=proton_rbe,
        contours=as_path(contours),
        replace_contours=replace_contours,
        plan=plan,
    )
    table = feature_table(request, as_path(cache))
    for omission in table.omissions:
        warnings.warn(omission, stacklevel=2)
    frame = pd.DataFrame(np.reshape(table.values, (-1, len(table.columns))), columns=table.columns)
    frame.insert(0, "patient_id", table.patient_ids)
    return frame.assign(**table.remarks)


def standard_name(roi_name: str) -> str | None:
    """The TG-263 name of an ROI, or None where it is not certainly a whole, known organ.

    Args:
        roi_name: As the planning system has it, in any of the languages that fedntcp knows.

    Example:
        >>> fedntcp.standard_name("Lt Parotid"), fedntcp.standard_name("Lt Parotid - PTV")
        ('Parotid_L', None)
    """
    from fedntcp_common.dosimetry import roi_names

    return roi_names.standard_name(roi_name)


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)
