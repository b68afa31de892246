"""The request that finds terms which follow from others in all of a fit's patients."""

from fedntcp_common.io.wire import Array
from fedntcp_common.protocol.requests.base import Reply, Shapes, SumRequest


class SketchSums(Reply):
    """Sums for fitting models: randomly weighted sums, which show whether predictors are collinear."""

    mixtures: Array
    """Sums of the predictors, with a secret random weight for each patient. The outcome is not used."""


class Sketch(SumRequest[SketchSums]):
    """It has the rank of the design. Unlike the information, two sketches cannot be subtracted."""

    kind = "sketch"
    reply = SketchSums
    trains = True

    model: str
    tuning: bool
    screened: tuple[str, ...]
    terms: tuple[str, ...]
    """As in the start of a fit. The site standardises them as it would there."""

    def shapes(self) -> Shapes:
        columns = 1 + len(self.terms)
        return {"mixtures": (columns + 1, columns)}
