"""Exports that list one structure after another: Eclipse, RayStation and Monaco."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from fedntcp_client.intake.dvhs.exported import (
    CUT_SHORT,
    DvhExport,
    ExportedDvh,
    Plan,
    gy_per,
    infer_differential,
    is_percent,
    stated,
)
from fedntcp_common.dosimetry.problems import NotComputable

_KEY = re.compile(r"[#\s]*([^\W\d][^:\[]{0,80}|% for dose[^:\[]{0,9})(?:\[([^\]]{0,20})\]\s*)?:(.*)", re.IGNORECASE)
_COLUMN = re.compile(r"([^\[\]]{1,80})\[([^\]]{0,20})\]")
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?")
_SEPARATOR = re.compile('[;"]')
_TIME = re.compile(r"\d:\d\d")
_A_SUM = (None, None)
_CONVERTED = re.compile(r"eqd2|(?<![a-z])bed(?![a-z])|^(fraction|beam) dose", re.IGNORECASE)


@dataclass
class _Block:
    """The lines from one heading to the next."""

    values: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    columns: list[tuple[str, str]] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)

    def dose_gy(self, key: str, gy_per_percent: float | None = None) -> float | None:
        if (value := stated(self.values.get(key, ""))) is None:
            return None
        return (
            (gy_per_percent and value * gy_per_percent) if self.units[key] == "%" else value * gy_per(self.units[key])
        )

    def cells(self, dose_at: int, volume_at: int, width: int) -> list[tuple[str, str]]:
        for row in (row for row in self.rows if len(row) != width):
            raise NotComputable(f"the line '{' '.join(row)[:60]}' is not {width} numbers. Export it again")
        return [(row[dose_at], row[volume_at]) for row in self.rows]


def _blocks(lines: list[str], *headings: str) -> Iterator[_Block]:
    """The first is what comes before any heading. Keys are in lower case, with nothing but their letters."""
    block = _Block()
    for line in lines:
        if (words := _SEPARATOR.sub(" ", line).split()) and _NUMBER.fullmatch(words[0]) and ":" not in line:
            block.rows.append(words)
        elif match := _KEY.fullmatch(line):
            key = re.sub("[^a-z]", "", match[1].casefold())
            if key in headings and (key == headings[0] or headings[0] not in block.values):
                yield block
                block = _Block()
            block.values[key], block.units[key] = match[3].strip(), (match[2] or "").strip()
        elif "[" in line:
            block.columns = [(" ".join(name.casefold().split()), unit.strip()) for name, unit in _COLUMN.findall(line)]
    yield block


def _only_id(blocks: list[_Block], lines: list[str]) -> str:
    if sum(bool(re.match(r"[#\s]*patient\s*id\s*:", line, re.IGNORECASE)) for line in lines) > 1:
        raise NotComputable("it holds several exports. Keep each in a file of its own")
    return next((block.values["patientid"] for block in blocks if "patientid" in block.values), "")


def read_eclipse(lines: list[str]) -> DvhExport:
    blocks = list(_blocks(lines, "structure", "plan", "plansum"))
    plans = [block for block in blocks[1:] if "structure" not in block.values]
    dvhs = []
    for block in (block for block in blocks if "structure" in block.values):
        name, course = block.values.get("plan", block.values.get("plansum", "")), block.values.get("course", "")
        own = [
            plan
            for plan in plans
            if name in (plan.values.get("plan"), plan.values.get("plansum"))
            and plan.values.get("course", course) == course
        ] or plans
        header = own[0] if len(own) == 1 else _Block()
        is_sum = "plansum" in header.values or "plansum" in block.values
        name = block.values.get("uncertaintyplan", name)
        dvhs.append(dvh := ExportedDvh(block.values["structure"], Plan(name, course, _A_SUM if is_sum else (None,))))
        try:
            _fill_from_eclipse(dvh, block, header)
        except NotComputable as problem:
            dvh.problem = str(problem)
    return DvhExport(_only_id(blocks, lines), dvhs)


def _fill_from_eclipse(dvh: ExportedDvh, block: _Block, plan: _Block) -> None:
    if not block.rows:
        return
    at = {name: index for index, (name, _) in enumerate(block.columns)}
    volume_at = next((index for name, index in at.items() if "volume" in name), None)
    dose_at = at.get("dose", at.get("relative dose"))
    if volume_at is None or dose_at is None:
        raise NotComputable("its columns of dose and volume have no headers. Export it again, in English")
    prescribed_gy = plan.dose_gy("prescribeddose") or plan.dose_gy("totaldose")
    isodose = stated(plan.values.get("fordose", ""))
    gy_per_percent = prescribed_gy / isodose if prescribed_gy and isodose else None
    dose_unit, (volume_name, volume_unit) = block.columns[dose_at][1], block.columns[volume_at]
    dvh.gy_per_unit = gy_per_percent if dose_unit == "%" and gy_per_percent else gy_per(dose_unit)
    dvh.is_differential, dvh.in_percent = "ddose" in volume_name, is_percent(volume_unit.partition("/")[0])
    dvh.volume_cc = stated(block.values.get("volume", ""))
    if dvh.is_differential and not dvh.in_percent and dvh.volume_cc is None:  # it is what settles the unit of the bins
        raise NotComputable("its DVH is differential, and its volume is not stated. Export a cumulative DVH")
    if dvh.is_differential and volume_unit.endswith("%") and gy_per_percent:
        dvh.gy_per_density_unit = gy_per_percent
    dvh.mean_gy = block.dose_gy("meandose", gy_per_percent)
    covered = stated(block.values.get("dosecover", ""))
    dvh.outside_percent = 0 if covered is None else 100 - covered
    dvh.cells = block.cells(dose_at, volume_at, len(block.columns))


def read_raystation(lines: list[str]) -> DvhExport:
    blocks = list(_blocks(lines, "roiname"))
    dose_name, dvhs = blocks[0].values.get("dosename", ""), []
    for block in blocks[1:]:
        plan = Plan(dose_name, "", _A_SUM if dose_name.casefold().startswith("summed") else (None,))
        dvhs.append(dvh := ExportedDvh(block.values["roiname"], plan))
        try:
            if _CONVERTED.search(dose_name):
                raise NotComputable(f"'{dose_name}' is not the physical dose of a whole plan. Export that")
            dvh.gy_per_unit = gy_per(block.values.get("doseunit", block.values.get("unit", "")))
            dvh.in_percent = is_percent(block.values.get("volumeunit", "%"))
            dvh.outside_percent = stated(block.values.get("roivolumefractionoutsidegrid", "")) or 0
            dvh.cells = block.cells(0, 1, 2)
        except NotComputable as problem:
            dvh.problem = str(problem)
        dose_name = block.values.get("dosename", dose_name)  # it heads the structures that follow
    return DvhExport(_only_id(blocks, lines), dvhs)


def read_monaco(lines: list[str]) -> DvhExport:
    start = next(at for at, line in enumerate(lines) if "dose units" in line.casefold())
    (header,) = _blocks(lines[start].split("|"), "")
    patient_id = _only_id([header], lines).rpartition("~")[2].strip()
    plan, dvhs = Plan(header.values.get("planname", "")), dict[str, ExportedDvh]()
    gy_per_unit, in_percent = (
        gy_per(header.values.get("doseunits", "")),
        is_percent(header.values.get("volumeunits", "")),
    )
    rows = [line.strip().rsplit(None, 2) for line in lines[start + 1 :] if line.strip()]
    points = [at for at, row in enumerate(rows) if len(row) == 3 and all(map(_NUMBER.fullmatch, row[1:]))]
    for row in rows[points[0] : points[-1] + 1] if points else ():
        if len(row) < 3:
            raise NotComputable(f"the line '{' '.join(row)[:60]}' is not a name and two numbers. Export it again")
        dvhs.setdefault(row[0], ExportedDvh(row[0], plan, [], gy_per_unit, in_percent)).cells.append((row[1], row[2]))
    infer_differential(list(dvhs.values()))
    # No volume is stated, so only the time that closes the file shows that a differential DVH has all its bins.
    is_open = points and not any(_TIME.search(" ".join(row)) for row in rows[points[-1] + 1 :])
    if is_open and (last := dvhs[rows[points[-1]][0]]).is_differential and stated(last.cells[-1][1]):
        last.problem = CUT_SHORT
    return DvhExport(patient_id, list(dvhs.values()))
