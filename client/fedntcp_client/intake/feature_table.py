"""A table of dose features with one row a patient, as `fedntcp extract` writes it.

A rerun on files that have not changed is answered from here, without loading NumPy or pydantic.
"""

import json
import os
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedntcp_client.intake.images.cache import Cache, database_in, open_cache
from fedntcp_client.intake.images.walk import stamp, walk
from fedntcp_common.progress import Progress


@dataclass(frozen=True)
class TableRequest:
    """The arguments of `fedntcp.extract`."""

    paths: Sequence[Path]
    structures: Sequence[str]
    metrics: Sequence[str]
    physical: bool
    fractions: int | None
    patients: Path | None
    roi_names: Mapping[str, str | Sequence[str]]
    dose_unit: Literal["Gy", "cGy"]
    proton_dose: Literal["rbe", "physical"]
    proton_rbe: float | None
    contours: Path | None
    replace_contours: bool


@dataclass(frozen=True)
class FeatureTable:
    patient_ids: list[str]
    columns: list[str]
    remarks: dict[str, list[str]]
    """The columns of text that follow the features. `problems` is the last."""
    omissions: list[str]
    """Sentences on what has no row."""
    values: "array[float]"
    """Row after row."""
    worth_retrying: bool = False

    @property
    def header(self) -> list[str]:
        return ["patient_id", *self.columns, *self.remarks]

    def rows(self) -> Iterator[list[object]]:
        width = len(self.columns)
        for row, (patient_id, *remarks) in enumerate(zip(self.patient_ids, *self.remarks.values(), strict=True)):
            values = self.values[row * width : (row + 1) * width]
            yield [patient_id, *(float(f"{value:.7g}") for value in values), *remarks]


def feature_table(
    request: TableRequest, cache: Path | None, progress: Progress | None = None, out: Path | None = None
) -> FeatureTable:
    """`out` is where the table will be written, which may be among the images."""
    state = _state_of_files(request, cache, out) if cache and not request.contours else None
    if state:
        with open_cache(cache) as opened:
            if opened and (entry := opened.get(Cache.key(request))) and entry.startswith(state):
                return _decode(entry.removeprefix(state))

    from fedntcp_client.intake.tabulation import tabulate

    table = tabulate(request, cache, progress)
    if state and not table.worth_retrying:
        with open_cache(cache) as opened:
            assert opened
            opened.put(Cache.key(request), state + _encode(table))
    return table


def _state_of_files(request: TableRequest, cache: Path, out: Path | None) -> bytes | None:
    """None if some file's state cannot be told."""
    own = {os.path.abspath(path) for path in (out, database_in(cache)) if path}  # noqa: PTH100 (as `walk` spells them)
    stamps = [stamp(path) for path in walk(request.paths) if path not in own]
    stamps += [stamp(os.fspath(request.patients))] if request.patients else []
    return Cache.key(stamps) if all(stamps) else None


def _encode(table: FeatureTable) -> bytes:
    texts = [table.patient_ids, table.columns, table.remarks, table.omissions]
    return json.dumps(texts).encode() + b"\n" + table.values.tobytes()


def _decode(entry: bytes) -> FeatureTable:
    texts, _, values = entry.partition(b"\n")
    patient_ids, columns, remarks, omissions = json.loads(texts)
    return FeatureTable(patient_ids, columns, remarks, omissions, array("d", values))
