"""An organ less a target, such as a lung less the GTV."""

from collections.abc import Sequence

from fedntcp_client.intake.exports.rois import Roi
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.dosimetry.problems import NotComputable


class Remainder(Roi):
    def __init__(self, organ: Roi, targets: Sequence[Roi]) -> None:
        super().__init__(" - ".join(roi.name for roi in (organ, *targets)))
        self._organ, self._targets = organ, targets

    def is_empty(self) -> bool:
        return self._organ.is_empty()

    def read_occupancy(self) -> Occupancy:
        left = self._organ.occupancy.less([target.occupancy for target in self._targets])
        self.notes += self._organ.notes
        if left.volume_cc < 0.01 * self._organ.volume_cc:
            raise NotComputable(f"'{self._organ.name}' lies wholly in the target, so nothing of it is left")
        return left
