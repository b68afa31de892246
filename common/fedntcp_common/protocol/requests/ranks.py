"""Requests for pooled rank statistics. No outcome is ever counted by bin."""

import numpy as np
from pydantic import Field, PositiveFloat

from fedntcp_common.io.wire import Array, Message
from fedntcp_common.protocol.masking import COMPACT
from fedntcp_common.protocol.requests.base import Part, Reply, Shapes, SumRequest
from fedntcp_common.protocol.requests.scoring import Scores
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.statistics.ranks import HISTOGRAM_BINS, HISTOGRAM_EDGES
from fedntcp_common.variables.declarations import DoseConvention, SetAside


class Column(Message):
    """A term, in the patients who have a value of it."""

    term: str
    dose: DoseConvention
    set_aside: SetAside = "nobody"
    imputed: bool = Field(default=False, exclude_if=lambda imputed: not imputed)
    """In all patients, for selecting predictors in a study that imputes."""


class RankTable(Message):
    """A term's ranks among the patients of `among`. Each site works them out from the total of `counted`."""

    of: Column
    among: Part
    edges: Array

    def counted(self) -> "CountBins":
        return CountBins(part=self.among, of=self.of, edges=self.edges)


class BinCounts(Reply):
    """Histograms: the distribution of a predictor or of predicted risks, for both outcomes together."""

    counts: Array
    """The number of patients in each bin. A bin can hold a single patient."""


class Histogram(SumRequest[BinCounts]):
    kind = "histogram"
    reply = BinCounts
    compact = True

    of: Scores | Column
    centre: float
    scale: PositiveFloat

    @property
    def unit(self) -> float:
        """One step is then one patient."""
        return float(2**COMPACT.fraction_bits)

    def edges(self) -> Floats:
        return np.asarray(self.centre + self.scale * HISTOGRAM_EDGES)

    def shapes(self) -> Shapes:
        return {"counts": (HISTOGRAM_BINS,)}


class CountBins(SumRequest[BinCounts]):
    """In bins that the coordinator has merged. The sites get this total back, and never that of a `Histogram`."""

    kind = "count_bins"
    reply = BinCounts
    returned = "to its pool"

    of: Column
    edges: Array

    def shapes(self) -> Shapes:
        return {"counts": (len(self.edges) + 1,)}


class RankMomentSums(Reply):
    """Rank correlations: the sums for Spearman correlations and Mann-Whitney tests. They are rounded, unless they are
    used to select predictors."""

    patients: float
    """The number of patients."""
    events: float
    """The number of patients with the outcome."""
    sums: Array
    """The sum of the ranks of each predictor. Patients are ranked over all sites."""
    squares: Array
    """The sum of the squared ranks of each predictor."""
    event_sums: Array
    """The sum of the ranks of each predictor in the patients with the outcome."""
    products: Array
    """For some predictors, the sum of their ranks times the ranks of each predictor."""


class RankMoments(SumRequest[RankMomentSums]):
    """Over the patients who have a value of every term."""

    kind = "rank_moments"
    reply = RankMomentSums

    ranks: tuple[RankTable | Column, ...]
    """A lone site ranks the terms itself, since its histogram would have no mask."""
    rows: tuple[int, ...] = ()
    """The predictors to multiply with all."""
    patients: int = 0
    """In the part, over all its sites. It bounds the number of rows."""
    by_outcome: bool = True
    """Without it, the sums over those with the outcome are zero."""

    def shapes(self) -> Shapes:
        columns = len(self.ranks)
        return {"products": (len(self.rows), columns)} | dict.fromkeys(("sums", "squares", "event_sums"), (columns,))


class DescribeRanks(RankMoments):
    """The same for the cohort table, and so rounded. Only a study that selects predictors can ask for exact sums."""

    kind = "describe_ranks"
