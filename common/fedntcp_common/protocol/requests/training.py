"""Requests that fit and tune models."""

from fedntcp_common.io.wire import Array
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.protocol.requests.base import Reply, Shapes, SumRequest
from fedntcp_common.variables.inputs import Inputs


class MomentSums(Reply):
    """Means and standard deviations: the sums that are used to standardise the predictors before a fit."""

    patients: float
    """The number of patients."""
    events: float
    """The number of patients with the outcome."""
    sums: Array
    """The sum of each predictor."""
    squares: Array
    """The sum of the squares of each predictor."""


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
    """Sums for tuning models: how well candidate models predict the patients who were held out of their fit."""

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
