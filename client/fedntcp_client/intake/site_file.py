"""The site file: where a hospital's data are, how to read them, and its privacy rules."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from fedntcp_client.intake.exports.image_settings import ImageSettings
from fedntcp_client.intake.tables.table_settings import ColumnSettings, TableSettings, link_dates, spell_out_columns
from fedntcp_common.io.settings import Name, RelativePath, Settings, read_toml, validate_settings
from fedntcp_common.study.privacy import SitePrivacy


class SiteFile(Settings):
    name: Name
    clinical: RelativePath
    images: RelativePath | None = None
    state: RelativePath
    """Keys, secrets, ledger and cache. By default `<site file's stem>.state`, beside the file."""
    synthetic: bool = False
    """Marks made-up data, so that the report says so."""
    table: TableSettings = TableSettings()
    columns: Annotated[dict[str, ColumnSettings], BeforeValidator(spell_out_columns), AfterValidator(link_dates)] = (
        Field(default_factory=dict)
    )
    imaging: ImageSettings = ImageSettings()
    privacy: SitePrivacy = SitePrivacy()

    @property
    def cache(self) -> Path:
        return self.state / "features"


def read_site_file(path: Path) -> SiteFile:
    return validate_settings({"state": f"{path.stem}.state"} | read_toml(path), SiteFile, path)
