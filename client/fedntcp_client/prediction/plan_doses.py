"""What some models need of the dose, for each patient under each plan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fedntcp_client.intake.exports.sources import Sources
from fedntcp_client.intake.images.cache import open_cache
from fedntcp_client.intake.images.case import Reading
from fedntcp_client.intake.images.extraction import measure_patients
from fedntcp_client.intake.images.map_files import MapRequest, extract_maps
from fedntcp_client.intake.images.patient_features import FeatureRequest
from fedntcp_client.intake.images.stored import Folder
from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh, WholeDvh
from fedntcp_common.dosimetry.map_definition import MapDefinition
from fedntcp_common.io.progress import Progress
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor


@dataclass
class PlanDose:
    """What could not be computed is absent, and `problems` says why."""

    values: dict[Predictor, float] = field(default_factory=dict)
    dvhs: dict[WholeDvh, DifferentialDvh] = field(default_factory=dict)
    maps: dict[MapDefinition, Path] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def meets(self, needs: DataNeeds) -> bool:
        return {*needs.predictors, *needs.dvhs, *needs.maps} <= {*self.values, *self.dvhs, *self.maps}


def measure_plans(
    models: Sequence[DataNeeds], plans: Sequence[Sources], reading: Reading, cache: Path, progress: Progress | None
) -> list[PlanDose]:
    """In one pass for models that share their definitions. Each structure also gets its physical DVH."""
    needs = replace(
        models[0],
        predictors=tuple(dict.fromkeys(own for model in models for own in model.predictors)),
        maps=tuple(dict.fromkeys(own for model in models for own in model.maps)),
        dvhs=tuple(own for model in models for own in model.dvhs),
    )
    dvhs = tuple(dict.fromkeys((*needs.dvhs, *(WholeDvh(structure, "physical") for structure in needs.structures))))
    doses = {str(number): PlanDose() for number in range(len(plans))}
    plans = [replace(sources, patient_id=number) for number, sources in zip(doses, plans, strict=True)]
    if needs.contours:
        from fedntcp_client.intake.images.automatic_contours import automatic_contours

        drawn = automatic_contours(needs.contours, needs.structures, plans, reading, cache, progress)
        for number, own in drawn.items():
            doses[number].problems += own.problems
        plans = [
            replace(own, automatic=drawn.get(own.patient_id)) for own in plans if not doses[own.patient_id].problems
        ]
    request = FeatureRequest(needs.predictors, needs.features, reading, dvhs)
    with open_cache(cache) as opened:
        for number, measured in measure_patients(request, plans, opened, progress):
            values = zip(needs.predictors, measured.values, strict=True)
            doses[number].values = {predictor: value for predictor, value in values if not math.isnan(value)}
            doses[number].dvhs = {dvhs[at]: DifferentialDvh(*map(np.array, own)) for at, own in measured.dvhs.items()}
            doses[number].problems += measured.problems
    for definition in needs.maps:
        wanted = MapRequest((definition,), needs.features.alpha_beta_gy, reading, Folder.within(cache))
        for number, mapped in extract_maps(wanted, plans, cache, progress).items():
            doses[number].maps |= dict(zip([definition], mapped.paths, strict=False))
            doses[number].problems += mapped.problems
    return list(doses.values())
