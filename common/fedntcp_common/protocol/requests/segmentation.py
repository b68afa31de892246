"""Requests that train a segmentation network, judge it, and count the contours that one has drawn."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from fedntcp_common.io.wire import Array, Message, Tensors
from fedntcp_common.protocol.requests.base import Digest, Reply, Shapes, SummaryRequest, SumRequest
from fedntcp_common.protocol.requests.networks import WeightChange
from fedntcp_common.segmentation.model import Segmenter

Measure = Literal["dice", "surface_distance_mm", "hausdorff95_mm", "mean_dose_error_gy", "absolute_dose_error_gy"]


class VolumeSums(Reply):
    """Organ volumes: the average size of each organ that the network learns to draw. The values are zero for an organ
    that few patients have."""

    patients: Array
    """For each organ, the number of all the site's patients, so that those who lack its contour are not counted."""
    sums: Array
    """That number times the mean logarithm of the organ's volumes."""
    squares: Array
    """That number times the mean of the squared logarithms."""


class OrganVolumes(SumRequest[VolumeSums]):
    kind = "organ_volumes"
    reply = VolumeSums
    trains = True

    organs: int = Field(ge=1, le=100)

    def shapes(self) -> Shapes:
        return dict.fromkeys(VolumeSums.model_fields, (self.organs,))


class ContourStep(SumRequest[WeightChange]):
    kind = "contour_step"
    reply = WeightChange
    trains = True
    compact = True
    bulky = True

    weights: Tensors
    fit: Digest
    """Names the optimiser's state, which stays at the site."""
    round: int = Field(ge=0)
    patients: PositiveInt
    """At all the part's sites."""

    def shapes(self) -> Shapes:
        return {"change": (sum(array.size for array in self.weights.values()),)}


class Spread(Message):
    n: PositiveInt | None
    mean: float
    sd: NonNegativeFloat


class ContourAccuracy(Reply):
    """Contour accuracy: how well a network's contours agree with the site's own."""

    measures: dict[str, dict[Measure, Spread]]
    """For each organ, the mean and standard deviation of the Dice coefficient, the surface distances and the error in
    mean dose. Each covers at least the minimum group size. No minimum, maximum or single value is sent, and no count
    that differs from another by only a few patients."""
    implausible: dict[str, NonNegativeInt | None]
    """For each of those organs, the number of automatic contours that were implausible, unless it is small."""


class JudgeContours(SummaryRequest[ContourAccuracy]):
    kind = "judge_contours"
    reply = ContourAccuracy
    bulky = True

    model: Segmenter


class AutomaticCounts(Reply):
    """Patient counts: how many of the included patients have an automatic contour."""

    organs: dict[str, NonNegativeInt | None]
    """For each organ that the network can draw, that number, unless it is small."""


class CountAutomatic(SummaryRequest[AutomaticCounts]):
    kind = "count_automatic"
    reply = AutomaticCounts
