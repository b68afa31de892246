"""Reusing memory between rounds.

glibc hands each large buffer back to the kernel, which must then fault in and zero the next one. With a network's
weights that is a third of a site's work outside training. Elsewhere there is nothing to set.
"""

import ctypes
import platform
from collections.abc import Callable

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_releases: list[Callable[[], None]] = []


def keep_freed_memory() -> None:
    if _glibc:
        _glibc.mallopt(_M_MMAP_MAX, 0)
        _glibc.mallopt(_M_TRIM_THRESHOLD, -1)


def when_idle(release: Callable[[], None]) -> None:
    """For what a module keeps between rounds. The daemon need not import it, or torch, to let that go."""
    _releases.append(release)


def release_freed_memory() -> None:
    for release in _releases:
        release()
    if _glibc:
        _glibc.malloc_trim(0)
