"""How well a model does in one stage."""

from typing import Literal

from pydantic import Field

from fedntcp_server.results.record import Interval, Record, StageName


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
    """From the mean risk of the lowest group of patients to that of the highest."""

    shape: Literal["line", "spline"]
    predicted: list[float]
    observed: list[float]
    lower: list[float]
    upper: list[float]


class RocCurve(Record):
    smoothed: bool = False
    """From the calibration curve and the distribution of risks. If not, it joins the released groups."""
    false_positive_rate: list[float]
    sensitivity: list[float]


class DecisionCurve(Record):
    """Net benefit over the range of the calibration curve. Only a smoothed one has a confidence band."""

    smoothed: bool = False
    threshold: list[float]
    model: list[float]
    lower: list[float] | None = None
    upper: list[float] | None = None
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
