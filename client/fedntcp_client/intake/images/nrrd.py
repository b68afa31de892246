"""NRRD files that hold their own voxels."""

import bz2
import math
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_client.intake.exports.source_files import MAX_FILE_BYTES
from fedntcp_client.intake.images.volume_header import (
    SAVE_WITH_GEOMETRY,
    Unusable,
    VolumeHeader,
    read_array,
    read_gzipped_array,
)
from fedntcp_common.statistics.arrays import Floats

_MAX_HEADER_BYTES = 2**22
_TYPE_NAMES = {
    "i1": "signed char, int8, int8_t",
    "u1": "uchar, unsigned char, uint8, uint8_t",
    "i2": "short, short int, signed short, signed short int, int16, int16_t",
    "u2": "ushort, unsigned short, unsigned short int, uint16, uint16_t",
    "i4": "int, signed int, int32, int32_t",
    "u4": "uint, unsigned int, uint32, uint32_t",
    "i8": "longlong, long long, long long int, signed long long, signed long long int, int64, int64_t",
    "u8": "ulonglong, unsigned long long, unsigned long long int, uint64, uint64_t",
    "f4": "float",
    "f8": "double",
}
_TYPES = {name: dtype for dtype, names in _TYPE_NAMES.items() for name in names.split(", ")}
_SIGNS_TO_LPS = {"lps": (1, 1, 1), "ras": (-1, -1, 1), "las": (1, -1, 1)}
_MM_IN_A_UNIT = {
    "(mm|millimet(er|re)s?)?": 1.0,
    "cm|centimet(er|re)s?": 10.0,
    "m|met(er|re)s?": 1000.0,
    "[uµμ]m|microns?|micromet(er|re)s?": 0.001,
}


def read_nrrd_header(path: Path) -> VolumeHeader:
    fields, added, start = _read_fields(path)
    if "datafile" in fields:
        raise Unusable("keeps its voxels in another file. Save it as one .nrrd file")
    sizes = [int(size) for size in fields["sizes"].split()]
    if len(sizes) != int(fields["dimension"]) or min(sizes) < 1:
        raise ValueError("not a NRRD header")
    directions = re.findall(r"none|\([^)]*\)", fields.get("spacedirections", ""))
    layer_axes = [axis for axis, direction in enumerate(directions[::-1]) if direction == "none"]
    if len(sizes) - len(layer_axes) != 3 or len(sizes) > 4:
        raise Unusable(f"has {len(sizes)} dimensions, where 3 are needed. Save it as a 3D image")
    stored_shape = tuple(sizes[::-1])
    order = [axis for axis in range(len(sizes)) if axis not in layer_axes] + layer_axes
    shape = tuple(stored_shape[axis] for axis in order)
    shape = shape[:3] if shape[3:] == (1,) else shape

    def read_voxels() -> NDArray[Any]:
        return _read_stored(path, fields, start, stored_shape).transpose(order).reshape(shape)

    return VolumeHeader(shape, read_voxels, partial(_placement_mm, fields, directions), fields=added)


def _read_fields(path: Path) -> tuple[dict[str, str], dict[str, str], int]:
    """The format's own fields, those that a program added, and where the header ends."""
    fields, added = {}, {}
    with path.open("rb") as file:
        if not file.readline(16).startswith(b"NRRD000"):
            raise ValueError("not a NRRD header")
        while line := file.readline(_MAX_HEADER_BYTES).decode(errors="replace").rstrip("\r\n"):
            if file.tell() > _MAX_HEADER_BYTES:
                raise ValueError("not a NRRD header")
            if not line.startswith("#"):
                key, separator, value = re.split("(:=?)", line, maxsplit=1)
                if separator == ":=":
                    added[key] = value
                else:
                    fields[key.replace(" ", "").lower()] = value.strip().lower()
        return fields, added, file.tell()


def _read_stored(path: Path, fields: dict[str, str], start: int, shape: tuple[int, ...]) -> NDArray[Any]:
    dtype, encoding, skip = _TYPES[fields["type"]], fields["encoding"], int(fields.get("byteskip", 0))
    with path.open("rb") as file:
        file.seek(start)
        for _ in range(int(fields.get("lineskip", 0))):
            if not file.readline():
                raise EOFError
        if encoding in ("ascii", "text", "txt"):
            return np.fromstring(file.read()[skip:], dtype, sep=" ").reshape(shape)
        if encoding not in ("raw", "gzip", "gz", "bzip2", "bz2"):
            raise Unusable("is in an encoding that is not read. Save it as raw or gzip")
        if not dtype.endswith("1"):
            dtype = {"little": "<", "big": ">"}[fields["endian"]] + dtype
        if encoding == "raw" and skip == -1:  # the voxels are the end of the file
            skip = os.fstat(file.fileno()).st_size - file.tell() - math.prod(shape) * np.dtype(dtype).itemsize
        if not 0 <= skip <= MAX_FILE_BYTES:
            raise EOFError
        if encoding in ("gzip", "gz"):
            return read_gzipped_array(file, skip, shape, dtype)
        return read_array(file if encoding == "raw" else bz2.open(file, "rb"), skip, shape, dtype)


def _placement_mm(fields: dict[str, str], directions: list[str]) -> Floats:
    for name in ("space directions", "space origin", "space"):
        if name.replace(" ", "") not in fields:
            raise Unusable(f"has no geometry: its header lacks '{name}'. {SAVE_WITH_GEOMETRY}")
    words = re.split("[- _]", fields["space"])
    space = "".join(word[:1] for word in words) if len(words) > 1 else words[0]
    if space not in _SIGNS_TO_LPS:
        raise Unusable("is in a space that does not say where the patient's left is. Save it in LPS or RAS")
    vectors = [*(direction for direction in directions[::-1] if direction != "none"), fields["spaceorigin"]]
    placement = np.array([vector.strip("()").split(",") for vector in vectors], np.float64).reshape(4, 3)
    units = re.findall('"([^"]*)"', fields.get("spaceunits") or fields.get("units", ""))
    units = (units if "spaceunits" in fields else list(filter(None, units))) or [""] * 3
    return np.asarray(placement * _SIGNS_TO_LPS[space] * [_mm_in(unit) for unit in units])


def _mm_in(unit: str) -> float:
    for pattern, mm in _MM_IN_A_UNIT.items():
        if re.fullmatch(pattern, unit):
            return mm
    raise Unusable("has an unknown unit of length. Save it in millimetres")
