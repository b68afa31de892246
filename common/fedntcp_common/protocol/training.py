"""Requests that fit and tune models."""

from fedntcp_common.models.base import Inputs
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.protocol.request import R, Reply, Shapes, SumRequest
from fedntcp_common.protocol.wire import Array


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

    inputs: Inputs
    outcome: bool | None = None
    """Only the patients with this outcome."""

    def shapes(self) -> Shapes:
        return dict.fromkeys(("sums", "squares"), (len(self.inputs.terms),))


class LikelihoodSums(Reply):
    """How well some coefficients of a logistic regression fit, and how to improve them."""

    log_likelihood: float
    """The sum of the patients' log-likelihoods."""
    score: Array
    """Its gradient: one sum for each coefficient."""
    information: Array
    """A weighted sum of the products of each pair of predictors; zero if too few patients carry the weight."""
    withheld: float
    """One if the site withheld that matrix, else zero."""


def likelihood_shapes(columns: int, information: bool) -> Shapes:
    return {"score": (columns,), "information": (columns, columns) if information else (0, 0)}


class DesignRequest(SumRequest[R]):
    """About a design matrix: a column for the intercept, then one for each standardised term."""

    trains = True

    inputs: Inputs
    centres: Array
    scales: Array
    patients: int
    """In the part, over all its sites. No site can count them itself."""


class LogisticStep(DesignRequest[LikelihoodSums]):
    kind = "logistic_step"
    reply = LikelihoodSums

    coefficients: Array
    information: bool

    def shapes(self) -> Shapes:
        return likelihood_shapes(1 + len(self.inputs.terms), self.information)


class SketchSums(Reply):
    """Random mixtures of all the training patients of a fit, which show whether a predictor follows from others."""

    mixtures: Array
    """For each mixture, the sum of each predictor, with a secret random weight for each patient and no outcome."""


class Sketch(DesignRequest[SketchSums]):
    """It has the rank of the design. Unlike the information, two sketches cannot be subtracted."""

    kind = "sketch"
    reply = SketchSums

    def shapes(self) -> Shapes:
        columns = 1 + len(self.inputs.terms)
        return {"mixtures": (columns + 1, columns)}


class LossSums(Reply):
    """How well each of some candidate models predicts a held-out fold."""

    log_loss: Array
    """The sum of the patients' log losses, for each candidate."""


class Loss(SumRequest[LossSums]):
    kind = "loss"
    reply = LossSums
    trains = True

    models: tuple[Fitted, ...]

    def shapes(self) -> Shapes:
        return {"log_loss": (len(self.models),)}
