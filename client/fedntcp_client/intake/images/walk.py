"""The files under some paths, and whether each is still as it was."""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedntcp_common.io.errors import InputError

_HIDDEN = (".", "$RECYCLE.BIN", "lost+found", "System Volume Information")


def walk(paths: Sequence[Path]) -> Iterator[str]:
    """Links are followed, each folder once. Hidden files, such as the copies that macOS leaves, are passed over."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
    absolute = sorted({os.path.abspath(path) for path in paths})  # noqa: PTH100 (a link keeps its own name)
    named_files = {path: None for path in absolute if Path(path).is_file()}
    yield from named_files
    pending, seen = [path for path in reversed(absolute) if Path(path).is_dir()], set()
    while pending:
        status = Path(folder := pending.pop()).stat()
        if (identity := (status.st_dev, status.st_ino or folder)) in seen:
            continue
        seen.add(identity)
        with os.scandir(folder) as listing:
            entries = [e for e in listing if not e.name.startswith(_HIDDEN) and e.path not in named_files]
        entries.sort(key=lambda entry: entry.name)
        yield from (entry.path for entry in entries if entry.is_file() or (entry.is_symlink() and not entry.is_dir()))
        pending += [entry.path for entry in reversed(entries) if entry.is_dir()]


def stamp(path: str) -> tuple[str, int, int, int, int] | None:
    """What changes whenever the file does. None for one that cannot be seen, or that is too fresh to tell."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    # A file could change again within one tick of its clock, which on some disks is two seconds.
    if abs(time.time() - status.st_mtime) < (0.05 if status.st_mtime_ns % 10**9 else 2.5):
        return None
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
