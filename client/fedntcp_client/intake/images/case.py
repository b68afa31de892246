"""One patient's dose, organs and CT, in patient coordinates. Each is read when it is first needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fedntcp_client.intake.dicom.ct import read_ct_hu
from fedntcp_client.intake.dicom.elements import DicomFile
from fedntcp_client.intake.dicom.segmentation import Segmentation
from fedntcp_client.intake.dicom.structure_set import StructureSet
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_client.intake.dvhs.dvh_patients import ONLY_DVHS
from fedntcp_client.intake.dvhs.dvh_rois import DvhRoi, dvh_as_given, read_dvh_rois
from fedntcp_client.intake.exports.image_settings import DoseUnit
from fedntcp_client.intake.exports.rois import Roi
from fedntcp_client.intake.exports.sources import NO_STRUCTURE_SET, Sources
from fedntcp_client.intake.images.automatic_rois import AutomaticRoi
from fedntcp_client.intake.images.doses import check_fractions, read_dose
from fedntcp_client.intake.images.masks import read_masks
from fedntcp_client.intake.images.organ_finder import OrganFinder, Removed
from fedntcp_client.intake.images.subtraction import Remainder
from fedntcp_client.intake.images.volumes import Volume
from fedntcp_common.dosimetry.dose import Dose
from fedntcp_common.dosimetry.dvh import Dvh
from fedntcp_common.dosimetry.features import parse_metric
from fedntcp_common.dosimetry.geometry import Image
from fedntcp_common.dosimetry.hounsfield import require_hounsfield_units
from fedntcp_common.dosimetry.measure import IrradiatedOrgan
from fedntcp_common.dosimetry.organs import OF_A_PAIR, less_target
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.segmentation.model import organs_of


@dataclass(frozen=True)
class Reading:
    """The site's settings that bear on every patient."""

    roi_names: Mapping[str, Sequence[str]]
    dose_unit: DoseUnit


class Case:
    """Whatever is missing, ambiguous or damaged raises NotComputable when it is asked for."""

    def __init__(self, sources: Sources, reading: Reading) -> None:
        self.sources, self._reading = sources, reading

    @cached_property
    def dose(self) -> Dose:
        if self.has_only_dvhs:
            raise NotComputable(self.sources.dose_problem or ONLY_DVHS)
        return read_dose(self.sources, self._reading.dose_unit)

    @property
    def has_only_dvhs(self) -> bool:
        return self.sources.format == "dvhs"

    def check_dose(self) -> None:
        if self.sources.dose_problem or not self.has_only_dvhs:
            _ = self.dose

    def irradiated(
        self, rois: Sequence[Roi], alpha_beta_gy: float | None, cluster_grid_mm: float = 2.0
    ) -> IrradiatedOrgan | Dvh:
        """Either gives `value(metric)` and the `differential` DVH, in physical dose if `alpha_beta_gy` is None."""
        if self.has_only_dvhs:
            self.check_dose()
            return dvh_as_given([roi for roi in rois if isinstance(roi, DvhRoi)], self.sources.phases[0], alpha_beta_gy)
        return IrradiatedOrgan([roi.occupancy for roi in rois], self.dose, alpha_beta_gy, cluster_grid_mm)

    def check_eqd2(self) -> None:
        if self.sources.eqd2_problem:
            raise NotComputable(self.sources.eqd2_problem)
        if not self.has_only_dvhs:
            check_fractions(self.sources, self.dose)

    @cached_property
    def finder(self) -> OrganFinder:
        sources = self.sources
        rois: Sequence[Roi]
        if sources.roi_problem.startswith(NO_STRUCTURE_SET) and sources.automatic:
            rois = ()
        elif sources.roi_problem:
            raise NotComputable(sources.roi_problem)
        elif self.has_only_dvhs:
            rois = read_dvh_rois(sources)
        elif sources.format == "dicom":
            rois = [roi for file in sources.roi_files for roi in self._read_dicom_rois(DicomFile(file.path))]
        else:
            rois = read_masks(sources.roi_files, self._dose_volume)
        masks = sources.automatic.masks if sources.automatic else {}
        automatic = {organ: AutomaticRoi(file) for organ, file in masks.items()}
        return OrganFinder(rois, self._reading.roi_names, sources.chosen_rois, automatic)

    @cached_property
    def ct(self) -> Image:
        """In whatever units its files hold."""
        if not self.sources.ct_files:
            raise NotComputable(self.sources.ct_problem or self.sources.roi_problem)
        if self.sources.format == "dicom":
            return read_ct_hu([file.path for file in self.sources.ct_files])
        return Volume(self.sources.ct_files[0], self._dose_volume).image()

    @cached_property
    def ct_hu(self) -> Image:
        require_hounsfield_units(self.ct.values)
        return self.ct

    @cached_property
    def _dose_volume(self) -> Volume | None:
        return Volume(self.sources.phases[0].doses[0][0]) if self.sources.phases else None

    def _read_dicom_rois(self, file: DicomFile) -> Sequence[Roi]:
        if Tag.SegmentSequence in file.read_through(Tag.SegmentSequence):
            return Segmentation(file, self.sources.ct_z_mm).rois
        return StructureSet(file, self.sources.frame, self.sources.ct_z_mm).rois

    def rois(self, structure: str) -> list[Roi]:
        """The ROI of an organ, or the two of a combined one such as `Parotids`.

        Of a pair, `_Ipsi` has the higher mean physical dose. A removed gland is the ipsilateral one.
        """
        if parts := less_target(structure):
            return self._remainders(structure, *parts)
        if self.has_only_dvhs and self.finder.alike(structure):  # two DVHs in percent could not be joined
            return [self.finder.find(structure)]
        is_drawn = any(organ in self.finder.automatic for organ in organs_of(structure))
        if structure not in OF_A_PAIR or (structure in self._reading.roi_names and not is_drawn):
            return [self.finder.find(structure)]
        stem, ending = OF_A_PAIR[structure]
        pair = []
        for organ in (f"{stem}_L", f"{stem}_R"):
            try:
                pair.append(self.finder.find(organ))
            except Removed:
                pass
            except NotComputable as problem:
                if self.finder.alike(structure) and not is_drawn:
                    return [self.finder.find(structure)]
                raise NotComputable(str(problem), organ) from None
        if len(pair) < (2 if ending == "_Ipsi" else 1):
            raise Removed("it was removed by surgery")
        if ending == "s" or len(pair) == 1:
            return pair
        pair.sort(key=lambda roi: self.irradiated([roi], None).value(parse_metric("Dmean")))
        return pair[1:] if ending == "_Ipsi" else pair[:1]

    def _remainders(self, structure: str, organ: str, target: str) -> list[Roi]:
        """An ROI of this very name comes first, and one that is spelled otherwise last."""
        finder = self.finder
        if not (self.has_only_dvhs or finder.is_named(structure)):
            try:
                rois, targets = self.rois(organ), finder.targets(target)
                return [Remainder(roi, targets) for roi in rois]
            except NotComputable as problem:
                if not finder.alike(structure):
                    raise NotComputable(str(problem), problem.organ or organ) from None
        elif not (finder.is_named(structure) or finder.alike(structure)):
            raise NotComputable(
                "no ROI was found, and one DVH cannot be subtracted from another. Export its own DVH or, if that has "
                "another name, give it under roi_names in the site file"
            )
        return [finder.find(structure)]
