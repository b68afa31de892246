"""Requests for NCA, support vector machines, nearest neighbours and random forests."""

from pydantic import PositiveInt

from fedntcp_common.io.wire import Array
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.svm import SvmBasis
from fedntcp_common.protocol.requests.base import Digest, Reply, Shapes, SummaryRequest, SumRequest
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_common.variables.inputs import Inputs


class BlockCentroids(Reply):
    """Means of small groups (block centroids): the patients are divided into small groups, called blocks. Their means
    are sent once, and no patient is in two blocks."""

    means: Array
    """The mean of each predictor in each block, rounded. A block has at least the minimum group size. If only one or
    two of its patients differ from the others, their values are hidden."""
    sizes: Array
    """The number of patients in each block."""
    shards: Array
    """The shard of each block. A shard is a fixed set of patients that stays together in cross-validation."""
    shard_outcomes: Array
    """The outcome of each shard. All patients of a shard have the same outcome."""
    fold_seed: Digest
    """A random number that decides which shards form each cross-validation fold."""


class Centroids(SummaryRequest[BlockCentroids]):
    kind = "centroids"
    reply = BlockCentroids
    trains = True
    describes_site = False

    inputs: tuple[Inputs, ...]
    """The study's `centroid_inputs`, less the rare terms."""


class MarginSums(Reply):
    """Sums for fitting models: how well support vector machines separate the outcomes, and how to improve them."""

    loss: Array
    """The sum of the patients' squared hinge losses, for each machine."""
    gradient: Array
    """The gradient of that sum. It is zero if it would depend on too few of the site's patients."""


class MarginStep(SumRequest[MarginSums]):
    kind = "margin_step"
    reply = MarginSums
    trains = True
    compact = True

    basis: SvmBasis
    dose: DoseConvention
    weights: Array
    """Shape (machines, features)."""
    patients: PositiveInt
    """Of the part, at all sites together."""

    @property
    def unit(self) -> float:
        """A site cuts its sums off here. A fit starts at a loss of about 1 a patient, so that step is undone anyway."""
        return 4.0 * self.patients

    def shapes(self) -> Shapes:
        return {"loss": self.weights.shape[:1], "gradient": self.weights.shape}


class ScoreMomentSums(Reply):
    """Sums for tuning models: how well candidate models separate the outcomes of the held-out patients."""

    patients: float
    """The number of patients."""
    events: float
    """The number of patients with the outcome."""
    sums: Array
    """The sum of each candidate's scores."""
    squares: Array
    """The sum of each candidate's squared scores."""
    event_sums: Array
    """The sum of each candidate's scores in the patients with the outcome."""


class ScoreMoments(SumRequest[ScoreMomentSums]):
    kind = "score_moments"
    reply = ScoreMomentSums
    trains = True

    models: tuple[Fitted, ...]

    def shapes(self) -> Shapes:
        return dict.fromkeys(("sums", "squares", "event_sums"), (len(self.models),))
