"""Reusing memory between rounds.

glibc hands each large buffer back to the kernel, which must then fault in and zero the next one. With a network's
weights that is a third of the work outside training. Elsewhere there is nothing to set.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory(in_new_threads: bool = False) -> None:
    """Each thread has a heap of its own, which shrinks whatever is set. With `in_new_threads`, they share this one."""
    if _glibc:
        _glibc.mallopt(_M_MMAP_MAX, 0)
        _glibc.mallopt(_M_TRIM_THRESHOLD, -1)
        if in_new_threads:
            _glibc.mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
