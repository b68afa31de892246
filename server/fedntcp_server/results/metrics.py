"""How well a model does in one stage."""

from typing import Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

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
    observed_risk: float | None = None
    observed_risk_ci: Interval | None = None
    c_index: float | None = None
    c_index_se: float | None = None
    c_index_ci: Interval | None = None
    """These are for a time to event only. `events` are then those by the horizon."""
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

    @model_serializer(mode="wrap")
    def _only_what_applies(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        applies = self.n is None or self.observed_risk is not None
        return {
            key: own for key, own in serialize(self).items() if applies or not key.startswith(("observed_", "c_index"))
        }

    def explain(self, reason: str, *names: str) -> "Metrics":
        """Give the reason for these values, or else for all that are null without one."""
        null = (
            name for name, value in self.model_dump().items() if value is None and not name.endswith(("_se", "_ci"))
        )
        self.reasons = dict.fromkeys(names or null, reason) | self.reasons
        return self


class MetaAnalysis(Record):
    """Random effects by REML, with Hartung-Knapp intervals. Its name says if it is on the logit or log scale."""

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


class IncidenceCurve(Record):
    """Aalen-Johansen's estimate, which is 1 less Kaplan-Meier's where nothing competes. It starts at zero."""

    time: list[float]
    risk: list[float]
    risk_ci: list[Interval]
    at_risk: list[int]
    """Each site rounds its number to a multiple of `min_count`."""


class RiskGroupCurve(IncidenceCurve):
    n: int
    mean_risk: float
    """As the model predicts it, at the horizon."""


class Incidence(Record):
    """Of the sites of one role that were followed to the horizon."""

    pooled: IncidenceCurve
    sites: dict[str, IncidenceCurve]


MetaName = Literal["logit_auc", "slope", "citl", "log_oe_ratio", "logit_c_index"]


class Stage(Record):
    pooled: Metrics
    sites: dict[str, Metrics]
    meta: dict[MetaName, MetaAnalysis] = Field(default_factory=dict)
    subgroups: dict[str, dict[str, Metrics]] = Field(default_factory=dict)
    """By variable and level; pooled, and for one stage of each model."""
    repeats: Repeats | None = None
    grades: dict[str, "Stage"] = Field(default_factory=dict)
    """Of an ordinal model: the same at each other grade or worse, at the sites that have enough patients for it."""
    incidence: list[RiskGroupCurve] = Field(default_factory=list)
    """By predicted risk, lowest first; for one stage of each model."""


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
