"""A whole study."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from pydantic import Field

from fedntcp_common.io.wire import DESCRIPTION
from fedntcp_server.results.cohort import CohortTable, Pool, SiteResult, Summary
from fedntcp_server.results.metrics import Comparison, Incidence
from fedntcp_server.results.models import ModelResult
from fedntcp_server.results.record import Record, Role
from fedntcp_server.results.settings import RecordedSettings
from fedntcp_server.results.survey import Survey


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
    plausible_cc: dict[str, tuple[float, float]]
    sites: dict[str, dict[str, OrganAccuracy]]
    """By site and organ. At a training site the accuracy is apparent."""


class Caution(Record):
    """Something that limits what the results mean, in a sentence or two."""

    topic: Literal["site effect", "few events", "not validated", "case-control", "sampling", "sites", "data", "source"]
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
    failed_models: dict[str, str] = Field(default_factory=dict)
    """Why each of the study's other models could not be fitted."""
    comparisons: list[Comparison]
    incidence: dict[Role, Incidence] = Field(default_factory=dict)
    cautions: list[Caution]
    survey: Survey | None = None
    """Only in a study without models."""
    segmentation: SegmentationResult | None = None
    """Only in a segmentation study, which has no events, cohort table or other model."""

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        brief = dict(super().__repr_args__())
        shown = ("name", "outcome", "software", "sites", "models", "failed_models", "segmentation", "cautions")
        return ((name, brief[name]) for name in shown if name in brief)

    @cached_property
    def settings(self) -> RecordedSettings:
        """`study`, with types. Its models have no arrays, so they cannot predict."""
        return RecordedSettings.model_validate(self.study, context=DESCRIPTION)

    @property
    def is_from_first_version(self) -> bool:
        """Some methods have changed since, and a rebuilt report must describe those that were used."""
        return self.software == "fedntcp 0.1.0"
