"""Each patient's maps as a file in the site's cache. Its name is its digest, which the approval covers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedntcp_client.intake.exports.sources import Sources
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_client.intake.images.patient_features import Problems
from fedntcp_client.intake.images.stored import Folder, Stored, stored_for_each
from fedntcp_common.dosimetry.map_definition import STORED_TYPE, MapDefinition
from fedntcp_common.dosimetry.maps import make_maps
from fedntcp_common.io.progress import Progress


@dataclass(frozen=True)
class MapRequest:
    definitions: tuple[MapDefinition, ...]
    alpha_beta_gy: float
    reading: Reading
    folder: Folder

    @property
    def uses_eqd2(self) -> bool:
        return any(definition.uses_eqd2 for definition in self.definitions)

    @property
    def uses_ct(self) -> bool:
        return any(definition.uses_ct for definition in self.definitions)


@dataclass(frozen=True)
class Mapped:
    paths: list[Path]
    """A file for each definition, unless there are problems."""
    problems: list[str]
    summed_fractions: bool


def extract_maps(
    request: MapRequest, patients: Sequence[Sources], cache: Path, progress: Progress | None
) -> dict[str, Mapped]:
    stored = stored_for_each(map_patient, request, patients, cache, progress, uses_ct=request.uses_ct)
    return {
        sources.patient_id: Mapped(
            [file.path for file in own.files.values()], own.problems, request.uses_eqd2 and sources.summed_fractions
        )
        for sources in patients
        for own in [stored[sources.patient_id]]
    }


def map_patient(request: MapRequest, sources: Sources) -> Stored:
    case, problems, files = Case(sources, request.reading), Problems(), {}
    with problems.caught():  # first the faults that are no one structure's
        _ = case.finder
        if any(definition.dose_channels for definition in request.definitions):
            _ = case.dose
        if request.uses_eqd2:
            case.check_eqd2()
        if request.uses_ct:
            _ = case.ct
    for number, definition in enumerate(request.definitions):
        parts = []
        for structure in definition.structures if not problems.sentences else ():
            with problems.caught(structure):
                parts += [roi.occupancy for roi in case.rois(structure)]
        if problems.sentences:
            break
        with problems.caught(" and ".join(definition.structures)):
            maps = make_maps(definition, parts, lambda: case.dose, lambda: case.ct, request.alpha_beta_gy)
            files[str(number)] = request.folder.put(maps.astype(STORED_TYPE).tobytes())
    return Stored({} if problems.sentences else files, problems.sentences)
