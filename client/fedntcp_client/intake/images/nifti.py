"""NIfTI-1 and NIfTI-2 files."""

import struct
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from isal import igzip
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

_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_MM_IN_A_UNIT = {0: 1.0, 1: 1000.0, 2: 1.0, 3: 0.001}
"""Most programs leave the unit at 0, which is unknown, and mean millimetres."""
_RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
_SAME_ORIGIN_MM, _SAME_STEP = 0.05, 0.003
"""A qform's rotation is three single-precision numbers, which near a half turn are good to about 0.001 rad."""


class _Fields(NamedTuple):
    dim: tuple[int, ...]
    datatype: tuple[int]
    pixdim: tuple[float, ...]
    start: tuple[float]
    scaling: tuple[float, float]
    units: tuple[int]
    codes: tuple[int, int]
    qform: tuple[float, ...]
    sform: tuple[float, ...]


_LAYOUTS = {
    348: ("40x8h", "70xh", "76x4f", "108xf", "112x2f", "123xB", "252x2h", "256x6f", "280x12f"),
    540: ("16x8q", "12xh", "104x4d", "168xq", "176x2d", "500xi", "344x2i", "352x6d", "400x12d"),
}
"""Where each of `_Fields` lies, by the length of the header."""


def read_nifti_header(path: Path) -> VolumeHeader:
    with _open(path) as file:
        header = file.read(max(_LAYOUTS))
    order = ">" if header[:1] == b"\0" else "<"  # the header starts with its own length
    (length,) = struct.unpack_from(f"{order}i", header)
    fields = _Fields(*(struct.unpack_from(order + layout, header) for layout in _LAYOUTS[length]))
    sizes = (*fields.dim[1 : fields.dim[0] + 1], 1, 1)
    if not 1 <= fields.dim[0] <= 7 or min(sizes) < 1 or not 0 <= fields.start[0] <= MAX_FILE_BYTES:
        raise ValueError("not a NIfTI header")
    if fields.datatype[0] not in _TYPES or max(sizes[3:], default=1) > 1:
        raise Unusable("has several values a voxel, where one is needed. Save each as a 3D file of its own")
    shape, dtype, start = sizes[2::-1], order + _TYPES[fields.datatype[0]], max(int(fields.start[0]), length + 4)
    slope, intercept = fields.scaling
    is_scaled = np.isfinite(fields.scaling).all() and slope != 0 and fields.scaling != (1, 0)

    def read_voxels() -> NDArray[Any]:
        with path.open("rb") as file:
            stored = (read_gzipped_array if _is_gzipped(path) else read_array)(file, start, shape, dtype)
        return np.asarray(stored * np.float32(slope) + np.float32(intercept)) if is_scaled else stored

    value_step = abs(slope) if is_scaled and "f" not in dtype else 0.0
    return VolumeHeader(shape, read_voxels, partial(_placement_mm, fields), value_step)


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open(path: Path) -> BufferedIOBase:
    return cast(BufferedIOBase, (igzip.open if _is_gzipped(path) else open)(path, "rb"))


def _placement_mm(fields: _Fields) -> Floats:
    has_qform, has_sform = (code > 0 for code in fields.codes)
    if not (has_qform or has_sform):
        raise Unusable(f"has no geometry: its qform and its sform are both unset. {SAVE_WITH_GEOMETRY}")
    if (mm := _MM_IN_A_UNIT.get(fields.units[0] & 7)) is None:
        raise Unusable("has an unknown unit of length. Save it in millimetres")
    placement = np.reshape(fields.sform, (3, 4)).T if has_sform else _qform(fields)
    sizes, stated_sizes = np.linalg.norm(placement[:3], axis=1), np.abs(fields.pixdim[1:])
    if has_qform and has_sform:
        apart = np.linalg.norm(_qform(fields) - placement, axis=1)
        if not (apart <= np.append(_SAME_STEP * sizes, _SAME_ORIGIN_MM / mm)).all():
            raise Unusable(
                "has two geometries that disagree, its qform and its sform, so programs place it differently. "
                "Save it with both set to the right one"
            )
    elif not np.isin(stated_sizes, (0, 1)).all() and not np.allclose(sizes, stated_sizes, rtol=0.01):
        raise Unusable(f"has two voxel sizes that disagree, in its pixdim and its sform. {SAVE_WITH_GEOMETRY}")
    return np.asarray(placement[[2, 1, 0, 3]] * _RAS_TO_LPS * mm)


def _qform(fields: _Fields) -> Floats:
    """Rows: the step along each of the file's axes, and the origin."""
    vector = np.array(fields.qform[:3])
    if (left := 1 - vector @ vector) < 1e-7:  # a half turn, but for rounding
        vector, left = vector / np.linalg.norm(vector), 0.0
    cross = np.cross(vector, np.eye(3))
    turned_axes = np.eye(3) + 2 * np.sqrt(left) * cross + 2 * cross @ cross
    sizes = np.abs(fields.pixdim[1:]) * [1, 1, -1 if fields.pixdim[0] < 0 else 1]
    return np.vstack([turned_axes * sizes[:, None], fields.qform[3:]])
