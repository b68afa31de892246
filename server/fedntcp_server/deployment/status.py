"""What the running server knows, published in the state folder for `fedntcp server status`."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from fedntcp_common.io.files import write_atomically


class SiteStatus(BaseModel):
    """From its daemon's latest greeting."""

    release: str
    protocol: str | None
    proposals: dict[str, str]


class ServerStatus(BaseModel):
    format: Literal[1] = 1
    online: list[str] = Field(default_factory=list)
    sites: dict[str, SiteStatus] = Field(default_factory=dict)
    owing: dict[str, float] = Field(default_factory=dict)
    """The sites whose reply has been long in coming, with the time of the request in seconds since 1970."""
    stalled: dict[str, str] = Field(default_factory=dict)
    """Those of them that seem to be stuck, and why."""
    proposal: str = ""
    """The fingerprint of the proposal that the rest is about."""
    study: str = ""
    approvals: dict[str, str] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    progress: str = "not started"
    running: bool = False
    """Still true after the study's process was killed."""


def read_status(folder: Path) -> ServerStatus:
    try:
        return ServerStatus.model_validate_json((folder / "status.json").read_bytes())
    except (FileNotFoundError, ValidationError):  # the server works all of it out again
        return ServerStatus()


def write_status(folder: Path, status: ServerStatus) -> None:
    if status != read_status(folder):
        with suppress(OSError):  # a full disk, or Windows while someone reads the file; the next update catches up
            write_atomically(folder / "status.json", status.model_dump_json(), private=True)
