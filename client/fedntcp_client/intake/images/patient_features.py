"""One patient's features, and the cause of each that cannot be computed."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from fedntcp_client.intake.exports.sources import Sources
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_common.dosimetry.differential_dvh import WholeDvh
from fedntcp_common.dosimetry.features import FeatureDefinition, Metric, parse_feature
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.variables.declarations import Predictor


@dataclass(frozen=True)
class FeatureRequest:
    """What to compute for every patient. Its repr is part of the cache key."""

    predictors: tuple[Predictor, ...]
    definition: FeatureDefinition
    reading: Reading
    dvhs: tuple[WholeDvh, ...] = ()

    @cached_property
    def by_structure(self) -> dict[str, dict[str, list[tuple[int, Metric]]]]:
        """Each predictor's index and metric, by structure and then by what it needs: shape, physical or eqd2."""
        wanted: dict[str, dict[str, list[tuple[int, Metric]]]] = defaultdict(lambda: defaultdict(list))
        for index, predictor in enumerate(self.predictors):
            if (feature := parse_feature(predictor.name)) is None:
                raise ValueError(f"'{predictor.name}' is not a dose feature")
            need = (predictor.dose or "eqd2") if feature.metric.depends_on_dose else "shape"
            wanted[feature.structure][need].append((index, feature.metric))
        for structure, dose in self.dvhs:
            wanted[structure].setdefault(dose, [])
        return wanted


@dataclass(frozen=True)
class Measured:
    values: list[float]
    """In the order of the request's predictors; NaN where there is a problem."""
    problems: list[str]
    summed_fractions: bool = False
    """The site accepted one fraction count for a dose that covers several fraction groups."""
    worth_retrying: bool = False
    dvhs: dict[int, tuple[list[float], list[float]]] = field(default_factory=dict)
    """The doses in Gy and the shares of each differential DVH, by its place in the request."""


class Problems:
    """Collects causes as sentences. Each comes once, after the structures that share it."""

    def __init__(self, sentences: list[str] | None = None) -> None:
        self.sentences = [] if sentences is None else sentences
        self._known: dict[str, tuple[int, dict[str, None]]] = {}

    def add(self, cause: str, structure: str = "") -> None:
        cause += "" if cause.endswith((".", "?")) else "."
        at, structures = self._known.setdefault(cause, (len(self.sentences), {}))
        structures[structure] = None
        if "" not in structures:
            cause = f"{', '.join(structures)}: {cause}"
        elif not any(mark in cause.partition(" ")[0] for mark in "._"):  # a file keeps its case
            cause = cause[0].upper() + cause[1:]
        self.sentences[at : at + 1] = [cause]

    @contextmanager
    def caught(self, structure: str = "") -> Iterator[None]:
        try:
            yield
        except NotComputable as problem:
            self.add(str(problem), problem.organ or structure)


def measure_patient(request: FeatureRequest, sources: Sources) -> Measured:
    case = Case(sources, request.reading)
    values, dvhs, problems = [math.nan] * len(request.predictors), {}, Problems()
    needs = {need for wanted in request.by_structure.values() for need in wanted}
    possible = {"shape"}
    if needs - possible:
        with problems.caught():
            case.check_dose()
            possible.add("physical")
            if "eqd2" in needs:
                case.check_eqd2()
            possible.add("eqd2")
    structures = {}
    with problems.caught():
        _ = case.finder
        structures = request.by_structure

    for structure, wanted in structures.items():
        with problems.caught(structure):
            rois = case.rois(structure)
            for need in sorted(wanted.keys() & possible - {"shape"}):
                alpha_beta_gy = request.definition.alpha_beta_gy if need == "eqd2" else None
                with problems.caught(structure):
                    organ = case.irradiated(rois, alpha_beta_gy, request.definition.cluster_grid_mm)
                    for index, metric in wanted[need]:
                        try:
                            values[index] = organ.value(metric)
                        except NotComputable as problem:
                            problems.add(str(problem), problem.organ or structure)
                    for index in (at for at, own in enumerate(request.dvhs) if own == (structure, need)):
                        dvhs[index] = organ.differential.dose_gy.tolist(), organ.differential.shares.tolist()
            if "shape" in wanted or not wanted.keys() & possible:  # else a damaged contour would go unreported
                volume_cc = sum(roi.volume_cc for roi in rois)
                for index, _metric in wanted.get("shape", ()):
                    values[index] = volume_cc
    return Measured(values, problems.sentences, case.sources.summed_fractions and "eqd2" in needs, dvhs=dvhs)
