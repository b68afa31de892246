"""The content of results.json. The report is drawn from this alone.

A value that is withheld or undefined is null, and the `reasons` beside it say why under the value's name.
"""

from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from fedntcp_common.protocol.joining import Status
from fedntcp_common.variables import DoseConvention

Interval = tuple[float, float]
"""95%."""
Role = Literal["training", "external"]
StageName = Literal["external", "cross_validated", "held_out", "apparent"]
STAGES: tuple[StageName, ...] = get_args(StageName)
"""The most telling first."""


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class Confusion(Record):
    tp: int
    fp: int
    tn: int
    fn: int


class CalibrationGroup(Record):
    n: int
    events: int
    mean_risk: float
    observed: float
    observed_ci: Interval


class CalibrationCurve(Record):
    """Over the mean logit plus and minus two standard deviations."""

    shape: Literal["line", "spline"]
    predicted: list[float]
    observed: list[float]
    lower: list[float]
    upper: list[float]


class RocCurve(Record):
    """Its points are the boundaries of the released groups."""

    false_positive_rate: list[float]
    sensitivity: list[float]


class DecisionCurve(Record):
    """Net benefit, interpolated between the released groups."""

    threshold: list[float]
    model: list[float]
    treat_all: list[float]


class Metrics(Record):
    n: int | None = None
    events: int | None = None
    expected_events: float | None = None
    auc: float | None = None
    auc_se: float | None = None
    auc_ci: Interval | None = None
    brier: float | None = None
    brier_ci: Interval | None = None
    log_loss: float | None = None
    log_loss_ci: Interval | None = None
    oe_ratio: float | None = None
    oe_ratio_ci: Interval | None = None
    citl: float | None = None
    citl_se: float | None = None
    citl_ci: Interval | None = None
    slope: float | None = None
    slope_se: float | None = None
    slope_ci: Interval | None = None
    confusion: Confusion | None = None
    accuracy: float | None = None
    accuracy_ci: Interval | None = None
    sensitivity: float | None = None
    sensitivity_ci: Interval | None = None
    specificity: float | None = None
    specificity_ci: Interval | None = None
    precision: float | None = None
    precision_ci: Interval | None = None
    f1: float | None = None
    f1_ci: Interval | None = None
    calibration_curve: CalibrationCurve | None = None
    groups: list[CalibrationGroup] | None = None
    roc: RocCurve | None = None
    decision_curve: DecisionCurve | None = None
    reasons: dict[str, str] = Field(default_factory=dict)
    """A value's reason also holds for its `_se` and `_ci`."""

    def explain(self, reason: str, *names: str) -> "Metrics":
        """Give the reason for these values, or else for all that are null without one."""
        null = (name for name, value in self if value is None and not name.endswith(("_se", "_ci")))
        self.reasons = dict.fromkeys(names or null, reason) | self.reasons
        return self


class MetaAnalysis(Record):
    """Random effects by REML, with Hartung-Knapp intervals. `logit_auc` is on the logit scale throughout."""

    sites: list[str]
    estimate: float | None = None
    se: float | None = None
    ci: Interval | None = None
    tau2: float | None = None
    i2_percent: float | None = None
    q: float | None = None
    prediction_interval: Interval | None = None
    """For a new site, with k - 2 degrees of freedom."""
    reasons: dict[str, str] = Field(default_factory=dict)


class Quartiles(Record):
    minimum: float
    lower: float
    median: float
    upper: float
    maximum: float


class Repeats(Record):
    """Over the single repeats of a cross-validation, pooled. Null if more than half of their tables are withheld."""

    total: int
    released: int = 0
    accuracy: Quartiles | None = None
    sensitivity: Quartiles | None = None
    specificity: Quartiles | None = None
    reason: str | None = None


class Stage(Record):
    pooled: Metrics
    sites: dict[str, Metrics]
    meta: dict[Literal["logit_auc", "slope", "citl"], MetaAnalysis] = Field(default_factory=dict)
    subgroups: dict[str, dict[str, Metrics]] = Field(default_factory=dict)
    """By variable and level; pooled, and for one stage of each model."""
    repeats: Repeats | None = None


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


class FitDetails(Record):
    n: int | None = None
    events: int | None = None
    standard_errors: dict[str, float | None] | None = None
    log_likelihood: float | None = None
    preselected: list[str] | None = None
    steps: list[SelectionStep] | None = None
    left_out: list[str] = Field(default_factory=list)
    """Terms that the final model lacks, since it would have shown a few patients' values."""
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
    """Logistic fits that have no maximum, and were given a weak ridge penalty."""
    left_out: dict[str, int]
    """For each term of the final model, the fits that lack it: it is rare there, or follows from the others."""


_OptionalStage = Annotated[Stage | None, Field(exclude_if=lambda stage: stage is None)]


class ModelResult(FitDetails):
    kind: str
    learns: bool
    """False for a fixed model, whose `held_out` stage is simply its validation at the training sites."""
    endpoint: str
    dose: DoseConvention
    output: Literal["risk", "score"]
    definition: dict[str, Any]
    """The saved model's file, without its large arrays."""
    coefficients: dict[str, float] | None = None
    """Of a logistic equation, before any recalibration."""
    connectivity: int | None = None
    """Set where all the model's cluster predictors share one."""
    selected_share: dict[str, float] | None = None
    """Of the validation fits, the share that used each term."""
    validation_fits: ValidationFits | None = None
    apparent: _OptionalStage = None
    cross_validated: _OptionalStage = None
    held_out: _OptionalStage = None
    external: _OptionalStage = None

    def stages(self) -> dict[StageName, Stage]:
        """Those that ran, the most telling first."""
        return {name: stage for name in STAGES if (stage := getattr(self, name))}


class PairedTest(Record):
    """DeLong's test of the first model's AUC less the second's."""

    difference: float | None = None
    se: float | None = None
    ci: Interval | None = None
    z: float | None = None
    p_value: float | None = None
    reason: str | None = None


class Comparison(Record):
    stage: StageName
    first: str
    second: str
    pooled: PairedTest
    sites: dict[str, PairedTest]


class Summary(Record):
    """A variable in some patients: counts by level, or mean and standard deviation, or a reason for neither."""

    n: int | None = None
    counts: list[int] | None = None
    mean: float | None = None
    sd: float | None = None
    reason: str | None = None


class CohortRow(Record):
    variable: str
    dose: DoseConvention | None
    unit: str | None
    levels: list[str]
    """Empty for a continuous variable, which is tested by Mann-Whitney and not by chi-squared."""
    overall: Summary
    non_events: Summary
    events: Summary
    pools: dict[Role, Summary]
    sites: dict[str, Summary]
    p_value: float | None = None
    cohens_d: float | None = None
    """Events less non-events; of the second level's share for a variable with two."""
    spearman: float | None = None
    """With the outcome."""
    shift: dict[str, float | None] = Field(default_factory=dict)
    """Each site's standardised difference from the other training sites (from all others, if none trains)."""
    external_shift: float | None = None
    """The same for all external sites together."""
    reasons: dict[str, str] = Field(default_factory=dict)


class Correlations(Record):
    """Pooled Spearman correlations of the continuous variables."""

    variables: list[str]
    spearman: list[list[float | None]]


class CohortTable(Record):
    rows: list[CohortRow]
    correlations: Correlations | None = None
    reasons: dict[str, str] = Field(default_factory=dict)


class OrganAccuracy(Record):
    """Automatic contours beside a site's own. The errors are of the mean physical dose, automatic less clinical."""

    dice: Summary
    surface_distance_mm: Summary
    hausdorff95_mm: Summary
    mean_dose_error_gy: Summary
    absolute_dose_error_gy: Summary
    implausible: int | None
    """Null for a count from 1 to below `min_count`, and where Dice is withheld."""


class SegmentationResult(Record):
    parameters: int
    training_loss: list[float]
    contoured: dict[str, int]
    """For each organ, the contours that the network learnt from."""
    plausible_cc: dict[str, tuple[float, float]]
    sites: dict[str, dict[str, OrganAccuracy]]
    """By site and organ. At a training site the accuracy is apparent."""


class SiteResult(Record):
    role: Role
    status: Status | Literal["left out"]
    reason: str | None = None
    n: int | None = None
    events: int | None = None
    excluded: int | None = None
    exclusions: dict[str, int | None] = Field(default_factory=dict)
    """The counts are null where one of them is below `min_count`."""
    summed_fractions: int | None = None
    """At a site with status "full", null for a count from 1 to below `min_count`."""
    not_checked_by_phantom: list[str] = Field(default_factory=list)
    synthetic: bool = False
    min_count: int | None = None
    automatic_contours: dict[str, int | None] | None = None
    """For each organ, the patients whose contour is automatic. Null for a count from 1 to below `min_count`."""


class Pool(Record):
    sites: list[str]
    n: int | None
    events: int | None
    site_effect_cramers_v: float | None = None
    site_effect_p_value: float | None = None
    """Of the chi-squared test of outcome by site."""


class Caution(Record):
    """Something that limits what the results mean, in a sentence or two."""

    topic: Literal["site effect", "few events", "not validated", "case-control", "sites", "data", "source"]
    text: str
    model: str | None = None


class Results(Record):
    format: Literal[1] = 1
    software: str
    finished: datetime
    name: str
    fingerprint: str
    outcome: str
    """In plain words."""
    study: dict[str, Any]
    """Every setting, defaults included. `cross_validation` is the one that ran."""
    simulated: bool
    """The federation ran on one machine. The data may still be real."""
    synthetic: bool
    """Some site's data are made up."""
    phantom_checked: bool
    min_count: int
    rounds: int
    sites: dict[str, SiteResult]
    pools: dict[Role, Pool]
    cohort: CohortTable
    models: dict[str, ModelResult]
    comparisons: list[Comparison]
    cautions: list[Caution]
    segmentation: SegmentationResult | None = None
    """Only in a segmentation study, which has no events, cohort table or other model."""
