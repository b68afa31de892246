"""REDCap's exports: a row for each event or repeated form, and a column for each box of a checkbox field."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from fedntcp_client.intake.tables.codes import is_not_known
from fedntcp_client.intake.tables.numbers import readings
from fedntcp_client.intake.tables.table import EVENT_HEADERS, INSTANCE_HEADERS, Table, normalised_id
from fedntcp_client.intake.tables.table_settings import ColumnSettings, normalised_name
from fedntcp_common.io.errors import suggest
from fedntcp_common.variables.declarations import normalised_code

_ARM = re.compile(r"_arm_\d+$|\s*\(arm \d+:.*\)$", re.IGNORECASE)
_BOX = re.compile(r"(.+?)___(\w+)|(.+) \(choice=(.+)\)")
_NEGATIVE_CODE = re.compile(r"_(9[5-9]|9{3,})")
"""A column's name has `_` for the minus sign."""


class Events:
    """A table with several rows for a patient, read as one with a row each."""

    def __init__(self, table: Table) -> None:
        self._events, instances = (
            next((table.cells(name) for name in names if table.has(name)), [""] * len(table.ids))
            for names in (EVENT_HEADERS, INSTANCE_HEADERS)
        )
        by_patient: dict[str | int, list[int]] = {}
        for row, patient in enumerate(table.ids):
            by_patient.setdefault(normalised_id(patient) or row, []).append(row)
        firsts = [rows[0] for rows in by_patient.values()]
        self._table = table
        self._rows = [
            sorted(rows, key=lambda row: readings(instances[row]).get(".", 0)) for rows in by_patient.values()
        ]
        self.patients = replace(
            table,
            ids=[table.ids[row] for row in firsts],
            rows=[table.rows[row] for row in firsts],
            row_numbers=[table.row_numbers[row] for row in firsts],
            broken={at: table.broken[row] for at, rows in enumerate(self._rows) for row in rows if row in table.broken},
            ungrouped=table,
        )

    def choose(
        self, cells: list[str], settings: ColumnSettings, is_value: Callable[[str], bool], one_event: bool
    ) -> list[int | None]:
        """For each patient, the row that holds the value. Raises ValueError where the site file has to say which.

        With `one_event`, the values must not come from several events even if they agree.
        """
        wanted = self._events_named(settings.event)
        filled = [
            [row for row in rows if cells[row] and self._events[row] in wanted and row not in self._table.broken]
            for rows in self._rows
        ]
        is_value = cache(is_value)
        known = [[row for row in rows if is_value(cells[row])] for rows in filled]
        differing = next((rows for rows in known if len({normalised_code(cells[row]) for row in rows}) > 1), None)
        events = list(dict.fromkeys(_ARM.sub("", self._events[row]) for rows in known for row in rows))
        if len(events) > 1 and (differing or one_event) and settings.instance not in ("highest", "lowest"):
            raise ValueError(
                f"it has values at {len(events)} events, such as '{events[0]}' and '{events[1]}'. "
                f'Name the one that is meant, as in event = "{events[-1]}",'
            )
        if differing and settings.instance is None:
            raise ValueError(
                f"patient '{self._table.ids[differing[0]]}' has {len(differing)} entries that differ, from row "
                f'{self._table.row_numbers[differing[0]]}. Give instance = "first", "last", "highest" or "lowest"'
            )
        return [
            _pick(rows, cells, settings.instance) if rows else next(iter(others), None)
            for rows, others in zip(known, filled, strict=True)
        ]

    def _events_named(self, name: str | None) -> set[str]:
        """A name without its arm stands for that event in every arm."""
        events = dict.fromkeys(self._events)
        if name is None:
            return set(events)
        if named := {
            event for event in events if normalised_name(name) in map(normalised_name, (event, _ARM.sub("", event)))
        }:
            return named
        raise ValueError(f"no row is of the event '{name}'. {suggest(name, filter(None, events))} Correct event")


def _pick(rows: list[int], cells: list[str], instance: str | None) -> int:
    if instance not in ("highest", "lowest"):
        return rows[-1 if instance == "last" else 0]
    if len({normalised_code(cells[row]) for row in rows}) == 1:
        return rows[0]
    numbers = {row: set(readings(cells[row]).values()) for row in rows}
    if unclear := [row for row in rows if len(numbers[row]) != 1]:
        raise ValueError(
            f"'{cells[unclear[0]]}' is not plainly a number, so the {instance} entry cannot be told. "
            "Correct it, list it in missing, or change instance"
        )
    return (max if instance == "highest" else min)(rows, key=lambda row: min(numbers[row]))


def boxes_not_known(table: Table, header: str) -> set[int]:
    """The rows where this box's field is marked as not known. REDCap exports its other boxes as 0 there."""

    def field_and_box(name: str) -> tuple[str, bool]:
        if not (match := _BOX.fullmatch(name)):
            return "", False
        field, box = filter(None, match.groups())
        return field, box == "ni" or is_not_known(box, among_numbers=False) or bool(_NEGATIVE_CODE.fullmatch(box))

    field, is_marker = field_and_box(table.header[table.position(header)])
    if not field or is_marker:
        return set()
    markers = [at for at, name in enumerate(table.header) if field_and_box(name) == (field, True)]
    return {row for row, own in enumerate(table.rows) for at in markers if normalised_code(own[at]) in ("1", "checked")}
