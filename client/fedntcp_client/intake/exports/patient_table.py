"""The per-patient table, in which a site settles what its export leaves open."""

import re
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from fedntcp_client.intake.tables.table import read_table
from fedntcp_client.intake.tables.table_settings import normalised_name
from fedntcp_common.dosimetry.organs import ORGANS, TARGET, less_target
from fedntcp_common.dosimetry.roi_names import standard_name
from fedntcp_common.io.errors import InputError

REMOVED = "removed"
MAX_FRACTIONS = 100
_COLUMNS = ("plan", "structure_set", "fractions")
_FRACTIONS = re.compile(r"\s*(\d{1,3})(?:[.,]0{1,2}|\s*of\s*(\d{1,3}))?\s*", re.IGNORECASE)


class Fractions(NamedTuple):
    """`20 of 35`: those given, and those that the exported dose was calculated for."""

    given: int
    calculated: int | None = None


@dataclass(frozen=True)
class PatientChoices:
    plan: str = ""
    structure_set: str = ""
    fractions: tuple[Fractions, ...] = ()
    """One count for each phase."""
    rois: dict[str, str] = field(default_factory=dict)
    """By organ: an ROI's name, or `removed`."""
    place: str = ""


def read_patient_table(path: Path) -> dict[str, PatientChoices]:
    """By patient ID as the table spells it. Columns of other names, such as comments, are left alone."""
    table = read_table(path)
    for index, cause in table.broken.items():
        raise InputError(f"{table.place(index)} {cause}")
    organs: dict[str, list[str]] = {}
    known = {normalised_name(name): name for name in (*_COLUMNS, *ORGANS)}
    for column in table.header:
        if organ := standard_name(column) or (column if re.fullmatch(TARGET, column) or less_target(column) else None):
            if organ in organs:
                raise InputError(f"{table.source}: two columns stand for {organ}. Keep one.")
            organs[organ] = table.cells(column)
        elif normalised_name(column) not in known and (
            near := get_close_matches(normalised_name(column), known, 1, 0.8)
        ):
            raise InputError(f"{table.source}: unknown column '{column}'. Did you mean '{known[near[0]]}'?")
    if not organs and not any(map(table.has, _COLUMNS)):
        raise InputError(f"{table.source}: needs a column named plan, structure_set, fractions, or after an organ.")

    plans, sets, counts = (table.cells(name) if table.has(name) else [""] * len(table.ids) for name in _COLUMNS)
    return {
        patient: PatientChoices(
            plans[row],
            sets[row],
            parse_fractions(counts[row], table.place(row)),
            {organ: cells[row] for organ, cells in organs.items() if cells[row]},
            table.place(row),
        )
        for row, patient in enumerate(table.ids)
    }


def parse_fractions(cell: str, place: str) -> tuple[Fractions, ...]:
    phases = []
    for part in cell.split("+") if cell else ():
        counts = [int(count) for count in match.groups() if count] if (match := _FRACTIONS.fullmatch(part)) else []
        if not counts or not all(1 <= count <= MAX_FRACTIONS for count in counts):
            raise InputError(
                f"{place}: fractions is '{cell}'. Give a whole number from 1 to {MAX_FRACTIONS}, "
                "or one for each phase, as in 25 + 10 or 25 + 8 of 10, or leave it empty."
            )
        phases.append(Fractions(*counts))
    return tuple(phases)
