"""Telling a planning system's DVH export from other text files, and reading it."""

import re
from pathlib import Path

from fedntcp_client.intake.dvhs.block_layouts import read_eclipse, read_monaco, read_raystation
from fedntcp_client.intake.dvhs.column_layouts import read_columns
from fedntcp_client.intake.dvhs.exported import DvhExport
from fedntcp_client.intake.dvhs.pinnacle import read_pinnacle
from fedntcp_client.intake.exports.source_files import display_name
from fedntcp_client.intake.tables.table_file import as_text
from fedntcp_common.dosimetry.problems import NotComputable

TEXT_SUFFIX = re.compile(r"\.(txt|dvh|csv|tsv)$", re.IGNORECASE)
MAX_BYTES = 50 * 2**20
_HEAD_BYTES = 2**15
_BLOCK_LAYOUTS = {
    re.compile(r"(?mi)^# ?RoiName ?:"): read_raystation,
    re.compile(r"(?mi)^.{0,300}\|\s*Dose Units ?:"): read_monaco,
    re.compile(r"(?i)Type\s*:\s*(cumulative|differential) dose|Dose Cover\.\s*\[%\]"): read_eclipse,
}
_IN_COLUMNS = re.compile(r"(?i)dose\s*\(|\[(%|c?gy)\]")


def is_pinnacle_listing(path: Path) -> bool:
    return path.name == "Info.csv" and path.parent.name == "Data"


def read_dvh_file(path: Path) -> DvhExport | None:
    """None for a file that is no DVH export. Raises NotComputable for one that is damaged."""
    head = _bytes(path, _HEAD_BYTES).replace(b"\0", b"").decode("utf-8-sig", "ignore").replace("\r", "\n")
    if is_pinnacle_listing(path):
        is_one = "regionofinterestname" in head.casefold()
        return read_pinnacle(path, lambda own: _text(own).splitlines()) if is_one else None
    read = next((read for sign, read in _BLOCK_LAYOUTS.items() if sign.search(head)), None)
    if not (read or (_IN_COLUMNS.search(head) and read_columns(head.splitlines()[:-1]))):
        return None
    text = _text(path)
    export = (read or read_columns)(text.splitlines())
    for dvh in export.dvhs if export else ():
        dvh.ends_the_file = bool(dvh.cells) and text.endswith(dvh.cells[-1][1])
    return export


def _bytes(path: Path, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise NotComputable(f"{display_name(path)} cannot be read ({error.strerror}). Put that right") from None


def _text(path: Path) -> str:
    if len(content := _bytes(path, MAX_BYTES + 1)) > MAX_BYTES:
        raise NotComputable(f"it is larger than the limit of {MAX_BYTES >> 20} MiB. Export fewer structures")
    if (text := as_text(content)) is None:
        raise NotComputable("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8")
    return text
