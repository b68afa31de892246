"""Requests that apply models at the sites and measure how well they do. The predictions stay at the site."""

from typing import ClassVar

from pydantic import Field

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.protocol.request import Digest, Part, Reply, Shapes, SummaryRequest, SumRequest
from fedntcp_common.protocol.training import LikelihoodSums, likelihood_shapes
from fedntcp_common.protocol.wire import Array, Message
from fedntcp_common.statistics.calibration import CalibrationBasis, CalibrationFit
from fedntcp_common.variables import SetAside


class Scorer(Message):
    part: Part
    model: Fitted


class Done(Reply):
    """An empty acknowledgement."""


class Score(SummaryRequest[Done]):
    """The site keeps each patient's mean risk, over the scorers that cover the patient, under `name`."""

    kind = "score"
    reply = Done
    describes_site = False

    name: Digest
    scorers: tuple[Scorer, ...]
    earlier: dict[str, tuple[Digest, ...]] = Field(default_factory=dict)
    """By site, kept scores that count as further scorers."""
    repeats: int = Field(default=0, ge=0, le=100)
    """The site also keeps each of so many repeats of a cross-validation by itself."""


def repeat_name(name: str, repeat: int) -> str:
    return f"{name}{repeat:02x}"


class Subgroup(Message):
    """One level of a variable that the study declares under `subgroups`."""

    variable: str
    level: int
    set_aside: SetAside = "nobody"


class Scores(Message):
    """Logits that the sites keep."""

    name: Digest
    subgroup: Subgroup | None = None


class ScoreSums(Reply):
    """The sums behind Brier score, log loss, O:E and their intervals."""

    patients: float
    """The number of patients."""
    events: float
    """How many had the outcome."""
    risk: Array
    """The sum of the predicted risks, and of their squares."""
    logit: Array
    """The same for the logits of the risks."""
    brier: Array
    """The same for the squared errors."""
    log_loss: Array
    """The same for the log losses."""
    event_risk: float
    """The sum of the risks of those with the outcome."""
    event_logit: float
    """The sum of their logits."""


class ScoreTotals(SumRequest[ScoreSums]):
    kind = "score_totals"
    reply = ScoreSums
    SHAPES: ClassVar[Shapes] = dict.fromkeys(("risk", "logit", "brier", "log_loss"), (2,))

    scores: Scores

    def shapes(self) -> Shapes:
        return self.SHAPES


class Performance(Message):
    sums: ScoreSums
    auc: float
    auc_variance: float
    calibration: tuple[CalibrationFit, ...]


class SitePerformance(Reply):
    """How well one model does at this site."""

    performance: Performance | None
    """The sums behind Brier score, log loss and O:E; the AUC and its variance; calibration intercept and slope (and a
    spline where events allow). Withheld if the model gives so few different risks that a small count would follow."""


class MeasureSite(SummaryRequest[SitePerformance]):
    kind = "measure_site"
    reply = SitePerformance

    name: Digest


class SiteComparison(Reply):
    """How two models' AUCs differ at this site."""

    variance: float
    """The variance of the difference."""


class CompareAtSite(SummaryRequest[SiteComparison]):
    kind = "compare_at_site"
    reply = SiteComparison

    first: Digest
    second: Digest


class CalibrationStep(SumRequest[LikelihoodSums]):
    kind = "calibration_step"
    reply = LikelihoodSums

    scores: Scores
    basis: CalibrationBasis
    coefficients: Array

    def shapes(self) -> Shapes:
        return likelihood_shapes(self.basis.columns)
