"""Requests that fit and tune models."""

from fedntcp_common.io.wire import Array
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.protocol.requests.base import Reply, Shapes, SumRequest
from fedntcp_common.variables.inputs import Inputs


class MomentSums(Reply):
    """Counts, and the sums behind each predictor's mean and standard deviation."""

    patients: float
    """The number of patients."""
    events: float
    """How many had the outcome."""
    sums: Array
    """The sum of each predictor."""
    squares: Array
    """The sum of each predictor's squares."""


class Moments(SumRequest[MomentSums]):
    kind = "moments"
    reply = MomentSums
    returned = "to its pool"

    inputs: Inputs
    outcome: bool | None = None
    """Only the patients with this outcome."""

    def shapes(self) -> Shapes:
        return dict.fromkeys(("sums", "squares"), (len(self.inputs.terms),))


class LossSums(Reply):
    """How well each of some candidate models predicts a held-out fold."""

    patients: float
    """The number of patients."""
    log_loss: Array
    """The sum of the patients' log losses, for each candidate."""


class Loss(SumRequest[LossSums]):
    kind = "loss"
    reply = LossSums
    trains = True

    model: str = ""
    """Its name in the study, where the site checks the candidates."""
    models: tuple[Fitted, ...]

    def shapes(self) -> Shapes:
        return {"log_loss": (len(self.models),)}
