"""Requests that apply models at the sites and measure how well they do. The predictions stay at the site."""

from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from fedntcp_common.io.wire import Array, Message, digest, encode
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.protocol.requests.base import Digest, Part, Reply, Shapes, SummaryRequest, SumRequest
from fedntcp_common.statistics.calibration import CalibrationBasis, CalibrationFit
from fedntcp_common.variables.declarations import SetAside

NAME_LENGTH = 32
ScoreUse = Literal["validation", "recalibration", "ranking", "isotonic"]
"""The last two are of a published model as it is, in a study that updates it."""


class Scorer(Message):
    part: Part
    model: Fitted


class Done(Reply):
    """Confirmations without data: the site has applied a model. The predicted risks stay at the site."""


class Score(SummaryRequest[Done]):
    """The site keeps each patient's mean risk, over the scorers that cover the patient, under `name`."""

    kind = "score"
    reply = Done
    describes_site = False

    name: Digest = "0" * NAME_LENGTH
    model: str = ""
    """Its name in the study."""
    use: ScoreUse = "validation"
    recalibrates: Part | None = None
    """The training patients whose recalibration these scores are for. No other request can read them."""
    scorers: tuple[Scorer, ...]
    earlier: tuple[Digest, ...] = ()
    """Kept scores that count as further scorers."""
    for_ranking: bool = False
    """The site also keeps each scorer's logits of all its patients, to rank the covered ones among."""
    repeats: int = Field(default=0, ge=0, le=100)
    """The site also keeps each of so many repeats of a cross-validation by itself."""
    grade: int | None = None
    """The risk is that of this grade or worse, in place of the study's `min_grade`."""

    def named(self) -> Self:
        """With the digest of all else as its name, so that a name means the same scores at every site."""
        name = digest(encode(self.model_copy(update={"name": "0" * NAME_LENGTH})))[:NAME_LENGTH]
        return self.model_copy(update={"name": name})


def repeat_name(name: str, repeat: int) -> str:
    return f"{name}{repeat:02x}"


def is_repeat_name(name: str) -> bool:
    return len(name) > NAME_LENGTH


class Subgroup(Message):
    """One level of a variable that the study declares under `subgroups`."""

    variable: str
    level: int
    set_aside: SetAside = "nobody"


class Scores(Message):
    """Logits that the sites keep."""

    name: Digest
    subgroup: Subgroup | None = None

    @property
    def key(self) -> str:
        return f"{self.name}/{self.subgroup.variable}/{self.subgroup.level}" if self.subgroup else self.name


class ScoreSums(Reply):
    """Model performance: the sums for the Brier score, the log loss and the ratio of observed to expected events. All
    except the counts are rounded."""

    patients: float
    """The number of patients."""
    events: float
    """The number of patients with the outcome."""
    risk: Array
    """The sum of the predicted risks, and of their squares."""
    logit: Array
    """The sum of the logits (log odds) of the risks, and of their squares."""
    brier: Array
    """The sum of the squared prediction errors, and of their squares."""
    log_loss: Array
    """The sum of the log losses, and of their squares."""
    event_logit: float
    """The sum of the logits of the patients with the outcome."""


class ScoreTotals(SumRequest[ScoreSums]):
    kind = "score_totals"
    reply = ScoreSums
    returned = "to its pool"
    SHAPES: ClassVar[Shapes] = dict.fromkeys(("risk", "logit", "brier", "log_loss"), (2,))

    scores: Scores

    def shapes(self) -> Shapes:
        return self.SHAPES


class HorizonSums(Reply):
    """Model performance: the further sums for a time to event. All but the count are rounded."""

    events: float
    """The number of patients with an event by the horizon."""
    observed: Array
    """The number that complete follow-up would have shown, and a sum of squares for its error."""
    residual_squares: float
    """A sum of squares for the error of O:E."""
    unfollowed: float
    """About how many patients of a subgroup have nobody like them who was followed to the horizon."""
    slope: Array
    """The calibration slope times its precision, and that precision."""
    c_index: Array
    """The C index times the number of patients, that number, and the variance of the product."""


class HorizonTotals(SumRequest[HorizonSums]):
    kind = "horizon_totals"
    reply = HorizonSums

    scores: Scores
    ranked_by: Digest

    def shapes(self) -> Shapes:
        return {"observed": (2,), "slope": (2,), "c_index": (3,)}


class Performance(Message):
    sums: ScoreSums
    auc: float
    auc_se: float
    calibration: tuple[CalibrationFit, ...]
    group_logits: tuple[float, ...]
    horizon: HorizonSums | None = None


class SitePerformance(Reply):
    """Model performance: the discrimination and calibration of one model at this site."""

    performance: Performance | None
    """The sums for the Brier score, the log loss and the ratio of observed to expected events; the AUC and its standard
    error; the calibration intercept, slope and, with enough events, curve; and the mean logit of the risk in groups of
    equal size. All except the counts are rounded. Nothing is sent if the model gives so few different risks that a
    small count could be worked out."""


class MeasureSite(SummaryRequest[SitePerformance]):
    kind = "measure_site"
    reply = SitePerformance

    name: Digest
    ranked_by: Digest | None = None
    """Other scores that give the AUC."""


class ResidualSums(Reply):
    """Model performance: the sums for a pooled calibration curve."""

    residuals: Array
    """For each of the curve's one to three coefficients, a weighted sum of outcome minus predicted risk, rounded."""
    products: Array = Field(default_factory=lambda: np.zeros((0, 0)))
    """For a time to event, the rounded sums of their products, which give the curve's error."""


class CalibrationResiduals(SumRequest[ResidualSums]):
    kind = "calibration_residuals"
    reply = ResidualSums

    scores: Scores
    basis: CalibrationBasis
    coefficients: Array
    directions: Array
    """They turn the basis into uncorrelated columns, each with an information of about one for each patient."""
    weighted: bool = False
    """The outcome is a time to event."""

    def shapes(self) -> Shapes:
        return {"residuals": (self.basis.columns,), "products": (self.basis.columns * self.weighted,) * 2}


class RecalibrationTotals(SumRequest[ScoreSums]):
    """Of the scores that a model is recalibrated on. They give the fit's start."""

    kind = "recalibration_totals"
    reply = ScoreSums
    trains = True
    returned = "to its pool"

    model: str
    scores: Digest

    def shapes(self) -> Shapes:
        return ScoreTotals.SHAPES


class VouchingSums(Reply):
    """Patient counts: with them, the training sites confirm to the external sites which model they fitted."""

    patients: float
    """The number of patients."""
    events: float
    """The number of patients with the outcome."""


class Vouch(SumRequest[VouchingSums]):
    """Its total has a valid tag only if every training site answered."""

    kind = "vouch"
    reply = VouchingSums
    trains = True
    returned = "to all"

    model: str
    fitted: Fitted
