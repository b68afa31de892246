"""Working out the table that `fedntcp extract` writes."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fedntcp_client.intake.exports.image_settings import PROTON_RBE_RULE, PROTON_RBES, ImageSettings
from fedntcp_client.intake.exports.patient_table import MAX_FRACTIONS
from fedntcp_client.intake.exports.sources import Automatic
from fedntcp_client.intake.feature_table import FeatureTable, TableRequest
from fedntcp_client.intake.images.cache import open_cache
from fedntcp_client.intake.images.discovery import discover
from fedntcp_client.intake.images.extraction import choose_sources, measure_patients, reading_of
from fedntcp_client.intake.images.patient_features import FeatureRequest, Measured
from fedntcp_common.dosimetry.features import CONNECTIVITIES, FeatureDefinition, cluster_metrics, parse_metric
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.progress import Progress
from fedntcp_common.segmentation.model import Contouring, organs_of
from fedntcp_common.variables.declarations import Predictor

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


def tabulate(wanted: TableRequest, cache: Path | None, progress: Progress | None) -> FeatureTable:
    if wanted.contours and not cache:  # automatic contours reach the workers as files
        with TemporaryDirectory() as scratch:
            return tabulate(wanted, Path(scratch), progress)
    metrics, settings, contouring = _metrics(wanted.metrics), _settings(wanted), _contouring(wanted)
    with open_cache(cache) as opened:
        export = discover(wanted.paths, opened)
    if not (patient_ids := export.patient_ids):
        raise InputError(
            f"{', '.join(map(str, wanted.paths[:3])) or 'No path was given'}: no DICOM-RT, NIfTI or NRRD dose or "
            "contours found, and no DVH export in a layout that is read. "
            + (" ".join(export.omissions) or "Check the path.")
        )
    drawable = contouring.model.layout.organs if contouring else ()
    structures = list(dict.fromkeys(wanted.structures)) or export.usual_organs([*settings.roi_names, *drawable])
    columns = [f"{structure}.{metric}" for structure in structures for metric in metrics]
    predictors = tuple(Predictor(column, "physical" if wanted.physical else "eqd2") for column in columns)
    request = FeatureRequest(predictors, FeatureDefinition(), reading_of(settings))
    counts = dict.fromkeys(patient_ids, wanted.fractions)
    patients = choose_sources(export, settings, counts, proton_dose=wanted.proton_dose)
    drawn, remarks = {}, {}
    if contouring and cache:
        from fedntcp_client.intake.images.automatic_contours import automatic_contours

        drawn = automatic_contours(contouring, structures, patients, request.reading, cache, progress)
        patients = [replace(sources, automatic=drawn.get(sources.patient_id)) for sources in patients]
        remarks["automatic_contours"] = [" ".join(drawn[name].masks) if name in drawn else "" for name in patient_ids]

    width, row_of = len(columns), {patient_id: row for row, patient_id in enumerate(patient_ids)}
    values, problems, worth_retrying = array("d", [math.nan]) * (len(row_of) * width), [""] * len(row_of), False
    with open_cache(cache) as opened:
        for patient_id, measured in measure_patients(request, patients, opened, progress):
            if contouring and patient_id in drawn:
                measured = _less_undrawn(measured, drawn[patient_id], contouring, structures)
            row = row_of[patient_id]
            values[row * width : (row + 1) * width] = array("d", measured.values)
            problems[row] = " ".join(measured.problems)
            worth_retrying |= measured.worth_retrying
    return FeatureTable(
        patient_ids, columns, remarks | {"problems": problems}, export.omissions, values, worth_retrying
    )


def _metrics(names: Sequence[str]) -> list[str]:
    metrics = list(dict.fromkeys(one for name in names or _DEFAULT_METRICS for one in METRIC_SETS.get(name, [name])))
    try:
        for name in metrics:
            parse_metric(name)
    except ValueError as error:
        raise InputError(str(error)) from None
    return metrics


def _settings(wanted: TableRequest) -> ImageSettings:
    if not all(0 < len(structure.strip()) <= 150 for structure in wanted.structures):
        raise InputError("a structure's name is empty or too long. Give a TG-263 name or an ROI's exact name.")
    if wanted.fractions is not None and wanted.fractions not in range(1, MAX_FRACTIONS + 1):
        raise InputError(f"fractions must be a whole number from 1 to {MAX_FRACTIONS}, not {wanted.fractions}.")
    if wanted.proton_dose not in ("rbe", "physical"):
        raise InputError(f"proton_dose must be 'rbe' or 'physical', not {wanted.proton_dose!r}.")
    if wanted.proton_rbe not in (None, *PROTON_RBES):
        raise InputError(f"{PROTON_RBE_RULE}.")
    return ImageSettings.model_validate({key: getattr(wanted, key) for key in ImageSettings.model_fields})


def _contouring(wanted: TableRequest) -> Contouring | None:
    if not wanted.contours:
        if wanted.replace_contours:
            raise InputError("to replace contours, give a segmentation model's folder as contours.")
        return None
    from fedntcp_common.models.model_file import read_segmenter

    return Contouring(use="replace" if wanted.replace_contours else "fill", model=read_segmenter(wanted.contours))


def _less_undrawn(measured: Measured, drawn: Automatic, contouring: Contouring, structures: list[str]) -> Measured:
    """The site's own contour never stands in for one that the network should have replaced."""
    if not drawn.problems:
        return measured
    undrawn = set(contouring.model.layout.organs) - drawn.masks.keys() if contouring.use == "replace" else set()
    each = len(measured.values) // len(structures)
    lost = [bool(undrawn.intersection(organs_of(structure))) for structure in structures]
    values = [math.nan if lost[at // each] else value for at, value in enumerate(measured.values)]
    return replace(measured, values=values, problems=[*drawn.problems, *measured.problems])
