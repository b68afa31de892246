"""The structures of a DVH export, as ROIs that have a histogram but no shape."""

from collections.abc import Sequence
from functools import cached_property

from fedntcp_client.intake.dvhs.dvh_files import read_dvh_file
from fedntcp_client.intake.dvhs.dvh_patients import ONLY_DVHS
from fedntcp_client.intake.dvhs.exported import ExportedDvh
from fedntcp_client.intake.exports.rois import Roi
from fedntcp_client.intake.exports.sources import SETTLE, PhaseSource, Sources
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.tabulated_dvh import DvhPoints, TabulatedDvh

_MOST_GY_A_FRACTION = 25


class DvhRoi(Roi):
    has_shape = False

    def __init__(self, exported: ExportedDvh, file_name: str) -> None:
        super().__init__(exported.roi)
        self._exported, self._file_name = exported, file_name

    def is_empty(self) -> bool:
        return self._exported.is_empty

    def read_occupancy(self) -> Occupancy:
        raise NotComputable(ONLY_DVHS)

    @cached_property
    def points(self) -> DvhPoints:
        try:
            return self._exported.points()
        except NotComputable as problem:
            raise NotComputable(f"in {self._file_name}, {problem}") from None

    @property
    def volume_cc(self) -> float:
        return self.points.whole_cc()


def read_dvh_rois(sources: Sources) -> list[DvhRoi]:
    return [
        DvhRoi(dvh, file.name)
        for (file,) in sources.phases[0].doses
        if (export := read_dvh_file(file.path))
        for dvh in export.dvhs
        if (dvh.plan.name, dvh.plan.course) == sources.dvh_plan
    ]


def dvh_as_given(rois: Sequence[DvhRoi], phase: PhaseSource, alpha_beta_gy: float | None) -> TabulatedDvh:
    points = DvhPoints.joined([roi.points for roi in rois]).scaled(phase.given_share)
    # A column of the dose a fraction holds a 2 too.
    if alpha_beta_gy is not None and phase.fractions and phase.fractions <= 2 and not phase.confirmed:
        peak_gy = points.dvh().dose_gy[-1] / phase.fractions
        if peak_gy > _MOST_GY_A_FRACTION:
            raise NotComputable(
                f"it reaches {peak_gy:.0f} Gy a fraction, so the count of {phase.fractions} may be wrong. "
                f"Correct or confirm it under fractions {SETTLE}"
            )
    return points.dvh(phase.fractions, alpha_beta_gy)
