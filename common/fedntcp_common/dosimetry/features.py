"""The names of dose features, and the settings that fix their meaning."""

from pydantic import Field

from fedntcp_common.settings import Settings


class FeatureDefinition(Settings):
    """The `[features]` table of a study. A saved model carries the one that it was trained with."""

    alpha_beta_gy: float = Field(default=3.0, gt=0)
    cluster_grid_mm: float = Field(default=2.0, ge=0.5, le=10)
