"""Who stays in a cohort that trains a segmentation network, or that uses one."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedntcp_client.cohort.screening import Screening
from fedntcp_client.intake.exports.sources import Automatic, Sources
from fedntcp_client.intake.images.automatic_contours import automatic_contours
from fedntcp_client.intake.images.discovery import Export
from fedntcp_client.intake.images.extraction import choose_sources, reading_of
from fedntcp_client.intake.images.stored import Folder, stored_for_each
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.segmentation.samples import Sample, SampleRequest, sample_patient
from fedntcp_client.segmentation.scan import Scan
from fedntcp_common.dosimetry.features import ProtonDose
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.progress import Progress
from fedntcp_common.segmentation.model import Contouring, Layout
from fedntcp_common.study.exclusions import ExclusionReason


@dataclass(frozen=True)
class ImagedPatients:
    site: SiteFile
    export: Export
    screening: Screening
    rows: Mapping[str, int]
    """Of the patients who are still included, by their ID in the images."""
    proton_dose: ProtonDose

    def scans(self, layout: Layout, progress: Progress | None) -> dict[int, Scan]:
        """By row. A patient with no CT, or with none of the organs, is excluded."""
        patients = self._sources()
        request = SampleRequest(layout, reading_of(self.site.imaging), Folder.within(self.site.cache))
        stored = stored_for_each(sample_patient, request, patients, self.site.cache, progress)
        scans = {}
        for sources in patients:
            row, own = self.rows[sources.patient_id], stored[sources.patient_id]
            if own.problems:
                self.screening.exclude(row, ExclusionReason.IMAGE_PROBLEM, " ".join(own.problems))
            else:
                labels = Sample.read((file := own.files["sample"]).path).labels
                scans[row] = Scan(sources, file, {organ: label.volume_cc for organ, label in labels.items()})
        if stored and not scans:
            raise InputError(
                f"{self.site.images}: none of the {len(stored)} patients has a CT and a contour to learn from. "
                f"For {min(stored)}: {' '.join(stored[min(stored)].problems)}"
            )
        return scans

    def automatic(
        self, contouring: Contouring, structures: list[str], progress: Progress | None
    ) -> dict[str, Automatic]:
        """By ID in the images. A patient is excluded whose contour cannot be drawn, or is implausible."""
        reading = reading_of(self.site.imaging)
        drawn = automatic_contours(contouring, structures, self._sources(), reading, self.site.cache, progress)
        for patient, own in drawn.items():
            if own.problems:
                self.screening.exclude(self.rows[patient], ExclusionReason.NO_AUTOMATIC_CONTOUR, " ".join(own.problems))
        if len(drawn) == len(self.rows) > 0 and all(own.problems for own in drawn.values()):
            raise InputError(
                f"{self.site.images}: none of the {len(drawn)} patients has a plausible automatic contour. "
                f"For {min(drawn)}: {' '.join(drawn[min(drawn)].problems)}"
            )
        return drawn

    def _sources(self) -> list[Sources]:
        return choose_sources(self.export, self.site.imaging, dict.fromkeys(self.rows), proton_dose=self.proton_dose)
