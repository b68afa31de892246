"""A site's patients for one study, as arrays. Nothing here leaves the site."""

from dataclasses import dataclass, field
from pathlib import Path

from fedntcp_client.intake.images.source_files import SourceFile
from fedntcp_client.intake.images.sources import Sources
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
class Scan:
    """A patient of a segmentation study."""

    sources: Sources
    sample: SourceFile
    """The CT and contours on the network's lattice. Its name is the digest of its content."""
    volumes_cc: dict[str, float]
    """Of the organs that the patient has a contour of."""


@dataclass(frozen=True)
class Cohort:
    """Rows are sorted by patient ID, so the order of the site's files changes nothing."""

    patient_ids: tuple[str, ...]
    outcome: Bools
    """All false where no outcome was asked for."""
    columns: dict[Predictor, Floats]
    """A variable with levels holds the index of the level. Only one that no model uses can hold NaN."""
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
    """Rows that were taken for footnotes, units or totals, and values that were unusable but excluded nobody."""
    maps: dict[MapDefinition, tuple[Path, ...]] = field(default_factory=dict)
    """A file for each patient, named by the digest of its content."""
    scans: tuple[Scan, ...] | None = None
    """Only in a segmentation study, which has no outcome."""
    automatic: tuple[tuple[str, ...], ...] = ()
    """For each included patient who has any, the organs with an automatic contour."""
    wild: tuple[Exclusion, ...] = ()
    """Values that the site should correct. Their patients are among `exclusions`, unless no model uses the value."""

    def headcount(self) -> str:
        events = f", {self.outcome.sum()} with the outcome" * (self.scans is None)
        return f"{len(self.patient_ids)} patients{events}"
