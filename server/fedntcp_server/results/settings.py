"""The study's settings as results.json holds them, with their types."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.outcomes.endpoint import Endpoint
from fedntcp_common.segmentation.model import Contouring, SegmentationSpec
from fedntcp_common.study.toxicity import AnySpec, CrossValidation
from fedntcp_common.variables.declarations import Variable


class RecordedSettings(BaseModel):
    """Those that the report tells of. The study has run, so it need not pass the checks on a study file again."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)

    outcome: str | Endpoint | None
    include: tuple[str, ...] = ()
    models: dict[str, AnySpec]
    segmentation: SegmentationSpec | None
    contours: Contouring | None
    cross_validation: CrossValidation | None
    inner_folds: int
    threshold: float
    design: Literal["cohort", "case-control"]
    prevalence: float | None
    subgroups: tuple[str, ...]
    variables: dict[str, Variable]
    features: FeatureDefinition
    missing: Literal["exclude", "impute"] = "exclude"
    imputations: int = 20
