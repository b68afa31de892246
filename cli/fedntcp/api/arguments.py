"""Paths as the Python functions take them."""

import os
from collections.abc import Iterable
from pathlib import Path

PathLike = str | os.PathLike[str]


def as_path(path: PathLike | None) -> Path | None:
    return Path(path).expanduser() if path else None


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
