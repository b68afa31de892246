"""Reusing memory between rounds.

glibc hands each large buffer back to the kernel, which must then fault in and zero the next one. With a network's
weights that is a third of a site's work outside training. Elsewhere these functions do nothing.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    if _glibc:
        _glibc.mallopt(_M_MMAP_MAX, 0)
        _glibc.mallopt(_M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
