"""A table with one row a patient, told apart from the titles, units, totals and footnotes around it."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from fedntcp_client.intake.tables.table_file import read_rows
from fedntcp_client.intake.tables.table_limits import refuse_many_cells
from fedntcp_client.intake.tables.table_settings import TableSettings, normalised_name
from fedntcp_common.io.errors import InputError, shortened, suggest

EVENT_HEADERS = ("redcap_event_name", "Event Name")
INSTANCE_HEADERS = ("redcap_repeat_instance", "Repeat Instance")
REDCAP_HEADERS = (*EVENT_HEADERS, *INSTANCE_HEADERS, "redcap_repeat_instrument", "Repeat Instrument")
"""REDCap's columns that tell a patient's rows apart, as exports of raw data and of labels name them."""

_SUMMARY = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|somme|gesamt|mean|average|moyenne|mittelwert|gemiddelde|media"
    r"|median|sd|std|min|minimum|max|maximum|count)\b[\s:.]*(\(.*\))?",
    re.IGNORECASE,
)
_ONE_ROW_EACH = "Keep one row a patient, with a column for each visit, or keep a REDCap export's event columns."
_ROUNDED_ID = re.compile(r"\d[.,]\d+[eE]\+\d+")
_NUMERIC = re.compile(r"[+-]?\d[\d.,]*")
_WORD_WITH_DIGIT = re.compile(r"\w[^\s\d]*\d\S*|\d")


@dataclass(frozen=True)
class Table:
    source: str
    """The file and sheet, for messages."""
    separator: str | None
    """None unless the file is text."""
    stored_numbers: frozenset[str]
    """The texts that a workbook held as numbers."""
    header: list[str]
    subheader: list[str]
    """The row below the header if it holds no patient, as a row of units does, or the variables' labels."""
    ids: list[str]
    rows: list[list[str]]
    row_numbers: list[int]
    broken: dict[int, str]
    """By index, the rows that cannot be trusted, with the cause."""
    notes: tuple[str, ...]
    """The rows that hold no patient."""
    value_labels: dict[int, dict[str, str]]
    """By column, and then by the text of the cell."""
    settings: TableSettings
    ungrouped: "Table | None" = None
    """The file's own rows, where each row here stands for a patient's several and has the number of the first."""

    def has(self, name: str) -> bool:
        return normalised_name(name) in self._positions

    def cells(self, name: str) -> list[str]:
        """A column as text. Letter case and the spaces or underscores between words do not count in its name."""
        at = self.position(name)
        return [row[at].strip() for row in self.rows]

    def position(self, name: str) -> int:
        if not self.has(name):
            raise InputError(
                f"{self.source}: no column '{shortened(name)}'. {suggest(name, filter(None, self.header))}"
            )
        return _only_position(self.source, name, self._positions[normalised_name(name)])

    def place(self, index: int) -> str:
        return f"{self.source}, {'rows from' if self.ungrouped else 'row'} {self.row_numbers[index]}"

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, name in enumerate(self.header):
            positions.setdefault(normalised_name(name), []).append(at)
        return positions


def read_table(
    path: Path, key: str = "patient_id", settings: TableSettings | None = None, *, allow_events: bool = False
) -> Table:
    """The column `key` holds the patient IDs. With `allow_events`, those of a REDCap export may repeat."""
    settings = settings or TableSettings()
    file = read_rows(path, key, settings)
    header = [" ".join(name.split()) for name in file.cells[0]]
    key_at = _only_position(
        file.source, key, [at for at, name in enumerate(header) if normalised_name(name) == normalised_name(key)]
    )
    body = {
        number: row
        for number, row in enumerate(file.cells[1:], file.header_number + 1)
        if row != file.cells[0] and any(map(str.strip, row))
    }
    lengths = {number: len(row) for number, row in body.items()}
    ends_in_empty_cells = any(not row[-1] for row in body.values())
    refuse_many_cells(path, len(body) * len(header))
    for row in body.values():
        row += [""] * (len(header) - len(row))
    ids = {number: unicodedata.normalize("NFC", row[key_at].strip()) for number, row in body.items()}
    notes = []
    subheader = file.descriptions or [""] * len(header)
    skipped = _rows_without_patient(body, ids, key_at)
    last_patient = max(body.keys() - skipped, default=0)
    for number in skipped:
        if number < last_patient and _is_another_header(body[number], header, key):
            raise InputError(
                f"{file.source}, row {number}: a second header, with other columns than the first. "
                "Join the tables under one header."
            )
        del ids[number], lengths[number]
        if number == file.header_number + 1:
            subheader = body[number]
        text = " ".join(filter(None, body.pop(number)))
        notes.append(f"{file.source}, row {number} was not read as a patient: {shortened(text)}")
    if not body:
        raise InputError(f"{file.source}: no patients below the header in row {file.header_number}. Export it again.")

    misaligned = _misaligned(body, lengths, len(header), ends_in_empty_cells) if file.separator else {}
    if are_many(len(misaligned), len(body)):
        number, cause = next(iter(misaligned.items()))
        raise InputError(f"{file.source}: {len(misaligned)} of {len(body)} rows are out of line. Row {number} {cause}")
    event_headers = set(map(normalised_name, REDCAP_HEADERS)) if allow_events else set()
    _check_ids(
        file.source, key, ids, body, [at for at, name in enumerate(header) if normalised_name(name) in event_headers]
    )
    faults = {number: "has no patient ID. Add it." for number, patient in ids.items() if not patient} | misaligned
    broken = {index: faults[number] for index, number in enumerate(body) if number in faults}
    return Table(
        source=file.source,
        separator=file.separator,
        stored_numbers=file.stored_numbers,
        header=header,
        subheader=subheader,
        ids=list(ids.values()),
        rows=list(body.values()),
        row_numbers=list(body),
        broken=broken,
        notes=tuple(notes),
        value_labels=file.value_labels,
        settings=settings,
    )


def are_many(faults: int, total: int) -> bool:
    """Whether so many faults point to the table or the site file, and not to single patients."""
    return faults > total / 2 or faults >= max(3, total / 5)


def normalised_id(patient_id: str) -> str:
    return unicodedata.normalize("NFKC", patient_id).strip().casefold()


def _only_position(source: str, name: str, positions: list[int]) -> int:
    if len(positions) > 1:
        raise InputError(
            f"{source}: columns {positions[0] + 1} and {positions[1] + 1} are both called '{name}'. Rename one."
        )
    return positions[0]


def _rows_without_patient(body: dict[int, list[str]], ids: dict[int, str], key_at: int) -> list[int]:
    """Totals, and rows that have neither a likely ID nor anything that other patients have. In doubt, a patient."""
    unusual = [number for number, patient in ids.items() if not _WORD_WITH_DIGIT.fullmatch(patient)]
    if len(unusual) > len(ids) / 2:  # IDs here are letters alone, or several words
        words = Counter(len(patient.split()) for patient in ids.values() if patient).most_common(1)
        likely = {n for n in unusual if words and len(ids[n].split()) == words[0][0]}
        last = max((n for n in likely if not _SUMMARY.fullmatch(ids[n])), default=0)  # above it, SD may be initials
        unusual = [n for n in unusual if n not in likely or n > last]
    usual = body.keys() - unusual

    @cache
    def values_of_patients(at: int) -> set[str]:
        return {body[number][at].strip() for number in usual if at < len(body[number])} - {"", "-"}

    def holds_data(row: list[str]) -> bool:
        cells = [(at, cell.strip()) for at, cell in enumerate(row) if at != key_at and cell.strip()]
        return any(_NUMERIC.fullmatch(cell) or cell in values_of_patients(at) for at, cell in cells)

    def is_summary(number: int) -> bool:
        label = ids[number] or next(filter(None, map(str.strip, body[number])))
        return bool(_SUMMARY.fullmatch(label))

    return [number for number in unusual if is_summary(number) or not holds_data(body[number])]


def _is_another_header(row: list[str], header: list[str], key: str) -> bool:
    names = list(map(normalised_name, row))
    return normalised_name(key) in names and names[: len(header)] != list(map(normalised_name, header))


def _misaligned(
    body: dict[int, list[str]], lengths: dict[int, int], width: int, ends_in_empty_cells: bool
) -> dict[int, str]:
    """Rows of a text file whose values may have slipped into the wrong columns."""
    counts = Counter(lengths.values())
    usual = counts.most_common(1)[0][0]
    # Some programs leave out the empty cells at the end of a row, but then they do so throughout.
    drops_empty_ends = not ends_in_empty_cells and sum(n for length, n in counts.items() if length < width) > 1
    causes = {}
    for number, length in lengths.items():
        if length > width and (length != usual or any(map(str.strip, body[number][width:]))):
            remedy = "Give every column a header, and put quotes around any value that holds the separator."
        elif length < width and length != usual and not drops_empty_ends:
            remedy = "Look for a lost cell, or a file that was cut short."
        else:
            continue
        causes[number] = f"has {length} cells where the header has {width}. {remedy}"
    return causes


def _check_ids(
    source: str, key: str, ids: dict[int, str], body: dict[int, list[str]], event_columns: list[int]
) -> None:
    first_rows: dict[object, int] = {}
    for number, patient in ids.items():
        if "+" in patient and _ROUNDED_ID.fullmatch(patient):
            raise InputError(
                f"{source}, row {number}: a spreadsheet has rounded the ID to {patient}. "
                f"Export the table again with the column '{key}' formatted as text."
            )
        entry = (normalised_id(patient), *(body[number][at].strip() for at in event_columns)) if event_columns else None
        if patient and (first := first_rows.setdefault(entry or normalised_id(patient), number)) != number:
            raise InputError(
                f"{source}: duplicate patient ID '{shortened(patient)}' in rows {first} and {number} "
                f"of column '{key}'. "
                + ("Both are of the same event and form. Remove one." if entry else _ONE_ROW_EACH)
            )
    nameless = [number for number, patient in ids.items() if not patient]
    if are_many(len(nameless), len(ids)):  # as where an ID's cell is merged over the rows of a patient's visits
        raise InputError(
            f"{source}: {len(nameless)} of {len(ids)} rows, from row {nameless[0]}, have nothing in column '{key}'. "
            "Keep one row a patient, each with an ID."
        )
