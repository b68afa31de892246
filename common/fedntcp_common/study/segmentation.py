"""A segmentation study: it trains a network that draws organs, and has no outcome and no toxicity model."""

from functools import cached_property
from typing import Any, Literal

from pydantic import Field, SerializationInfo, SerializerFunctionWrapHandler, model_serializer, model_validator

from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.settings import Name, Settings
from fedntcp_common.io.wire import digest, encode
from fedntcp_common.segmentation.model import SegmentationSpec
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.study.privacy import StudyPrivacy

_STORED_FORM: dict[str, Any] = {
    "format": ...,
    "name": ...,
    "outcome": None,
    "models": {},
    "segmentation": ...,
    "contours": None,
    "external_sites": ...,
    "leave_one_site_out": False,
    "cross_validation": None,
    "inner_folds": 5,
    "seed": ...,
    "threshold": 0.5,
    "design": "cohort",
    "prevalence": None,
    "subgroups": [],
    "describe": [],
    "variables": {},
    "features": {"alpha_beta_gy": 3.0, "cluster_grid_mm": 2.0},
    "privacy": ...,
}
"""Format 1 stores both types of study with the same keys. A change here would change every fingerprint."""
_UNUSED = {key: value for key, value in _STORED_FORM.items() if value is not ...}


class SegmentationStudy(Settings):
    format: Literal[1] = 1
    name: Name
    segmentation: SegmentationSpec
    external_sites: tuple[Name, ...] = ()
    seed: int = Field(default=0, ge=0, lt=2**32)
    privacy: StudyPrivacy = Field(default_factory=StudyPrivacy)

    @cached_property
    def fingerprint(self) -> str:
        """Covers every setting, defaults included, and nothing of the file's layout or comments."""
        return digest(encode(self))

    @cached_property
    def needs(self) -> DataNeeds:
        return DataNeeds(None, (), {}, FeatureDefinition(), segmentation=self.segmentation.layout)

    @property
    def outcome_in_words(self) -> str:
        return f"contours of {', '.join(self.segmentation.organs)}"

    def trains_at(self, site: str) -> bool:
        return site not in self.external_sites

    @model_validator(mode="before")
    @classmethod
    def _without_unused_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        for key, default in _UNUSED.items():
            value = table.get(key, default)
            if (default | value if isinstance(default, dict) and isinstance(value, dict) else value) != default:
                raise ValueError(
                    f"{key}: a study with [segmentation] only trains that network. Move it to another study"
                )
        return {key: value for key, value in table.items() if key not in _UNUSED}

    @model_serializer(mode="wrap")
    def _in_stored_form(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        return dump(self) if info.exclude_defaults else _STORED_FORM | dump(self)
