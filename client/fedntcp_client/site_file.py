"""The site file: where a hospital's data are, and its privacy rules."""

from pathlib import Path

from fedntcp_common.privacy import SitePrivacy
from fedntcp_common.settings import Name, RelativePath, Settings, read_toml, validate_settings


class SiteFile(Settings):
    name: Name
    clinical: RelativePath
    images: RelativePath | None = None
    state: RelativePath
    """Keys, secrets, ledger and cache. By default `<site file's stem>.state`, beside the file."""
    synthetic: bool = False
    """Marks made-up data, so that the report says so."""
    privacy: SitePrivacy = SitePrivacy()


def read_site_file(path: Path) -> SiteFile:
    return validate_settings({"state": f"{path.stem}.state"} | read_toml(path), SiteFile, path)
