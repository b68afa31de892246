"""One patient's dose, organs and CT, in patient coordinates. Each is read when it is first needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedntcp_client.intake.dicom.pixels import read_ct_hu, read_dose_gy
from fedntcp_client.intake.dicom.structure_set import StructureSet
from fedntcp_client.intake.image_settings import DoseUnit
from fedntcp_client.intake.images.automatic_rois import AutomaticRoi
from fedntcp_client.intake.images.organ_finder import OrganFinder, Removed
from fedntcp_client.intake.images.rois import Roi
from fedntcp_client.intake.images.source_files import SourceFile
from fedntcp_client.intake.images.sources import NO_STRUCTURE_SET, PhaseSource, Sources
from fedntcp_common.contouring.model import organs_of
from fedntcp_common.dosimetry.dose import Dose, Phase
from fedntcp_common.dosimetry.geometry import Image
from fedntcp_common.dosimetry.measure import IrradiatedOrgan
from fedntcp_common.dosimetry.organs import OF_A_PAIR
from fedntcp_common.dosimetry.problems import NotComputable

_HIGHEST_GY = {"dicom": 1000, "volumes": 250}
"""DICOM states its unit, and brachytherapy goes high. Where no unit is stated, more than this is cGy."""
_LEAST_GY_A_FRACTION = 0.15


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
        if self.sources.dose_problem:
            raise NotComputable(self.sources.dose_problem)
        return Dose(tuple(map(self._read_phase, self.sources.phases)))

    @cached_property
    def finder(self) -> OrganFinder:
        sources = self.sources
        rois: Sequence[Roi]
        if sources.roi_problem == NO_STRUCTURE_SET and sources.automatic:
            rois = ()
        elif sources.roi_problem:
            raise NotComputable(sources.roi_problem)
        elif sources.format == "dicom":
            rois = StructureSet(sources.roi_files[0].path, sources.frame, sources.ct_z_mm).rois
        else:
            from fedntcp_client.intake.images.volumes import read_masks

            rois = read_masks(sources.roi_files)
        masks = sources.automatic.masks if sources.automatic else {}
        automatic = {organ: AutomaticRoi(file) for organ, file in masks.items()}
        return OrganFinder(rois, self._reading.roi_names, sources.chosen_rois, automatic)

    @cached_property
    def ct_hu(self) -> Image:
        if not self.sources.ct_files:
            raise NotComputable(self.sources.ct_problem or self.sources.roi_problem)
        if self.sources.format == "dicom":
            return read_ct_hu([file.path for file in self.sources.ct_files])
        return _read_volume(self.sources.ct_files[0])

    def rois(self, structure: str) -> list[Roi]:
        """The ROI of an organ, or the two of a combined one such as `Parotids`.

        Of a pair, `_Ipsi` has the higher mean physical dose. A removed gland is the ipsilateral one.
        """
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
                if self.finder.named(structure) and not is_drawn:
                    return [self.finder.find(structure)]
                raise NotComputable(f"it needs {organ}, but {problem}") from None
        if len(pair) < (2 if ending == "_Ipsi" else 1):
            raise Removed("it was removed by surgery")
        if ending == "s" or len(pair) == 1:
            return pair
        pair.sort(key=lambda roi: IrradiatedOrgan([roi.occupancy], self.dose, None).dvh.mean_gy)
        return pair[1:] if ending == "_Ipsi" else pair[:1]

    def _read_phase(self, source: PhaseSource) -> Phase:
        images = [self._read_dose_gy(file) for file in source.files]
        name = source.files[0].name
        if source.one_session:
            if source.fractions is None:
                raise NotComputable(f"{name} is the dose of one session, and the number of fractions is not known")
            images = [Image(image.values * np.float32(source.fractions), image.grid) for image in images]
        planned = sum(filter(None, source.planned_fractions))
        if planned > 1 and (most_gy := sum(image.values.max() for image in images)) < planned * _LEAST_GY_A_FRACTION:
            raise NotComputable(
                f"{name} reaches only {most_gy:.2f} Gy, which looks like one session of the plan's {planned}. "
                "Export the dose of the whole course"
            )
        return Phase(tuple(images), source.fractions)

    def _read_dose_gy(self, file: SourceFile) -> Image:
        image = read_dose_gy(file.path) if self.sources.format == "dicom" else _read_volume(file)
        least, most = float(image.values.min()), float(image.values.max())
        if not np.isfinite([least, most]).all():
            raise NotComputable(f"{file.name} holds values that are not numbers. Export it again")
        if most <= 0 or least < -0.02 * most:  # resampling by splines leaves small negative ripples
            raise NotComputable(f"{file.name} runs from {least:g} to {most:g}, so it is no dose. Export it again")
        highest = _HIGHEST_GY[self.sources.format]
        if self.sources.format == "volumes" and self._reading.dose_unit == "cGy":
            if most <= highest:
                raise NotComputable(f"{file.name} reaches only {most:g}, so it looks like Gy, though dose_unit is cGy")
            image, most, highest = Image(image.values / np.float32(100), image.grid), most / 100, _HIGHEST_GY["dicom"]
        if most > highest:
            remedy = "Export it in Gy" + ("" if self.sources.format == "dicom" else ", or set the dose unit to cGy")
            raise NotComputable(f"{file.name} reaches {most:g}, which is too high for Gy. {remedy}")
        return image if least >= 0 else Image(np.maximum(image.values, 0), image.grid)


def _read_volume(file: SourceFile) -> Image:
    from fedntcp_client.intake.images.volumes import Volume  # SimpleITK is slow to import

    return Volume(file).image()
