"""The folder that a Pinnacle script writes for a patient: three tables, and in `Data` a list and a file a structure."""

import csv
import re
from collections.abc import Callable
from pathlib import Path

from fedntcp_client.intake.dvhs.exported import DvhExport, ExportedDvh, Plan, gy_per, infer_differential, stated
from fedntcp_client.intake.exports.patient_table import MAX_FRACTIONS
from fedntcp_common.dosimetry.problems import NotComputable

_TABLES = ("PatInfo.csv", "PlanInfo.csv", "DoseInfo.csv")
_POINTS = re.compile(r"Points[^{\n]{0,20}\{([^}]*)\}")

Lines = Callable[[Path], list[str]]


def files_beside(listing: Path) -> list[Path]:
    """The other files that the DVHs of `Data/Info.csv` depend on."""
    files = [*(listing.parents[1] / name for name in _TABLES), *sorted(listing.parent.glob("*.csv"))]
    return [file for file in files if file != listing and file.is_file()]


def read_pinnacle(listing: Path, lines_of: Lines) -> DvhExport:
    patient, plans, doses = (_table(listing.parents[1] / name, lines_of) for name in _TABLES)
    counts = (stated(_find(row, "numberoffractions")[1]) for row in doses)
    fractions = tuple(int(n) if n and n in range(1, MAX_FRACTIONS + 1) else None for n in counts)
    plan, dose_unit = Plan(_find(plans[0], "planname")[1], "", fractions), _find(doses[0], "prescriptiondose")[0]
    dvhs = []
    for row in _table(listing, lines_of):
        dvh = ExportedDvh(_find(row, "regionofinterestname")[1], plan, in_percent=False)
        dvhs.append(dvh)
        try:
            dvh.gy_per_unit, dvh.volume_cc = gy_per(dose_unit), stated(_find(row, "volume")[1])
            mean_unit, mean = _find(row, "dosemean")
            dvh.mean_gy = (value := stated(mean)) and value * gy_per(mean_unit or dose_unit)
            file = listing.parent / Path(f"{_find(row, 'filename')[1]}.csv").name
            if not (match := _POINTS.search("\n".join(lines_of(file)))):
                raise NotComputable(f"{file.name} has no Points, or is cut short. Export it again")
            numbers = match[1].replace(",", " ").split()
            dvh.cells = list(zip(numbers[::2], [*numbers[1::2], ""], strict=False))
        except NotComputable as problem:
            dvh.problem = str(problem)
    infer_differential(dvhs)
    return DvhExport(_find(patient[0], "medicalrecordnumber")[1], dvhs)


def _table(path: Path, lines_of: Lines) -> list[dict[str, str]]:
    try:
        rows = list(csv.DictReader(filter(str.strip, lines_of(path)), restval="", skipinitialspace=True))
    except csv.Error:
        rows = []
    if not rows or any(None in row for row in rows):
        raise NotComputable(f"{path.name} is empty, or its rows do not fit its header. Export it again")
    return rows


def _find(row: dict[str, str], start: str) -> tuple[str, str]:
    """The unit that ends the header, and the value, of the first column whose header starts so."""
    for header, value in row.items():
        if (letters := re.sub("[^a-z]", "", header.casefold())).startswith(start):
            return letters.removeprefix(start), value.strip()
    return "", ""
