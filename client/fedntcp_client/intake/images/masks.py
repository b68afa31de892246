"""Masks, label maps and 3D Slicer's segmentations as ROIs."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_client.intake.exports.rois import Roi
from fedntcp_client.intake.exports.source_files import SourceFile, refuse_large_file
from fedntcp_client.intake.images.volume_folders import LABEL_TABLE, stem
from fedntcp_client.intake.images.volumes import Volume
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.roi_names import standard_name

_ITK_SNAP_LABEL = re.compile(r'^\s*(\d+)(?:\s+[\d.]+){6}\s+"(.*)"', re.MULTILINE)
_SLICER_LABEL = re.compile(r"^(\d+) (\S+)(?: \d+){4}\s*$", re.MULTILINE)
_LARGE_ORGAN = re.compile("Parotid|Glnd_Submand|Bone_Mandible|Cavity_Oral")
_COARSEST_IN_CM, _LARGEST_IN_CM = 0.65, 0.3
"""The voxel size in mm and the volume in cc that such an organ seems to have where its lengths are in centimetres."""


class MaskRoi(Roi):
    """One label of a file, or with no label the whole of a file that holds a single structure."""

    def __init__(self, name: str, volume: Volume, label: int | None = None, layer: int = 0) -> None:
        super().__init__(name)
        self._volume, self._label, self._layer = volume, label, layer

    def is_empty(self) -> bool:
        return not any(map(np.count_nonzero, self._inside()))

    def read_occupancy(self) -> Occupancy:
        inside = self._inside()
        if not len(planes := np.flatnonzero(list(map(np.count_nonzero, inside)))):
            raise NotComputable("its mask is empty")
        outline = np.asarray((inside[planes[0] : planes[-1] + 1] != 0).any(axis=0))
        used = [planes, np.flatnonzero(outline.any(axis=1)), np.flatnonzero(outline.any(axis=0))]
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
        mask = self._volume.placed(np.pad(shares, 1), first_index)
        occupancy = Occupancy.of_mask(mask)
        is_fine = max(along[1] - along[0] for along in mask.grid.positions_mm) < _COARSEST_IN_CM
        if is_fine and occupancy.volume_cc < _LARGEST_IN_CM and _LARGE_ORGAN.match(standard_name(self.name) or ""):
            raise NotComputable(
                f"it has only {occupancy.volume_cc:.2g} cc, so the lengths of {self._volume.file.name} seem to be in "
                "another unit than it states. Save it in millimetres"
            )
        return occupancy

    def labelled(self, label: int) -> "MaskRoi":
        return MaskRoi(f"{self.name}:{label}", self._volume, label)

    def _inside(self) -> NDArray[Any]:
        voxels = self._volume.labels
        if self._label is not None and voxels.dtype.kind == "f":
            raise NotComputable(
                f"{self._volume.file.name} holds values between its labels, as after interpolation. "
                "Resample the label map by nearest neighbour"
            )
        if voxels.ndim == 4:
            if self._label is None or self._layer >= voxels.shape[3]:
                raise NotComputable(f"{self._volume.file.name} has layers that its header does not name")
            voxels = voxels[..., self._layer]
        return voxels if self._label is None else np.asarray(voxels == self._label)


def read_masks(files: Sequence[SourceFile], dose: Volume | None) -> list[Roi]:
    """A mask is named by its file. A label map's labels are named by its header, or by a label table beside it."""
    tables = [file for file in files if LABEL_TABLE.search(file.name)]
    rois: list[Roi] = []
    unnamed = []
    for file in files:
        if file in tables:
            continue
        volume, named = Volume(file, dose), standard_name(stem(file)) is not None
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
