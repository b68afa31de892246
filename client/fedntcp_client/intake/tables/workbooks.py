"""A workbook's sheets as rows of text."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from fedntcp_client.intake.tables.table_limits import refuse_many_bytes, refuse_many_cells

_ZIP, _COMPOUND_FILE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class StoredNumber(str):
    """A cell that holds a number, so that its point is certainly a decimal point."""

    __slots__ = ()


@dataclass(frozen=True)
class Sheet:
    title: str
    visible: bool
    rows: Callable[[], Iterator[list[str]]]


def is_workbook(content: bytes) -> bool:
    return content.startswith((_ZIP, _COMPOUND_FILE))


def read_sheets(path: Path, content: bytes) -> list[Sheet]:
    """openpyxl reads .xlsx, since it also gives the cells' formats. calamine reads .xls, .xlsb and .ods."""
    if content.startswith(_ZIP):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            refuse_many_bytes(path, sum(part.file_size for part in archive.infolist()))
            if "xl/workbook.xml" in archive.namelist():
                return _formatted_sheets(path, content)
    return _plain_sheets(path, content)


def _formatted_sheets(path: Path, content: bytes) -> list[Sheet]:
    from openpyxl import load_workbook

    def rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some programs state too small a size, which would cut the table short
        cells = 0
        for row in sheet.iter_rows():
            refuse_many_cells(path, cells := cells + len(row) + 1)
            yield [_as_shown(cell.value, cell.number_format) for cell in row]

    sheets = load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets
    return [Sheet(sheet.title, sheet.sheet_state == "visible", partial(rows, sheet)) for sheet in sheets]


def _plain_sheets(path: Path, content: bytes) -> list[Sheet]:
    from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))

    def rows(title: str) -> Iterator[list[str]]:
        sheet = workbook.get_sheet_by_name(title)
        refuse_many_cells(path, (sheet.total_height + 1) * (sheet.total_width + 1))
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True):
            yield [cell.value if isinstance(cell, CellError) else _as_shown(cell, "") for cell in row]

    return [
        Sheet(sheet.name, sheet.visible == SheetVisibleEnum.Visible, partial(rows, sheet.name))
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    ]


def _as_shown(value: Any, number_format: str) -> str:
    """A format can make 123 the ID 00123, or 0.45 the percentage 45%. Formats that only round are ignored."""
    if type(value) not in (int, float):
        return "" if value is None else str(value)
    digits, is_percentage = _meaning_of(number_format)
    if is_percentage:
        return StoredNumber(f"{value * 100:.15g}%")
    return f"{int(value):0{digits}d}" if value == int(value) else StoredNumber(value)


@cache
def _meaning_of(number_format: str) -> tuple[int, bool]:
    """The digits that it pads a whole number to, and whether it shows a percentage."""
    digits = len(number_format) if re.fullmatch("00+", number_format) else 1
    return digits, "%" in re.sub(r'"[^"]*"|\\.', "", number_format)
