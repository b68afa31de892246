"""Requests for NCA, support vector machines, nearest neighbours and random forests."""

from fedntcp_common.io.wire import Array
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.svm import SvmBasis
from fedntcp_common.protocol.requests.base import Digest, Reply, Shapes, SummaryRequest, SumRequest
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Inputs


class BlockCentroids(Reply):
    """The mean predictors of blocks of patients. They leave once, and no patient is in two blocks."""

    means: Array
    """Each block's mean of each predictor, rounded. A block has at least the site's smallest releasable count of
    patients. Where only one or two of them differ from the others, their values are not shown."""
    sizes: Array
    """The number of patients in each block."""
    shards: Array
    """The shard that each block lies in. Folds are made of whole shards."""
    shard_outcomes: Array
    """The outcome that each shard's patients share."""
    fold_seed: Digest
    """A random number that settles which shards form each fold."""


class Centroids(SummaryRequest[BlockCentroids]):
    kind = "centroids"
    reply = BlockCentroids
    trains = True
    describes_site = False

    inputs: tuple[Inputs, ...]
    """The study's `centroid_inputs`, less the rare terms."""


class MarginSums(Reply):
    """How far some support vector machines are from separating the outcomes, and how to improve them."""

    loss: Array
    """The sum of the patients' squared hinge losses, for each machine."""
    gradient: Array
    """Its gradient; zero if too few of the site's patients carry the weight."""


class MarginStep(SumRequest[MarginSums]):
    kind = "margin_step"
    reply = MarginSums
    trains = True

    basis: SvmBasis
    dose: DoseConvention
    weights: Array
    """Shape (machines, features)."""

    def shapes(self) -> Shapes:
        return {"loss": self.weights.shape[:1], "gradient": self.weights.shape}


class ScoreMomentSums(Reply):
    """How well the scores of some candidate models part the outcomes in a held-out fold."""

    patients: float
    """The number of patients."""
    events: float
    """How many had the outcome."""
    sums: Array
    """The sum of each candidate's scores."""
    squares: Array
    """The sum of their squares."""
    event_sums: Array
    """Their sum over those with the outcome."""


class ScoreMoments(SumRequest[ScoreMomentSums]):
    kind = "score_moments"
    reply = ScoreMomentSums
    trains = True

    models: tuple[Fitted, ...]

    def shapes(self) -> Shapes:
        return dict.fromkeys(("sums", "squares", "event_sums"), (len(self.models),))
