"""A table of dose features with one row a patient, as `fedntcp extract` writes it."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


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
    plan: str = ""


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
