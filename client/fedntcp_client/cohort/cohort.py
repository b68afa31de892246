"""A site's patients for one study, as arrays. Nothing here leaves the site."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from fedntcp_client.segmentation.scan import Scan
from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh, WholeDvh
from fedntcp_common.dosimetry.map_definition import MapDefinition
from fedntcp_common.outcomes.observed import Outcomes, Times
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.variables.declarations import Predictor


@dataclass(frozen=True)
class Exclusion:
    patient_id: str
    reason: ExclusionReason
    detail: str


@dataclass(frozen=True)
class Cohort:
    """Rows are sorted by patient ID, so the order of the site's files changes nothing."""

    patient_ids: tuple[str, ...]
    outcomes: Outcomes | None
    """None where no outcome was asked for: in a segmentation study, and for prediction."""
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
    dvhs: dict[WholeDvh, DifferentialDvh] = field(default_factory=dict)
    """Each with a row for each patient."""
    scans: tuple[Scan, ...] | None = None
    """Only in a segmentation study."""
    automatic: tuple[tuple[str, ...], ...] = ()
    """For each included patient who has any, the organs with an automatic contour."""
    automatic_ids: tuple[str, ...] = ()
    summed_ids: frozenset[str] = frozenset()
    """The patients that `automatic` and `summed_fractions` are of."""
    wild: tuple[Exclusion, ...] = ()
    """Values that the site should correct. Their patients are among `exclusions`, unless no model uses the value."""
    ineligible: tuple[str, ...] = ()
    """The patients who do not meet the study's `include`. They are not among `exclusions`."""
    excluded_without: dict[str, frozenset[str]] = field(default_factory=dict)
    """For each predictor that a patient must have, the eligible patients with an outcome who lack it."""
    absent: tuple[str, ...] = ()
    """The variables that the site has no column for, where the study can do without."""

    @property
    def outcome(self) -> Bools:
        """For a time to event, an event by the horizon. For grades, at least `min_grade`."""
        assert self.outcomes, "this cohort was built without an outcome"
        return self.outcomes.event

    @property
    def events(self) -> int | None:
        return int(self.outcomes.event.sum()) if self.outcomes else None

    @property
    def strata(self) -> Bools:
        """The classes that the privacy rules count apart: the two outcomes, or one class of all patients."""
        return self.outcomes.event if self.outcomes else np.zeros(len(self.patient_ids), bool)

    @property
    def outcome_details(self) -> dict[str, Floats]:
        return self.outcomes.details() if self.outcomes else {}

    def headcount(self) -> str:
        patients = f"{len(self.patient_ids)} patients"
        by = " by the horizon" if isinstance(self.outcomes, Times) else ""
        return patients if self.events is None else f"{patients}, {self.events} with the outcome{by}"

    @property
    def set_aside(self) -> tuple[str, ...]:
        return tuple(own.patient_id for own in self.exclusions if own.reason == ExclusionReason.SET_ASIDE)

    def without(self, set_aside: Iterable[str]) -> "Cohort":
        if not (aside := set(set_aside).intersection(self.patient_ids)):
            return self
        kept = np.array([patient not in aside for patient in self.patient_ids])
        drawn = [patient not in aside for patient in self.automatic_ids]
        detail = "Nothing is wrong with this patient's data."
        exclusions = (Exclusion(patient, ExclusionReason.SET_ASIDE, detail) for patient in sorted(aside))
        return replace(
            self,
            patient_ids=tuple(compress(self.patient_ids, kept)),
            outcomes=self.outcomes and self.outcomes.only(kept),
            columns={predictor: values[kept] for predictor, values in self.columns.items()},
            exclusions=(*self.exclusions, *exclusions),
            summed_fractions=len(self.summed_ids - aside),
            summed_ids=self.summed_ids - aside,
            image_ids=tuple(compress(self.image_ids, kept)),
            maps={definition: tuple(compress(paths, kept)) for definition, paths in self.maps.items()},
            dvhs={wanted: dvhs[kept] for wanted, dvhs in self.dvhs.items()},
            scans=self.scans and tuple(compress(self.scans, kept)),
            automatic=tuple(compress(self.automatic, drawn)),
            automatic_ids=tuple(compress(self.automatic_ids, drawn)),
        )
