"""The size beyond which a table is refused."""

from pathlib import Path

from fedntcp_common.io.errors import InputError

MAX_BYTES = 200 * 2**20
"""For a workbook, once unpacked."""
MAX_CELLS = 20_000_000


def refuse_many_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB. Keep only the columns in use.")


def refuse_many_cells(path: Path, cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{path}: more than the limit of {MAX_CELLS:,} cells. Keep only the columns in use.")
