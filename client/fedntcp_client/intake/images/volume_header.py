"""What a NIfTI or NRRD header says, in terms that are the same for both.

They are read here and not by an imaging library, since those put a default in place of geometry that is absent, choose
between two that disagree, and put zeros in place of NaN and of what is missing from a file.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import Any

import numpy as np
from isal import igzip
from numpy.typing import NDArray

from fedntcp_common.statistics.arrays import Floats

SAVE_WITH_GEOMETRY = "Save it with the voxel size, origin and orientation of the image that it was made from"


class Unusable(Exception):
    """The cause and the remedy, to follow the file's name."""


@dataclass(frozen=True)
class VolumeHeader:
    shape: tuple[int, ...]
    """Three axes of space, slowest first, and then any layers."""
    read_voxels: Callable[[], NDArray[Any]]
    read_placement_mm: Callable[[], Floats]
    """(4, 3) in DICOM's coordinates: the step along each axis of `shape`, and then the first voxel's centre."""
    value_step: float = 0.0
    """Between two neighbouring values, where whole numbers are stored and then scaled."""
    fields: dict[str, str] = field(default_factory=dict)
    """Those that the program that wrote the file added."""


def read_gzipped_array(file: BufferedIOBase, skip: int, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """One gzip member that ends with the voxels, as nearly every file is, unpacks twice as fast in one call."""
    from imagecodecs import GzipError, gzip_decode

    start, size = file.tell(), skip + math.prod(shape) * np.dtype(dtype).itemsize
    if (packed := file.read())[-4:] == (size % 2**32).to_bytes(4, "little"):
        with suppress(GzipError, ValueError):
            unpacked = np.frombuffer(gzip_decode(packed, out=np.empty(size, np.uint8).data), np.uint8)
            if len(unpacked) == size:
                return unpacked[skip:].view(dtype).reshape(shape)
    file.seek(start)
    return read_array(igzip.open(file, "rb"), skip, shape, dtype)  # type: ignore[no-untyped-call]  # isal's stubs


def read_array(stream: BufferedIOBase, skip: int, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """No more is unpacked than the header promises."""
    stream.read(skip)
    values = np.empty(shape, dtype)
    if not all(stream.readinto(plane.data) == plane.nbytes for plane in values):
        raise EOFError
    stream.read(1)  # reaching the end makes gzip check its checksum
    return values
