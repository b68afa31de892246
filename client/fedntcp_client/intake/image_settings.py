"""The keys of a site file that steer how its images are read."""

from fedntcp_common.settings import RelativePath, Settings


class ImageSettings(Settings):
    """The `[imaging]` table of a site file."""

    roi_names: dict[str, str | tuple[str, ...]] = {}
    """A structure's ROI name or names at this site, tried in order before the built-in rules."""
    patients: RelativePath | None = None
    """The per-patient table that settles plans, fractions, ROIs and removed glands."""
