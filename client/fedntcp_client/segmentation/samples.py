"""Each patient's CT and clinical contours on the network's lattice, as a file that is named by its digest."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedntcp_client.intake.exports.sources import Sources
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_client.intake.images.patient_features import Problems
from fedntcp_client.intake.images.stored import Folder, Stored
from fedntcp_common.dosimetry.geometry import Image
from fedntcp_common.dosimetry.measure import IrradiatedOrgan
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.io.wire import Array, Message, decode, encode
from fedntcp_common.segmentation.model import Layout
from fedntcp_common.segmentation.scan import averaged, part_of, working_ct

FULL = 255
"""The stored share of a voxel that lies wholly in an organ."""


class Label(Message):
    shares: Array
    first: tuple[int, int, int]
    """The index in the CT of the first voxel of `shares`."""
    volume_cc: float
    mean_gy: float | None


class Sample(Message):
    ct_hu: Array
    labels: dict[str, Label]
    """Only the organs that the patient has a usable contour of."""

    @classmethod
    def read(cls, path: Path) -> "Sample":
        return decode(path.read_bytes(), cls)


@dataclass(frozen=True)
class SampleRequest:
    layout: Layout
    reading: Reading
    folder: Folder


def sample_patient(request: SampleRequest, sources: Sources) -> Stored:
    """An organ that is missing, removed or in doubt is left out. It is never taken to be background."""
    case, problems, lacking, labels = Case(sources, request.reading), Problems(), Problems(), {}
    with problems.caught():
        _ = case.finder
        ct_hu = working_ct(case.ct_hu, request.layout.voxel_mm)
        for organ in request.layout.organs:
            with lacking.caught(organ):
                labels[organ] = _label(case, case.finder.find(organ).occupancy, ct_hu, request.layout.voxel_mm)
    if not labels:
        return Stored({}, problems.sentences + lacking.sentences)
    sample = Sample(ct_hu=ct_hu.values.astype(np.int16), labels=labels)
    return Stored({"sample": request.folder.put(encode(sample))}, [])


def mean_dose_gy(case: Case, organ: Occupancy) -> float | None:
    """Physical. A patient needs no dose to take part."""
    try:
        return IrradiatedOrgan([organ], case.dose, None).dvh.mean_gy
    except NotComputable:
        return None


def _label(case: Case, organ: Occupancy, ct_hu: Image, voxel_mm: float) -> Label:
    if case.ct_hu.grid.covers(organ.grid).take(organ.cells).mean() < 0.99:
        raise NotComputable("part of it lies outside the CT. Export the whole planning CT")
    box = tuple(
        slice(*np.searchsorted(positions, [low - voxel_mm, high + voxel_mm]).tolist())
        for positions, (low, high) in zip(ct_hu.grid.positions_mm, organ.bounds_mm.T[::-1], strict=True)
    )
    shares: NDArray[np.uint8] = np.round(
        FULL * averaged(Image(organ.shares, organ.grid), part_of(ct_hu.grid, box), voxel_mm)
    ).astype(np.uint8)
    if shares.max() < math.ceil(FULL / 2):
        raise NotComputable(f"it is too small for voxels of {voxel_mm:g} mm")
    z, y, x = (cut.start for cut in box)
    return Label(shares=shares, first=(z, y, x), volume_cc=organ.volume_cc, mean_gy=mean_dose_gy(case, organ))
