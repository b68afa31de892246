"""NIfTI and NRRD files: images, masks, label maps and 3D Slicer's segmentations."""

import re
import struct
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from fedntcp_client.intake.images.rois import Roi
from fedntcp_client.intake.images.source_files import SourceFile, refuse_large_file, refuse_large_grid
from fedntcp_client.intake.images.volume_folders import LABEL_TABLE, stem
from fedntcp_common.dosimetry.geometry import Image
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.roi_names import standard_name

_NIFTI_HEADER_BYTES = 352
_NIFTI_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_ITK_SNAP_LABEL = re.compile(r'^\s*(\d+)(?:\s+[\d.]+){6}\s+"(.*)"', re.MULTILINE)
_SLICER_LABEL = re.compile(r"^(\d+) (\S+)(?: \d+){4}\s*$", re.MULTILINE)


class Volume:
    """One file. Its header is read first, so that a grid over the limit is refused unread."""

    def __init__(self, file: SourceFile) -> None:
        self.file = file

    def image(self) -> Image:
        if self.voxels.ndim != 3:
            raise NotComputable(f"{self.file.name} has several values a voxel, where one is needed")
        if min(self.voxels.shape) < 2:
            raise NotComputable(f"{self.file.name} is a single plane, where a 3D image is needed")
        return self.placed(self.voxels, np.zeros(3))

    def placed(self, values: NDArray[Any], first_index: NDArray[Any]) -> Image:
        """A box of this file's grid. ITK gives positions in DICOM's coordinates, whatever the file uses."""
        axes = np.reshape(self._reader.GetDirection(), (3, 3)).T[::-1]
        spacing_mm = np.array(self._reader.GetSpacing()[::-1])
        origin_mm = self._reader.GetOrigin() + first_index * spacing_mm @ axes
        offsets_mm = [np.arange(count) * step for count, step in zip(values.shape, spacing_mm, strict=True)]
        return Image.oriented(values.astype(np.float32, copy=False), origin_mm, axes, offsets_mm)

    def segments(self) -> list[tuple[str, int, int]]:
        """The name, label and layer of each segment, if 3D Slicer saved this as a segmentation."""
        fields: dict[str, str] = {key: self._reader.GetMetaData(key) for key in self._reader.GetMetaDataKeys()}
        numbers = [match[1] for key in fields if (match := re.fullmatch(r"Segment(\d+)_Name", key))]
        return [
            (
                fields[f"Segment{n}_Name"].encode(errors="surrogateescape").decode(errors="replace"),
                int(fields.get(f"Segment{n}_LabelValue", 1)),
                int(fields.get(f"Segment{n}_Layer", n)),  # before Slicer 4.11, every segment had its own layer
            )
            for n in numbers
        ]

    @cached_property
    def voxels(self) -> NDArray[Any]:
        try:
            if self._reader.GetImageIO() == "NiftiImageIO":
                return self._read_nifti()
            return np.asarray(sitk.GetArrayFromImage(self._reader.Execute()))
        except (RuntimeError, EOFError, isal_zlib.error, igzip.BadGzipFile):  # type: ignore[misc]  # isal's stubs
            raise self._damaged() from None

    @cached_property
    def _reader(self) -> Any:
        path = self.file.path
        refuse_large_file(path, path.stat().st_size)
        reader = sitk.ImageFileReader()
        reader.SetImageIO("NrrdImageIO" if path.suffix.lower() == ".nrrd" else "NiftiImageIO")
        reader.SetFileName(str(path))
        try:
            reader.ReadImageInformation()
        except (RuntimeError, TypeError):
            raise self._damaged() from None
        if reader.GetDimension() != 3:
            raise NotComputable(f"{self.file.name} has {reader.GetDimension()} dimensions, where 3 are needed")
        refuse_large_grid(self.file.name, (*reader.GetSize(), reader.GetNumberOfComponents()))
        return reader

    def _read_nifti(self) -> NDArray[Any]:
        """Not by ITK, which silently puts zeros in place of NaN and of what is missing from a file."""
        path, shape = self.file.path, self._reader.GetSize()[::-1]
        with (igzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            header = file.read(_NIFTI_HEADER_BYTES)
            order = ">" if header[0] == 0 else "<"  # the header starts with its own length
            datatype, start, slope, intercept = struct.unpack_from(f"{order}70xh36xfff", header)
            if datatype not in _NIFTI_TYPES or self._reader.GetNumberOfComponents() > 1:
                raise NotComputable(f"{self.file.name} has several values a voxel, where one is needed")
            file.read(max(int(start) - len(header), 0))
            voxels = np.empty(shape, order + _NIFTI_TYPES[datatype])
            if not all(file.readinto(plane.data) == plane.nbytes for plane in voxels):
                raise self._damaged()
            file.read(1)  # reaching the end makes gzip check its checksum
        if voxels.dtype.kind == "f" and not np.isfinite([voxels.min(), voxels.max()]).all():
            raise NotComputable(f"{self.file.name} holds values that are not numbers. Export it again")
        if np.isfinite([slope, intercept]).all() and slope != 0 and (slope, intercept) != (1, 0):
            return np.asarray(voxels * np.float32(slope) + np.float32(intercept))
        return voxels

    def _damaged(self) -> NotComputable:
        return NotComputable(f"{self.file.name} cannot be read: it is cut short, damaged or skewed. Export it again")


class MaskRoi(Roi):
    """One label of a file, or with no label the whole of a file that holds a single structure."""

    def __init__(self, name: str, volume: Volume, label: int | None = None, layer: int = 0) -> None:
        super().__init__(name)
        self._volume, self._label, self._layer = volume, label, layer

    def is_empty(self) -> bool:
        return not self._inside().any()

    def read_occupancy(self) -> Occupancy:
        inside = self._inside()
        rows = np.asarray(inside.any(axis=2))
        if not rows.any():
            raise NotComputable("its mask is empty")
        used = [np.flatnonzero(along) for along in (rows.any(axis=1), rows.any(axis=0), inside.any(axis=(0, 1)))]
        shares = inside[tuple(slice(index[0], index[-1] + 1) for index in used)]
        if self._label is None:
            least, most = shares[shares != 0].min(), shares.max()
            if least == most and most >= 1:
                shares = shares != 0
            elif not 0 < least <= most <= 1:
                raise NotComputable(
                    f"{self._volume.file.name} holds values from {least:g} to {most:g}, so it is no single mask. "
                    f"Name one label as the organ's ROI, as in '{self.name}:{most:g}'"
                )
        first_index = np.array([index[0] - 1 for index in used])
        return Occupancy.of_mask(self._volume.placed(np.pad(shares, 1), first_index))

    def labelled(self, label: int) -> "MaskRoi":
        return MaskRoi(f"{self.name}:{label}", self._volume, label)

    def _inside(self) -> NDArray[Any]:
        voxels = self._volume.voxels
        if voxels.ndim == 4:
            if self._label is None or self._layer >= voxels.shape[3]:
                raise NotComputable(f"{self._volume.file.name} has layers that its header does not name")
            voxels = voxels[..., self._layer]
        return voxels if self._label is None else np.asarray(voxels == self._label)


def read_masks(files: Sequence[SourceFile]) -> list[Roi]:
    """A mask is named by its file. A label map's labels are named by its header, or by a label table beside it."""
    tables = [file for file in files if LABEL_TABLE.search(file.name)]
    rois: list[Roi] = []
    unnamed = []
    for file in files:
        if file in tables:
            continue
        volume, named = Volume(file), standard_name(stem(file)) is not None
        try:
            segments = volume.segments() if file.name.lower().endswith(".nrrd") else []
        except NotComputable:
            if not named and ".seg." in file.name.lower():
                raise
            segments = []  # a damaged mask is a problem only for the organ that needs it
        if segments and not (named and len(segments) == 1 and standard_name(segments[0][0]) is None):
            rois += [MaskRoi(name, volume, label, layer) for name, label, layer in segments]
            continue
        rois.append(MaskRoi(stem(file), volume))
        if not named:
            unnamed.append(volume)
    for table in tables:
        own = [volume for volume in unnamed if table.name.startswith(stem(volume.file))] or unnamed
        if len(own) == 1:
            refuse_large_file(table.path, table.path.stat().st_size)
            text = table.path.read_text(encoding="utf-8-sig", errors="replace")
            labels = _ITK_SNAP_LABEL.findall(text) or _SLICER_LABEL.findall(text)
            rois += [MaskRoi(name, own[0], int(label)) for label, name in labels if int(label)]
    return rois
