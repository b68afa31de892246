"""Work on patients' images whose results are files in the site's cache, each named by the digest of its content."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_client.intake.exports.sources import Sources
from fedntcp_client.intake.images.cache import open_cache
from fedntcp_client.intake.images.cached_work import map_cached
from fedntcp_client.intake.images.workers import Failure
from fedntcp_common.io.files import private_folder, write_atomically
from fedntcp_common.io.progress import Progress
from fedntcp_common.io.wire import digest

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
    place = Folder.within(cache).place.path

    def if_intact(stored: Stored) -> Stored | None:
        paths = {key: place / file.name for key, file in stored.files.items()}
        if not all(path.exists() and digest(path.read_bytes()) == path.name for path in paths.values()):
            return None
        return Stored({key: SourceFile.at(os.fspath(path)) for key, path in paths.items()}, stored.problems)

    def ct(sources: Sources) -> object:
        return uses_ct and sources.ct_identity()

    with open_cache(cache) as index:
        results = map_cached(task, request, patients, index, progress, also_keyed_by=ct, revive=if_intact)
        return {patient: Stored({}, [own.cause]) if isinstance(own, Failure) else own for patient, own in results}
