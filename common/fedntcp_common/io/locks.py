"""Which process runs what. The system releases these locks when a process dies, however it dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedntcp_common.io.errors import InputError


def is_held(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


@contextmanager
def holding(path: Path, otherwise: str, patience_s: float = 1) -> Iterator[None]:
    """Patience is needed because `is_held` takes the lock for a moment."""
    try:
        lock = FileLock(path, timeout=patience_s).acquire()
    except Timeout:
        raise InputError(otherwise) from None
    with lock:
        yield
