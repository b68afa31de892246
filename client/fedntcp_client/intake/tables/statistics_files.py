"""SPSS and Stata files as rows of text, with their labels."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedntcp_client.intake.tables.table_limits import MAX_CELLS, refuse_many_cells
from fedntcp_client.intake.tables.workbooks import StoredNumber
from fedntcp_common.io.errors import InputError

_ZERO_PADDED = re.compile(r"N(\d{1,2})(?:\.0)?|%0(\d{1,2})\.0[fg]")
_DATE = re.compile(r"%-?t?d|[AEJS]?DATE\d*$")
_DATE_AND_TIME = re.compile(r"%-?t[cC]|DATETIME|YMDHMS")
"""pyreadstat knows only the commonest display formats, and would give other dates as numbers."""


@dataclass(frozen=True)
class LabelledTable:
    header: list[str]
    descriptions: list[str]
    """The variables' labels, which may name a unit."""
    rows: list[list[str]]
    value_labels: dict[int, dict[str, str]]
    """By column, and then by the text of the cell."""


def reader_for(path: Path, content: bytes) -> str | None:
    """The name of pyreadstat's function for this file, if any. Older Stata files have no signature."""
    if content.startswith((b"$FL2", b"$FL3")):
        return "read_sav"
    if content.startswith(b"<stata_dta>"):
        return "read_dta"
    return {".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por", ".dta": "read_dta"}.get(path.suffix.lower())


def read_dataset(path: Path, content: bytes, reader: str, encoding: str | None) -> LabelledTable:
    """The values that the file declares missing become empty cells, and dates become ISO text."""
    import pyreadstat

    def read(**options: Any) -> Any:
        options |= {"encoding": encoding} if encoding and reader != "read_por" else {}
        try:
            return getattr(pyreadstat, reader)(io.BytesIO(content), output_format="dict", **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
            raise InputError(
                f"{path}: not a readable {'Stata' if reader == 'read_dta' else 'SPSS'} file ({error}). Save it again "
                "with no password or, if its text is in another encoding, set table.encoding in the site file."
            ) from None

    _, about = read(metadataonly=True)
    width = max(about.number_columns, 1)
    refuse_many_cells(path, (about.number_rows or 0) * width)
    formats = set(filter(None, about.original_variable_types.values()))
    values, about = read(
        row_limit=MAX_CELLS // width + 1,  # a file need not state its number of rows
        extra_date_formats=list(filter(_DATE.match, formats)),
        extra_datetime_formats=list(filter(_DATE_AND_TIME.match, formats)),
    )
    refuse_many_cells(path, sum(map(len, values.values())))

    columns, value_labels = [], {}
    for at, name in enumerate(about.column_names):
        padded = _ZERO_PADDED.fullmatch(about.original_variable_types.get(name) or "")
        digits = int(padded[1] or padded[2]) if padded else 1
        is_single = about.readstat_variable_types[name] == "float"
        texts = {value: _as_text(value, digits, is_single) for value in set(values[name])}
        columns.append(list(map(texts.__getitem__, values[name])))
        if labels := about.variable_value_labels.get(name):
            value_labels[at] = {_as_text(code, digits, is_single): label.strip() for code, label in labels.items()}
    descriptions = [label or "" for label in about.column_labels]
    return LabelledTable(
        list(about.column_names), descriptions, list(map(list, zip(*columns, strict=True))), value_labels
    )


def _as_text(value: Any, digits: int, is_single: bool) -> str:
    """In single precision, 0.1 is stored as 0.10000000149, which would fall on the wrong side of a limit."""
    if not isinstance(value, int | float):
        return "" if value is None else str(value).strip()
    if float(value).is_integer():
        return f"{int(value):0{digits}d}"
    return StoredNumber(np.float32(value) if is_single else value)
