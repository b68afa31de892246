"""From a CSV, TSV or Excel file to rows of text that start at the header."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from fedntcp_client.intake.table_settings import TableSettings, fold_name
from fedntcp_common.errors import InputError, suggest

MAX_BYTES = 200 * 2**20
"""For a workbook, once unpacked."""
MAX_CELLS = 20_000_000
HEADER_SEARCH_ROWS = 50

_SEPARATORS = ",;\t|"
_ZIP = b"PK\x03\x04"
_OLD_OR_LOCKED_EXCEL = b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class Rows:
    source: str
    """The file and sheet, for messages."""
    header_number: int
    """The header's row, counted from 1 as a spreadsheet does."""
    cells: list[list[str]]
    """The header, then every row below it."""
    separator: str | None
    """None for a workbook."""
    stored_numbers: frozenset[str] = frozenset()
    """The texts that a workbook held as numbers, so that their point is certainly a decimal point."""


class _StoredNumber(str):
    __slots__ = ()


def read_rows(path: Path, key: str, settings: TableSettings) -> Rows:
    """The header is the row that names the column `key`. That also settles the separator, or the sheet."""
    try:
        _refuse_large(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if content.startswith(_OLD_OR_LOCKED_EXCEL):
        raise InputError(f"{path}: an old (.xls) or password-protected workbook. Save it as .xlsx with no password.")
    if content.startswith(_ZIP):
        return _read_workbook(path, content, key, settings.sheet)
    if settings.sheet is not None:
        raise InputError(f"{path}: not a workbook, so it has no sheet '{settings.sheet}'. Remove table.sheet.")
    from charset_normalizer import from_bytes

    encodings = [settings.encoding] if settings.encoding else ["utf_8", "utf_16", "cp1252"]
    decoded = from_bytes(content, cp_isolation=encodings, threshold=100).best()
    if decoded is None:
        raise InputError(
            f"{path}: not text in {' or '.join(encodings)}. Save it as UTF-8, or set table.encoding in the site file."
        )
    return _read_text(path, re.sub("[\0\ufeff\u200b]", "", str(decoded)), key)


def _read_text(path: Path, text: str, key: str) -> Rows:
    if not text.strip():
        raise InputError(f"{path}: the file is empty. Export the table again.")
    lines = io.StringIO(text, newline="").readlines()
    try:
        tops = {
            separator: list(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), HEADER_SEARCH_ROWS))
            for separator in _SEPARATORS
        }
    except csv.Error as error:
        raise InputError(f"{path}: not a table ({error}). Look for a stray quotation mark near the top.") from None
    headers = {separator: at for separator, top in tops.items() if (at := _find_header(top, key)) is not None}
    if not headers:
        raise _no_header(str(path), key, tops.values())
    separator = max(headers, key=lambda option: len(tops[option][headers[option]]))
    refuse_many_cells(path, text.count(separator) + len(lines))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise InputError(
            f"{path}, row {len(rows) + 1}: a quotation mark is out of place ({error}). Close or remove it."
        ) from None
    return Rows(str(path), headers[separator] + 1, rows[headers[separator] :], separator)


def _read_workbook(path: Path, content: bytes, key: str, wanted: str | None) -> Rows:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _refuse_large(path, sum(part.file_size for part in archive.infolist()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl remarks on styles and extensions that hold no data
            workbook = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheet, at = _choose_sheet(path, workbook.worksheets, key, wanted)
            rows = list(islice(_sheet_rows(path, sheet), at, None))
    except InputError:
        raise
    except Exception as error:  # a damaged workbook surfaces as a zip, zlib, XML, key or value error
        raise InputError(f"{path}: not a readable Excel workbook ({error}). Save it again as .xlsx or CSV.") from None
    numbers = frozenset(cell for row in rows for cell in row if isinstance(cell, _StoredNumber))
    return Rows(f"{path}, sheet '{sheet.title}'", at + 1, rows, None, numbers)


def _choose_sheet(path: Path, sheets: list[Any], key: str, wanted: str | None) -> tuple[Any, int]:
    if wanted is None:
        options = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    else:
        options = [sheet for sheet in sheets if sheet.title.strip().casefold() == wanted.strip().casefold()]
        if not options:
            raise InputError(f"{path}: no sheet '{wanted}'. {suggest(wanted, [sheet.title for sheet in sheets])}")
    tops = [list(islice(_sheet_rows(path, sheet), HEADER_SEARCH_ROWS)) for sheet in options]
    found = [
        (sheet, at) for sheet, top in zip(options, tops, strict=True) if (at := _find_header(top, key)) is not None
    ]
    if not found:
        raise _no_header(str(path), key, tops)
    if len(found) > 1:
        titles = ", ".join(f"'{sheet.title}'" for sheet, _ in found)
        raise InputError(f"{path}: the sheets {titles} all list patients. Name one as table.sheet in the site file.")
    return found[0]


def _sheet_rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs state too small a size, which would cut the table short
    cells = 0
    for row in sheet.iter_rows():
        cells += len(row) + 1
        refuse_many_cells(path, cells)
        yield [_as_shown(cell) for cell in row]


def _as_shown(cell: Any) -> str:
    """A format can make 123 the ID 00123, or 0.45 the percentage 45%. Formats that only round are ignored."""
    value = cell.value
    if value is None:
        return ""
    if type(value) not in (int, float):
        return str(value)
    if re.fullmatch("00+", cell.number_format) and value == int(value):
        return f"{int(value):0{len(cell.number_format)}d}"
    if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):
        return _StoredNumber(f"{value * 100:.15g}%")
    return str(int(value)) if value == int(value) else _StoredNumber(value)


def _find_header(top: list[list[str]], key: str) -> int | None:
    """Of the rows that name the key, the fullest: a title above the table may name it too."""
    folded = fold_name(key)
    naming = [at for at, row in enumerate(top) if folded in map(fold_name, row)]
    return max(naming, key=lambda at: sum(map(bool, top[at])), default=None)


def _no_header(source: str, key: str, tops: Iterable[list[list[str]]]) -> InputError:
    fullest = max((row for top in tops for row in top), key=lambda row: sum(map(bool, row)), default=[])
    advice = suggest(key, [cell.strip()[:80] for cell in fullest if cell.strip()])
    return InputError(
        f"{source}: no column '{key}' in the first {HEADER_SEARCH_ROWS} rows. {advice} "
        'Name the column of IDs in the site file, under [columns]: patient_id = "its header".'
    )


def _refuse_large(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB. Keep only the columns in use.")


def refuse_many_cells(path: Path, cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{path}: more than the limit of {MAX_CELLS:,} cells. Keep only the columns in use.")
