"""What a study without models finds."""

from typing import Literal

from fedntcp_server.results.record import Record

Availability = Literal["complete", "partial", "absent", "not counted"]
"""For all of a site's patients, for some, or for none. A site with too few patients only says what is absent."""


class SupportedModel(Record):
    """By Riley's criteria against overfitting."""

    auc: float | None
    """The assumed strength of the model. Null for Riley's default: 15% of the largest possible R²."""
    r2: float
    """Cox-Snell."""
    parameters: int
    """The most candidate terms, without the intercept."""


class ValidationPrecision(Record):
    """For a calibrated model with this AUC. Both tables have the keys `oe_ratio`, `auc` and `slope`."""

    auc: float
    widths: dict[str, float]
    """Of the 95% intervals that the cohort would give."""
    patients_needed: dict[str, int]
    """For widths of 0.2, 0.1 and 0.2."""


class SampleSize(Record):
    """Of the sites that report their events. Patients with missing values count, as they do with imputation."""

    sites: list[str]
    n: int
    events: int


class Development(SampleSize):
    models: list[SupportedModel]
    patients_for_overall_risk: int
    """To estimate it within 0.05."""


class Validation(SampleSize):
    precision: list[ValidationPrecision]


class Survey(Record):
    variables: dict[str, dict[str, Availability]]
    """By variable and site. It includes a column of the outcome or of `include` that some site lacks."""
    organs: dict[str, dict[str, Availability]]
    """By organ and site: as for the organ's best recorded dose feature."""
    sites_to_group: list[str]
    """Those with too few events or non-events to take part alone."""
    sites_without_patients: list[str]
    """Those with no eligible patient who has an outcome, as where a column for either is absent."""
    development: Development | None
    """Without the study's external sites. Null where no such site reports its events."""
    validation: Validation | None
    """At the study's external sites or, if it names none, at all."""
