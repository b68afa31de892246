"""What earlier runs found, so that a rerun reads only the files that changed and an interrupted run resumes."""

import hashlib
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedntcp_common import __version__
from fedntcp_common.dosimetry import FEATURE_VERSION
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import private_folder

_FORMAT = 3
_READER_VERSION = 4
"""Rises whenever some file is read differently, or refused, though the features' definitions stay as they were."""
_SAVE_EVERY_S = 0.5


class Cache:
    """Bytes by key. Keys hold the versions of the package, the features and the readers."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._saved_at = database, time.monotonic()
        self._unsaved: dict[bytes, bytes] = {}

    @staticmethod
    def key(*parts: object) -> bytes:
        return hashlib.sha256(ascii((__version__, FEATURE_VERSION, _READER_VERSION, parts)).encode()).digest()

    def get(self, key: bytes) -> bytes | None:
        row = self._database.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return row[0] if row else self._unsaved.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        self._unsaved[key] = value
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self.save()

    def save(self) -> None:
        if self._unsaved:
            with self._database:
                self._database.executemany("REPLACE INTO entries VALUES (?, ?)", self._unsaved.items())
        self._unsaved, self._saved_at = {}, time.monotonic()


def database_in(folder: Path) -> Path:
    return folder / f"cache-{_FORMAT}.sqlite"


@contextmanager
def open_cache(folder: Path | None) -> Iterator[Cache | None]:
    """It holds patient IDs and paths, so its folder is private. A damaged cache is started afresh."""
    if folder is None:
        yield None
        return
    path = database_in(private_folder(folder))
    try:
        if not _is_sound(path):
            path.unlink()
        with closing(sqlite3.connect(path, timeout=60)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB)")
            cache = Cache(database)
            try:
                yield cache
            finally:
                cache.save()
    except sqlite3.Error as error:
        raise InputError(f"{path}: the cache cannot be used ({error}). Check the disk, or delete the file.") from None


def _is_sound(path: Path) -> bool:
    with closing(sqlite3.connect(path, timeout=60)) as database:
        try:
            return bool(database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",))
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            return False
