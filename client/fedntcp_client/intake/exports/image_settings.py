"""The keys of a site file that steer how its images are read."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fedntcp_common.io.settings import RelativePath, Settings

DoseUnit = Literal["Gy", "cGy"]
PROTON_RBES = (1.1, 1.0)
PROTON_RBE_RULE = "proton_rbe must be 1.1, or 1 where the planning system has applied the RBE already"


def _as_list(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


def _usual_rbe(rbe: float) -> float:
    if rbe not in PROTON_RBES:
        raise ValueError(PROTON_RBE_RULE)
    return rbe


class ImageSettings(Settings):
    """The `[imaging]` table of a site file."""

    roi_names: dict[str, Annotated[tuple[str, ...], BeforeValidator(_as_list)]] = Field(default_factory=dict)
    """A structure's ROI name or names at this site, tried in order before the built-in rules."""
    patients: RelativePath | None = None
    """The per-patient table that settles plans, fractions, ROIs and removed glands."""
    plan: str = ""
    """The plan's name, or those of its phases joined by +, for every patient whom that table gives none."""
    dose_unit: DoseUnit = "Gy"
    """Of NIfTI and NRRD doses, which state none."""
    proton_rbe: Annotated[float, AfterValidator(_usual_rbe)] | None = None
    """Turns this site's proton doses of type PHYSICAL into Gy(RBE). 1 where they are in Gy(RBE) already."""
