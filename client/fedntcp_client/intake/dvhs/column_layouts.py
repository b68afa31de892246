"""Exports with the structures side by side: Brainlab, PlanIQ, SlicerRT and Tomotherapy. None has a patient ID."""

import csv
import re
from collections.abc import Iterator

from fedntcp_client.intake.dvhs.exported import DvhExport, ExportedDvh, gy_per, infer_differential, is_percent, stated
from fedntcp_client.intake.tables.table_file import HEADER_SEARCH_ROWS, SEPARATORS
from fedntcp_common.dosimetry.problems import NotComputable

_DOSE = re.compile(r"(.*?) ?(?:relative )?dose ?\((.{1,12})\)", re.IGNORECASE)
_VOLUME = re.compile(r"(.*?) ?(?:relative |absolute )?(?:volume|value) ?\((.{1,40})\)", re.IGNORECASE)
_WHOLE_CC = re.compile(r"% of (\S+) cc", re.IGNORECASE)
_TOMOTHERAPY_NAME = re.compile(r"(.+?) ?\(STANDARD\)", re.IGNORECASE)
_BRAINLAB_UNIT = re.compile(r"\[(%|c?gy|ccm?|cm.)\] ?(\S*)", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d]{2}")

_Columns = list[tuple[ExportedDvh, int, int]]
"""Each structure, with the places of its doses and its volumes."""


def read_columns(lines: list[str]) -> DvhExport | None:
    """None for any other table."""
    lines = [line for line in lines if line.strip(f' "{SEPARATORS}')]
    for separator in SEPARATORS:
        top = list(_rows(lines[:HEADER_SEARCH_ROWS], separator))
        for at, (above, header) in enumerate(zip([[], *top], top, strict=False)):
            names = above + [""] * (len(header) - len(above))
            if columns := _in_pairs(names, header) or _of_brainlab(names, header):
                _fill(columns, [row for row in _rows(lines[at + 1 :], separator) if row not in (above, header)], header)
                return DvhExport("", [dvh for dvh, _, _ in columns])
    return None


def _rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    for line in lines:
        try:
            yield [" ".join(cell.split())[:200] for cell in next(csv.reader([line], delimiter=separator))]
        except csv.Error:  # under the wrong separator, a wide row is one overlong cell
            yield [line[:200]]


def _in_pairs(above: list[str], header: list[str]) -> _Columns:
    """A structure's name is in both its headers, or in the cell before them, or in the one above."""
    found = []
    for at in range(len(header) - 1):
        dose, volume = _DOSE.fullmatch(header[at]), _VOLUME.fullmatch(header[at + 1])
        if dose and volume and dose[1].casefold() == volume[1].casefold():
            before = _TOMOTHERAPY_NAME.fullmatch(header[at - 1]) if at else None
            if name := dose[1] or (before[1] if before else above[at]):
                found.append((name, at, dose[2], volume[2]))
    if 4 * len(found) <= sum(map(bool, header)):  # a clinical table may have a dose and a volume too
        return []
    if 2 * len(found) < sum(bool(_DOSE.fullmatch(cell) or _VOLUME.fullmatch(cell)) for cell in header):
        raise NotComputable("some of its columns are not a structure's dose followed by its volume. Export it again")
    columns = []
    for name, at, dose_unit, volume_unit in found:
        dvh = ExportedDvh(name, gy_per_unit=gy_per(dose_unit), in_percent=is_percent(volume_unit))
        dvh.volume_cc = stated(whole[1]) if (whole := _WHOLE_CC.fullmatch(volume_unit)) else None
        columns.append((dvh, at, at + 1))
    return columns


def _of_brainlab(above: list[str], header: list[str]) -> _Columns:
    """Under `Dose` and each structure's name is the unit, and what 100% stands for in Gy or cc."""
    units = {at: match for at, cell in enumerate(header) if (match := _BRAINLAB_UNIT.fullmatch(cell))}
    doses = [at for at in units if above[at].casefold() == "dose"]
    if len(doses) != 1 or 2 * len(units) <= sum(map(bool, header)):
        return []
    unit, whole = units.pop(doses[0]).groups()
    whole_gy = stated(whole)
    gy_per_unit = whole_gy / 100 if unit == "%" and whole_gy else gy_per(unit)
    return [
        (
            ExportedDvh(above[at], gy_per_unit=gy_per_unit, in_percent=is_percent(own[1]), volume_cc=stated(own[2])),
            doses[0],
            at,
        )
        for at, own in units.items()
    ]


def _fill(columns: _Columns, rows: list[list[str]], header: list[str]) -> None:
    used = {at for _, *places in columns for at in places}

    def is_remark(row: list[str]) -> bool:
        """A footnote, or totals."""
        return any(_WORD.search(cell) for at, cell in enumerate(row) if at in used)

    if rows and not any(character.isdigit() for character in "".join(rows[0])):
        rows.pop(0)  # units
    while rows and is_remark(rows[-1]):
        rows.pop()
    for row in rows:
        if any(row[len(header) :]):
            raise NotComputable(f"the row that starts with '{row[0][:20]}' is longer than the header. Export it again")
        row += [""] * (len(header) - len(row))
    for dvh, dose_at, volume_at in columns:
        dvh.cells = [(row[dose_at], row[volume_at]) for row in rows]
        while dvh.cells and not dvh.cells[-1][1]:
            dvh.cells.pop()
    infer_differential([dvh for dvh, _, _ in columns])
