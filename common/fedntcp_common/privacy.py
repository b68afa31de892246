"""The privacy rules that a site owns."""

from pydantic import Field

from fedntcp_common.settings import Settings


class SitePrivacy(Settings):
    """The `[privacy]` table of a site file."""

    min_count: int = Field(default=5, ge=3, le=1000)
    allow_inferable_counts: bool = False
    validation_only: bool = False
