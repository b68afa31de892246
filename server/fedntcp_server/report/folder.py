"""Replacing an earlier report's files without losing any of the user's."""

import hashlib
import logging
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from fedntcp_common.io.files import write_atomically
from fedntcp_server.results import Record

MANIFEST = ".report-files.json"


class _Manifest(Record):
    format: Literal[1] = 1
    sha256: dict[str, str]


def replace_files(out: Path, files: Mapping[str, bytes]) -> None:
    """A file is ours only while it is as we wrote it. Any other stays, under a new name if it is in the way."""
    earlier = _earlier_digests(out)
    digests = {name: _digest(content) for name, content in files.items()}
    for path in [*out.glob("tables/*"), *out.glob("figures/*")]:
        name = path.relative_to(out).as_posix()
        if name not in files and name in earlier and _digest_of(path) == earlier[name]:
            path.unlink()
    for name, content in files.items():
        found = _digest_of(out / name)
        if found != digests[name]:
            if found not in (None, earlier.get(name)):
                _set_aside(out / name)
            write_atomically(out / name, content)
    write_atomically(out / MANIFEST, _Manifest(sha256=digests).model_dump_json(indent=1))


def _earlier_digests(out: Path) -> dict[str, str]:
    try:
        return _Manifest.model_validate_json((out / MANIFEST).read_bytes()).sha256
    except (FileNotFoundError, ValidationError):
        return {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest_of(path: Path) -> str | None:
    return _digest(path.read_bytes()) if path.is_file() else None


def _set_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}.kept-{number}") for number in count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    logging.getLogger(__name__).warning("%s was not as fedntcp wrote it, so it is kept as %s.", path, kept.name)
