"""A site's complete cases for one study, as arrays. Nothing here leaves the site."""

from dataclasses import dataclass, field
from pathlib import Path

from fedntcp_common.arrays import Bools, Floats
from fedntcp_common.dosimetry.map_definition import MapDefinition
from fedntcp_common.exclusions import ExclusionReason
from fedntcp_common.variables import Predictor


@dataclass(frozen=True)
class Exclusion:
    patient_id: str
    reason: ExclusionReason
    detail: str


@dataclass(frozen=True)
class Cohort:
    """Rows are sorted by patient ID, so the order of the site's files changes nothing."""

    patient_ids: tuple[str, ...]
    outcome: Bools
    """All false where no outcome was asked for."""
    columns: dict[Predictor, Floats]
    """Finite throughout. A variable with levels holds the index of the level."""
    exclusions: tuple[Exclusion, ...]
    tabulated: tuple[str, ...]
    """Dose metrics that came from the clinical table, which the phantom cannot check."""
    summed_fractions: int
    """Included patients whose EQD2 rests on a fraction count summed over fraction groups."""
    image_ids: tuple[str, ...] = ()
    """`patient_ids` as the images spell them. Empty where the study needs no images."""
    images_without_row: tuple[str, ...] = ()
    """Patients who have images but are not in the clinical table, and so are no part of the cohort."""
    notes: tuple[str, ...] = ()
    """Rows of the table that were taken for footnotes, units or totals."""
    maps: dict[MapDefinition, tuple[Path, ...]] = field(default_factory=dict)
    """A file for each patient, named by the digest of its content."""
