"""Each patient's maps as a file in the site's cache. Its name is its digest, which the approval covers."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import from_json, to_json

from fedntcp_client.intake.extraction import choose_sources, make_request
from fedntcp_client.intake.image_settings import ImageSettings
from fedntcp_client.intake.images.cache import Cache, open_cache
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_client.intake.images.discovery import discover
from fedntcp_client.intake.images.patient_features import Problems
from fedntcp_client.intake.images.sources import Automatic, Sources
from fedntcp_client.intake.images.workers import Failure, map_patients
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.dosimetry.map_definition import STORED_TYPE, MapDefinition
from fedntcp_common.dosimetry.maps import make_maps
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.files import private_folder, write_atomically
from fedntcp_common.progress import Progress

_FOLDER = "maps-1"


@dataclass(frozen=True)
class MapRequest:
    definitions: tuple[MapDefinition, ...]
    alpha_beta_gy: float
    reading: Reading
    folder: str
    """The path's bytes as Latin-1, so that a name in any encoding survives JSON."""

    def path(self, name: str) -> Path:
        return Path(os.fsdecode(self.folder.encode("latin-1"))) / name


@dataclass(frozen=True)
class Mapped:
    names: list[str]
    """A file for each definition, unless there are problems."""
    problems: list[str]
    summed_fractions: bool = False


def map_path(cache: Path, name: str) -> Path:
    return cache / _FOLDER / name


def extract_maps(
    images: Path,
    settings: ImageSettings,
    cache: Path,
    fractions: Mapping[str, int | None],
    definitions: Sequence[MapDefinition],
    features: FeatureDefinition,
    progress: Progress | None = None,
    automatic: Mapping[str, Automatic] | None = None,
) -> dict[str, Mapped]:
    """The keys of `fractions` are the wanted patients; those who have no files are left out of the result."""
    report = progress or (lambda done, total: None)
    folder = os.fsencode(private_folder(private_folder(cache) / _FOLDER)).decode("latin-1")
    request = MapRequest(
        tuple(definitions), features.alpha_beta_gy, make_request((), features, settings).reading, folder
    )
    found: dict[str, Mapped] = {}
    with open_cache(cache) as index:
        assert index
        patients = choose_sources(discover([images], index), settings, fractions, automatic)
        keys = {sources.patient_id: _key(request, sources) for sources in patients}
        for patient, key in keys.items():
            if (stored := index.get(key)) and _is_intact(mapped := Mapped(**from_json(stored)), request):
                found[patient] = mapped
        report(len(found), len(patients))
        missing = [sources for sources in patients if sources.patient_id not in found]
        with closing(map_patients(map_patient, request, missing)) as results:
            for sources, result in zip(missing, results, strict=True):
                if isinstance(result, Failure):
                    problems = Problems()
                    problems.add(result.cause)
                    result = Mapped([], problems.sentences)
                else:
                    index.put(keys[sources.patient_id], to_json(result))
                found[sources.patient_id] = result
                report(len(found), len(patients))
    return found


def map_patient(request: MapRequest, sources: Sources) -> Mapped:
    case, problems, names = Case(sources, request.reading), Problems(), []
    uses_eqd2 = any(definition.uses_eqd2 for definition in request.definitions)
    with problems.caught():  # first the faults that are no one structure's
        _ = case.finder
        if any(definition.dose_channels for definition in request.definitions):
            _ = case.dose
        if uses_eqd2 and sources.eqd2_problem:
            raise NotComputable(sources.eqd2_problem)
        if any(definition.uses_ct for definition in request.definitions):
            _ = case.ct_hu
    for definition in request.definitions:
        parts = []
        for structure in definition.structures if not problems.sentences else ():
            with problems.caught(structure):
                parts += [roi.occupancy for roi in case.rois(structure)]
        if problems.sentences:
            break
        with problems.caught(" and ".join(definition.structures)):
            maps = make_maps(definition, parts, lambda: case.dose, lambda: case.ct_hu, request.alpha_beta_gy)
            content = maps.astype(STORED_TYPE).tobytes()
            names.append(hashlib.sha256(content).hexdigest())
            write_atomically(request.path(names[-1]), content, private=True)
    return Mapped([] if problems.sentences else names, problems.sentences, uses_eqd2 and sources.summed_fractions)


def _key(request: MapRequest, sources: Sources) -> bytes:
    ct = sources.ct_identity() if any(definition.uses_ct for definition in request.definitions) else []
    return Cache.key(_FOLDER, request.definitions, request.alpha_beta_gy, request.reading, sources, ct)


def _is_intact(mapped: Mapped, request: MapRequest) -> bool:
    paths = map(request.path, mapped.names)
    return all(path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == path.name for path in paths)
