"""From a CSV or TSV file, a workbook, or an SPSS or Stata file, to rows of text that start at the header."""

import csv
import io
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from fedntcp_client.intake.tables.statistics_files import LabelledTable, read_dataset, reader_for
from fedntcp_client.intake.tables.table_limits import refuse_many_bytes, refuse_many_cells
from fedntcp_client.intake.tables.table_settings import TableSettings, normalised_name
from fedntcp_client.intake.tables.workbooks import Sheet, StoredNumber, is_workbook, read_sheets
from fedntcp_common.io.errors import InputError, abridged, suggest

HEADER_SEARCH_ROWS = 50

SEPARATORS = ",;\t|"
_ENCODINGS = ("utf_8", "utf_16", "cp1252")
_NAME_THE_IDS = 'Name the column of IDs in the site file, under [columns]: patient_id = "its header".'


@dataclass(frozen=True)
class TextRows:
    source: str
    """The file and sheet, for messages."""
    header_number: int
    """The header's row, counted from 1 as a spreadsheet does."""
    cells: list[list[str]]
    """The header, then every row below it."""
    separator: str | None
    """None unless the file is text."""
    stored_numbers: frozenset[str] = frozenset()
    """The texts that a workbook held as numbers, so that their point is certainly a decimal point."""
    descriptions: list[str] | None = None
    value_labels: dict[int, dict[str, str]] = field(default_factory=dict)
    """These two are the variable labels and, by column, the value labels of an SPSS or Stata file."""


def read_rows(path: Path, key: str, settings: TableSettings) -> TextRows:
    """The header is the row that names the column `key`. That also settles the separator, or the sheet."""
    try:
        refuse_many_bytes(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if is_workbook(content):
        return _read_workbook(path, content, key, settings.sheet)
    if settings.sheet is not None:
        raise InputError(f"{path}: not a workbook, so it has no sheet '{settings.sheet}'. Remove table.sheet.")
    if reader := reader_for(path, content):
        return _from_dataset(path, read_dataset(path, content, reader, settings.encoding), key)
    if (text := as_text(content, settings.encoding)) is None:
        raise InputError(
            f"{path}: not text in {settings.encoding or ' or '.join(_ENCODINGS)}. Save it as UTF-8, or set "
            "table.encoding in the site file."
        )
    return _read_text(path, text, key)


def as_text(content: bytes, encoding: str | None = None) -> str | None:
    from charset_normalizer import from_bytes

    fitting = from_bytes(content, cp_isolation=[encoding] if encoding else list(_ENCODINGS), threshold=100)
    decoded = min(fitting, key=lambda match: match.encoding != "utf_8", default=None)  # valid UTF-8 is no accident
    return None if decoded is None else re.sub("[\0\ufeff\u200b]", "", str(decoded))


def _from_dataset(path: Path, dataset: LabelledTable, key: str) -> TextRows:
    names = list(map(normalised_name, dataset.header))
    if normalised_name(key) not in names:
        raise InputError(f"{path}: no variable '{key}'. {suggest(key, dataset.header)} {_NAME_THE_IDS}")
    at = names.index(normalised_name(key))
    ids = dataset.value_labels.get(at, {})
    if all(row[at] in ids for row in dataset.rows if row[at]):  # encoded text: the numbers are only its order
        for row in dataset.rows:
            row[at] = ids.get(row[at], "")
    numbers = frozenset(cell for row in dataset.rows for cell in row if isinstance(cell, StoredNumber))
    return TextRows(
        str(path), 0, [dataset.header, *dataset.rows], None, numbers, dataset.descriptions, dataset.value_labels
    )


def _read_text(path: Path, text: str, key: str) -> TextRows:
    if not text.strip():
        raise InputError(f"{path}: the file is empty. Export the table again.")
    lines = io.StringIO(text, newline="").readlines()
    tops, fault = {}, None
    for separator in SEPARATORS:
        try:
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            tops[separator] = list(islice(reader, HEADER_SEARCH_ROWS))
        except csv.Error as error:  # under the wrong separator, a wide table's row is one overlong cell
            fault = error
    headers = {separator: at for separator, top in tops.items() if (at := _find_header(top, key)) is not None}
    if not headers:
        if fault and not any(len(row) > 1 for top in tops.values() for row in top):
            raise _unreadable(str(path), fault)
        raise _no_header(str(path), key, tops.values())
    separator = max(headers, key=lambda option: len(tops[option][headers[option]]))
    refuse_many_cells(path, text.count(separator) + len(lines))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise _unreadable(f"{path}, row {len(rows) + 1}", error) from None
    if len(rows) < len(lines):
        _refuse_swallowed_rows(path, rows, len(rows[headers[separator]]), separator)
    return TextRows(str(path), headers[separator] + 1, rows[headers[separator] :], separator)


def _unreadable(place: str, error: csv.Error) -> InputError:
    if "field limit" in str(error):
        return InputError(
            f"{place}: a cell is longer than the limit of {csv.field_size_limit():,} characters. "
            "Shorten it, or look for a stray quotation mark."
        )
    return InputError(f"{place}: a quotation mark is out of place ({error}). Close or remove it.")


def _refuse_swallowed_rows(path: Path, rows: list[list[str]], width: int, separator: str) -> None:
    """Two stray quotation marks, such as ditto marks, make one cell of all the rows between them."""
    for number, row in enumerate(rows, 1):
        for cell in row:
            if len(lines := cell.splitlines()) > 1 and cell.count(separator) >= (width - 1) * (len(lines) - 1) > 1:
                raise InputError(
                    f"{path}, row {number}: a quotation mark makes one cell of the {len(lines)} lines from here. "
                    "Remove it or, if they are one remark, the line breaks in that."
                )


def _read_workbook(path: Path, content: bytes, key: str, wanted: str | None) -> TextRows:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl remarks on styles and extensions that hold no data
            sheet, at = _choose_sheet(path, read_sheets(path, content), key, wanted)
            rows = list(islice(sheet.rows(), at, None))
    except InputError:
        raise
    except Exception as error:  # a damaged workbook surfaces as a zip, zlib, XML, key or value error
        raise InputError(
            f"{path}: not a readable workbook ({error}). Save it again as .xlsx or CSV, with no password."
        ) from None
    numbers = frozenset(cell for row in rows for cell in row if isinstance(cell, StoredNumber))
    return TextRows(f"{path}, sheet '{sheet.title}'", at + 1, rows, None, numbers)


def _choose_sheet(path: Path, sheets: list[Sheet], key: str, wanted: str | None) -> tuple[Sheet, int]:
    if wanted is None:
        options = [sheet for sheet in sheets if sheet.visible]
    else:
        options = [sheet for sheet in sheets if sheet.title.strip().casefold() == wanted.strip().casefold()]
        if not options:
            raise InputError(f"{path}: no sheet '{wanted}'. {suggest(wanted, [sheet.title for sheet in sheets])}")
    tops = [list(islice(sheet.rows(), HEADER_SEARCH_ROWS)) for sheet in options]
    found = [
        (sheet, at) for sheet, top in zip(options, tops, strict=True) if (at := _find_header(top, key)) is not None
    ]
    if not found:
        raise _no_header(str(path), key, tops)
    if len(found) > 1:
        titles = abridged(f"'{sheet.title}'" for sheet, _ in found)
        raise InputError(f"{path}: the sheets {titles} all list patients. Name one as table.sheet in the site file.")
    return found[0]


def _find_header(top: list[list[str]], key: str) -> int | None:
    """Of the rows that name the key, the fullest: a title above the table may name it too."""
    folded = normalised_name(key)
    naming = [at for at, row in enumerate(top) if folded in map(normalised_name, row)]
    return max(naming, key=lambda at: sum(map(bool, top[at])), default=None)


def _no_header(source: str, key: str, tops: Iterable[list[list[str]]]) -> InputError:
    fullest = max((row for top in tops for row in top), key=lambda row: sum(map(bool, row)), default=[])
    advice = suggest(key, [cell.strip()[:80] for cell in fullest if cell.strip()])
    return InputError(f"{source}: no column '{key}' in the first {HEADER_SEARCH_ROWS} rows. {advice} {_NAME_THE_IDS}")
