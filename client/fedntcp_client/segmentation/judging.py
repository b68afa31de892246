"""A network's contours beside the site's own, for each patient and as summaries."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_client.intake.exports.sources import Sources
from fedntcp_client.intake.images.automatic_contours import contour_predictor
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_client.intake.images.extraction import reading_of
from fedntcp_client.intake.images.stored import Folder
from fedntcp_client.intake.images.workers import Failure, map_patients
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.records.group_sizes import note_sizes
from fedntcp_client.segmentation.samples import Sample, mean_dose_gy
from fedntcp_client.segmentation.scan import Scan
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import encode
from fedntcp_common.protocol.requests.segmentation import ContourAccuracy, Spread
from fedntcp_common.segmentation.agreement import agreement
from fedntcp_common.segmentation.model import Segmenter
from fedntcp_common.statistics.rounding import rounded_mean_and_sd
from fedntcp_common.study.privacy import unless_small


@dataclass(frozen=True)
class JudgeRequest:
    model: SourceFile
    reading: Reading
    samples: dict[str, SourceFile]
    """By patient ID. They say which contours the site approved."""


@dataclass(frozen=True)
class Judged:
    measures: dict[str, dict[str, float]]
    """By organ."""
    implausible: list[str]


def judge_patient(request: JudgeRequest, sources: Sources) -> Judged:
    """An implausible contour counts as it was drawn, and one that was not found has a Dice of zero."""
    case, labels = Case(sources, request.reading), Sample.read(request.samples[sources.patient_id].path).labels
    drawings = contour_predictor(request.model).draw(case.ct_hu)
    measures = {organ: {"dice": 0.0} for organ in labels}
    for organ, label in labels.items():
        if drawings[organ].mask:
            drawn = drawings[organ].occupancy
            measures[organ] = agreement(drawn, case.finder.find(organ).occupancy, case.ct_hu.grid)
            if label.mean_gy is not None and (mean_gy := mean_dose_gy(case, drawn)) is not None:
                error_gy = mean_gy - label.mean_gy
                measures[organ] |= {"mean_dose_error_gy": error_gy, "absolute_dose_error_gy": abs(error_gy)}
    return Judged(measures, [organ for organ in labels if drawings[organ].doubt])


def judge_site(model: Segmenter, scans: Sequence[Scan], site: SiteFile, min_count: int) -> ContourAccuracy:
    samples = {scan.sources.patient_id: scan.sample for scan in scans}
    request = JudgeRequest(Folder.within(site.cache).put(encode(model)), reading_of(site.imaging), samples)
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    implausible: list[str] = []
    results = map_patients(judge_patient, request, [scan.sources for scan in scans])
    for patient, judged in zip(request.samples, results, strict=True):
        if isinstance(judged, Failure):
            raise InputError(f"Patient '{patient}': {judged.cause}")
        implausible += judged.implausible
        for organ, measures in judged.measures.items():
            for name, value in measures.items():
                values[organ][name].append(value)
    sizes = _counts_apart({len(scans), *(len(own) for organ in values.values() for own in organ.values())}, min_count)
    released = {
        organ: {name: _spread(own, sizes) for name, own in values[organ].items() if len(own) >= min_count}
        for organ in model.layout.organs
        if len(values[organ]["dice"]) >= min_count
    }
    counts = {organ: unless_small(implausible.count(organ), min_count) for organ in released}
    return ContourAccuracy.model_validate({"measures": released, "implausible": counts})


def _counts_apart(counts: set[int], min_count: int) -> list[int]:
    """From the largest down. Two that were closer would count the few who lack a dose or an organ."""
    kept: list[int] = []
    for count in sorted(counts, reverse=True):
        if not kept or kept[-1] - count >= min_count:
            kept.append(count)
    return kept


def _spread(values: list[float], sizes: list[int]) -> Spread:
    note_sizes([len(values)])
    mean, sd = rounded_mean_and_sd(np.array(values))
    return Spread(n=len(values) if len(values) in sizes else None, mean=mean, sd=sd)
