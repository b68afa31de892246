"""Work on patients' images whose results are files in the site's cache, each named by the digest of its content."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic_core import from_json, to_json

from fedntcp_client.intake.images.cache import Cache, open_cache
from fedntcp_client.intake.images.patient_features import Problems
from fedntcp_client.intake.images.source_files import SourceFile
from fedntcp_client.intake.images.sources import Sources
from fedntcp_client.intake.images.workers import Failure, map_patients
from fedntcp_common.files import private_folder, write_atomically
from fedntcp_common.progress import Progress
from fedntcp_common.protocol.wire import digest

_FOLDER = "files-1"

RequestT = TypeVar("RequestT")


@dataclass(frozen=True)
class Folder:
    """It can be sent to a worker, and its place is no part of a cache key."""

    place: SourceFile

    @classmethod
    def within(cls, cache: Path) -> "Folder":
        return cls(SourceFile.at(os.fspath(private_folder(private_folder(cache) / _FOLDER))))

    def put(self, payload: bytes) -> SourceFile:
        write_atomically(path := self.place.path / digest(payload), payload, private=True)
        return SourceFile.at(os.fspath(path))


@dataclass(frozen=True)
class Stored:
    files: dict[str, SourceFile]
    problems: list[str]


def stored_for_each(
    task: Callable[[RequestT, Sources], Stored],
    request: RequestT,
    patients: Sequence[Sources],
    cache: Path,
    progress: Progress | None,
    *,
    uses_ct: bool = True,
) -> Mapping[str, Stored]:
    """By patient ID. Only what the cache lacks is worked out."""
    report = progress or (lambda done, total: None)
    found: dict[str, Stored] = {}
    with open_cache(cache) as index:
        assert index
        keys = {
            sources.patient_id: Cache.key(request, sources, uses_ct and sources.ct_identity()) for sources in patients
        }
        for patient, key in keys.items():
            if (entry := index.get(key)) and (stored := _if_intact(entry, cache)):
                found[patient] = stored
        report(len(found), len(patients))
        missing = [sources for sources in patients if sources.patient_id not in found]
        with closing(map_patients(task, request, missing)) as results:
            for sources, result in zip(missing, results, strict=True):
                if isinstance(result, Failure):
                    problems = Problems()
                    problems.add(result.cause)
                    result = Stored({}, problems.sentences)
                else:
                    names = {key: file.name for key, file in result.files.items()}
                    index.put(keys[sources.patient_id], to_json([names, result.problems]))
                found[sources.patient_id] = result
                report(len(found), len(patients))
    return found


def _if_intact(entry: bytes, cache: Path) -> Stored | None:
    names, problems = from_json(entry)
    paths = {key: cache / _FOLDER / name for key, name in names.items()}
    if not all(path.exists() and digest(path.read_bytes()) == path.name for path in paths.values()):
        return None
    return Stored({key: SourceFile.at(os.fspath(path)) for key, path in paths.items()}, problems)
