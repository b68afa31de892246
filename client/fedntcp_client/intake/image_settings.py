"""The keys of a site file that steer how its images are read."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fedntcp_common.settings import RelativePath, Settings

DoseUnit = Literal["Gy", "cGy"]


def _as_list(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


class ImageSettings(Settings):
    """The `[imaging]` table of a site file."""

    roi_names: dict[str, Annotated[tuple[str, ...], BeforeValidator(_as_list)]] = Field(default_factory=dict)
    """A structure's ROI name or names at this site, tried in order before the built-in rules."""
    patients: RelativePath | None = None
    """The per-patient table that settles plans, fractions, ROIs and removed glands."""
    dose_unit: DoseUnit = "Gy"
    """Of NIfTI and NRRD doses, which state none."""
