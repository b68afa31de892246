"""What is worth a look in a patient's data. A flag excludes nobody."""

from dataclasses import dataclass
from enum import StrEnum


class FlagKind(StrEnum):
    FRACTIONS = "Unusual number of fractions"
    HIGHEST_DOSE = "Unusual highest dose"
    MISSING_SLICES = "Missing slices"
    ISLAND = "Stray island"
    PARTS = "Contour in separate parts"
    POSITION = "Unusual position"
    VOLUME = "Unusual volume"
    MEAN_DOSE = "Unusual mean dose"
    CT_NUMBER = "Unusual CT numbers"
    ZERO_DOSE = "No dose in part of an organ"
    STORED_DVH = "Differs from the planning system"
    WILD_VALUE = "Unusual value"
    UNREADABLE = "A file cannot be shown"


@dataclass(frozen=True)
class Flag:
    kind: FlagKind
    text: str
    structure: str = ""
