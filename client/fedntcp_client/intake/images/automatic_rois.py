"""An organ that a segmentation network drew, as the site's cache holds it."""

import numpy as np

from fedntcp_client.intake.exports.rois import Roi
from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_common.dosimetry.geometry import Grid, Image
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.io.wire import Array, Message, decode


class StoredMask(Message):
    inside: Array
    axes: Array
    positions_mm: tuple[Array, ...]

    @classmethod
    def of(cls, mask: Image) -> "StoredMask":
        return cls(inside=mask.values.astype(np.uint8), axes=mask.grid.axes, positions_mm=mask.grid.positions_mm)


class AutomaticRoi(Roi):
    def __init__(self, file: SourceFile) -> None:
        super().__init__("automatic contour")
        self._file = file

    def is_empty(self) -> bool:
        return False

    def read_occupancy(self) -> Occupancy:
        mask = decode(self._file.path.read_bytes(), StoredMask)
        return Occupancy.of_mask(Image(mask.inside.astype(np.float32), Grid(mask.axes, mask.positions_mm)))
