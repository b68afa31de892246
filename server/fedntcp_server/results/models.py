"""A model, and how it was fitted."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from fedntcp_common.io.wire import DESCRIPTION
from fedntcp_common.models.model_file import ModelFile
from fedntcp_common.variables.declarations import DoseConvention
from fedntcp_server.results.metrics import Stage
from fedntcp_server.results.record import STAGES, Interval, Record, StageName


class SelectionStep(Record):
    predictor: str
    p_value: float
    aic: float


Candidate = dict[str, float | str]


class Tuning(Record):
    """Each candidate's mean loss in the inner cross-validation. A Brier score is after a linear calibration."""

    candidates: list[Candidate]
    measure: Literal["log loss", "Brier score"] = "log loss"
    loss: list[float | None]
    chosen: int


class NcaDetails(Record):
    penalties: list[float]
    loss: list[float]
    """The cross-validated mean squared error of each penalty; empty if there is only one."""
    chosen: int
    tolerance: float
    weights: dict[str, float]
    selected: list[str]


class NetworkFit(Record):
    """How a network was trained. The lists have one value for each round that ran."""

    description: str
    parameters: int
    settings: dict[str, float]
    """Those that a grid search can choose."""
    oversampling: float
    """How often an epoch showed each event. The model's risks are corrected for it."""
    validation_patients: int
    """Set aside for early stopping, and so not among the model's `n`."""
    epochs: list[int]
    training_loss: list[float]
    """With dropout, augmentation and oversampling."""
    validation_loss: list[float | None]
    kept_round: int
    """Counted from 1."""


class AssumptionTest(Record):
    """Score tests of whether the effects change with time, or from grade to grade. A small p says that they do."""

    name: str
    p_value: float
    terms: dict[str, float]


class CompetingFit(Record):
    """The cause-specific model of the competing event. With a ridge it has no standard errors."""

    coefficients: dict[str, float]
    standard_errors: dict[str, float | None]
    ridge: float


TestKind = Literal[
    "non-linearity", "interaction", "added to offset", "nested model", "univariable", "revision", "dose response"
]


class EffectTest(Record):
    """Of a model against a smaller one. A small p says that the larger fits better."""

    kind: TestKind
    of: str | None
    """The predictor, the smaller model or the closed test's candidate. None stands for all terms of the kind."""
    method: Literal["likelihood ratio", "Wald"]
    chi2: float
    df: int
    p_value: float


class UnivariableEffect(Record):
    predictor: str
    coefficients: dict[str, float] = Field(default_factory=dict)
    standard_errors: dict[str, float | None] = Field(default_factory=dict)
    test: EffectTest | None = None
    reason: str | None = None
    """Why something is missing."""


class Update(Record):
    """Of a published model. The new logit is the intercept plus the slope times the old one."""

    method: Literal["original", "intercept", "platt", "revision"]
    intercept: float | None = None
    intercept_ci: Interval | None = None
    slope: float | None = None
    slope_ci: Interval | None = None
    tests: list[EffectTest] = Field(default_factory=list)
    """The closed test's, in order."""


class LkbFit(Record):
    intervals: dict[str, tuple[float | None, float | None]]
    """95%, by profile likelihood. An end is None where the data set no limit."""
    n_is: Literal["given", "determined", "not determined"]
    geud_mean_gy: float
    geud_sd_gy: float


def _unused(value: object) -> bool:
    return not value


class FitDetails(Record):
    n: int | None = None
    events: int | None = None
    standard_errors: dict[str, float | None] | None = None
    missing_information: dict[str, float] | None = None
    """The share of each coefficient's variance that is due to imputation."""
    thresholds: list[float] | None = None
    """Of an ordinal model, lowest first. The grades that they lead up to are in the model's definition."""
    threshold_standard_errors: list[float | None] | None = None
    assumption: AssumptionTest | None = None
    competing: CompetingFit | None = None
    log_likelihood: float | None = None
    preselected: list[str] | None = None
    steps: list[SelectionStep] | None = None
    left_out: list[str] = Field(default_factory=list)
    """Terms that the final model lacks, since it would have shown a few patients' values."""
    lasso: float | None = Field(default=None, exclude_if=_unused)
    offset: dict[str, float] | None = Field(default=None, exclude_if=_unused)
    """The share of each coefficient that was fixed."""
    tests: list[EffectTest] = Field(default_factory=list, exclude_if=_unused)
    univariable: list[UnivariableEffect] = Field(default_factory=list, exclude_if=_unused)
    update: Update | None = Field(default=None, exclude_if=_unused)
    lkb: LkbFit | None = Field(default=None, exclude_if=_unused)
    nca: NcaDetails | None = None
    tuning: Tuning | None = None
    network: NetworkFit | None = None
    reasons: dict[str, str] = Field(default_factory=dict)


class ValidationFits(Record):
    """The fits behind cross-validation and leave-one-site-out, and how many were not made like the final one."""

    total: int
    failed: int
    """A repeat of a cross-validation with such a fit is not used."""
    penalised: int
    """Fits that have no maximum, and were given a weak ridge penalty."""
    left_out: dict[str, int]
    """For each term of the final model, the fits that lack it: it is rare there, or follows from the others."""


_OptionalStage = Annotated[Stage | None, Field(exclude_if=lambda stage: stage is None)]


class ModelResult(FitDetails):
    kind: str
    learns: bool
    """False for a fixed model, whose `held_out` stage is its external validation at the training sites."""
    endpoint: str
    dose: DoseConvention
    output: Literal["risk", "score"]
    definition: dict[str, Any]
    """The saved model's file, without its large arrays."""
    coefficients: dict[str, float] | None = None
    """Of a regression's equation, before any recalibration."""
    connectivity: int | None = None
    """Set where all the model's cluster predictors share one."""
    selected_share: dict[str, float] | None = None
    """Of the validation fits, the share that used each term."""
    validation_fits: ValidationFits | None = None
    apparent: _OptionalStage = None
    cross_validated: _OptionalStage = None
    held_out: _OptionalStage = None
    external: _OptionalStage = None

    @cached_property
    def saved(self) -> ModelFile:
        """`definition`, with types. It has no arrays, so it cannot predict."""
        return ModelFile.model_validate(self.definition, context=DESCRIPTION)

    def stages(self) -> dict[StageName, Stage]:
        """Those that ran, the most independent first."""
        return {name: stage for name in STAGES if (stage := getattr(self, name))}
