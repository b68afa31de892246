"""The study file, which holds a study of either type."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Discriminator, Tag

from fedntcp_common.io.settings import read_toml, validate_settings
from fedntcp_common.study.segmentation import SegmentationStudy
from fedntcp_common.study.toxicity import ToxicityStudy


def _type_of(study: Any) -> str:
    table = study.get("segmentation") if isinstance(study, dict) else getattr(study, "segmentation", None)
    return "toxicity" if table is None else "segmentation"


Study = Annotated[
    Annotated[ToxicityStudy, Tag("toxicity")] | Annotated[SegmentationStudy, Tag("segmentation")],
    Discriminator(_type_of),
]
"""`study.segmentation is None` tells which it is, to the type checker too."""


def read_study(path: Path) -> Study:
    table = read_toml(path)
    if "segmentation" in table:
        return validate_settings(table, SegmentationStudy, path)
    return validate_settings(table, ToxicityStudy, path)
