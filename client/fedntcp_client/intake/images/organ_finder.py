"""Which of a patient's ROIs is each structure."""

import re
from collections.abc import Mapping, Sequence

from fedntcp_client.intake.exports.patient_table import REMOVED
from fedntcp_client.intake.exports.rois import Roi
from fedntcp_client.intake.exports.sources import SETTLE
from fedntcp_common.dosimetry.organs import ORGANS, PAIRED, TARGET
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.dosimetry.roi_names import compound_name, is_derived, standard_name
from fedntcp_common.io.errors import abridged, suggest

_MIDLINE_ORGANS = ("Brainstem", "SpinalCord", "Bone_Mandible", "External")
_OFF_MIDLINE_MM = 10
_PART_OF_A_TARGET = r"(?:[ _-]?(?:[ptn]|ln|prim|primary|tumou?r|nodes?|nodal|total|all))?(?:[ _-]?[1-9])?"


class Removed(NotComputable):
    pass


class _Missing(NotComputable):
    pass


class OrganFinder:
    """In order: an automatic contour, the per-patient table, the site's ROI names, and the built-in rules."""

    def __init__(
        self,
        rois: Sequence[Roi],
        site_names: Mapping[str, Sequence[str]],
        chosen: Mapping[str, str],
        automatic: Mapping[str, Roi],
    ) -> None:
        self.rois, self._site_names, self._chosen, self.automatic = rois, site_names, chosen, automatic

    def is_removed(self, organ: str) -> bool:
        return self._chosen.get(organ, "").casefold() == REMOVED

    def is_missing(self, organ: str) -> bool:
        """It has no ROI, or an empty one. One that is ambiguous or damaged is for the site to settle."""
        try:
            self._by_name(organ)
        except NotComputable as problem:
            return isinstance(problem, _Missing)
        return False

    def find(self, structure: str) -> Roi:
        """`structure` is a TG-263 name or an ROI's own. A paired organ must lie on its side of the patient."""
        if structure not in ORGANS and structure not in self._site_names and not self.named(structure):
            structure = standard_name(structure) or structure
        roi = self._by_name(structure)
        if structure[:-2] in PAIRED and structure in ORGANS and structure not in self._chosen and roi.has_shape:
            self._check_side(structure, roi)
        return roi

    def named(self, name: str) -> list[Roi]:
        """ROIs of exactly this name, or else of this name in another letter case, or else a label such as `seg:2`."""
        found = [roi for roi in self.rois if roi.name == name]
        found = found or [roi for roi in self.rois if roi.name.casefold().split() == name.casefold().split()]
        if not found and (match := re.fullmatch(r"(.+):(\d{1,9})", name)):
            return [label for roi in self.named(match[1]) if (label := roi.labelled(int(match[2])))]
        return found

    def alike(self, structure: str) -> list[Roi]:
        """As `named`, or else those that mean the same, such as `Both lungs` for `Lungs`."""
        return self.named(structure) or [roi for roi in self.rois if compound_name(roi.name) == structure]

    def is_named(self, structure: str) -> bool:
        """Whether a drawn ROI has this very name, or one that the site gives for it."""
        names = (structure, *self._site_names.get(structure, ()))
        return structure in self._chosen or any(not roi.is_empty() for name in names for roi in self.named(name))

    def targets(self, target: str) -> list[Roi]:
        """Those that the site names, joined by +. Or else a `GTV` together with the likes of `GTVp` and `GTVn`."""
        for choice in [self._chosen[target]] if target in self._chosen else self._site_names.get(target, ()):
            if choice.casefold() == REMOVED:
                return []
            parts = [self.named(part.strip()) for part in ([choice] if self.named(choice) else choice.split(" + "))]
            if all(len(found) == 1 and not found[0].is_empty() for found in parts):
                return [found[0] for found in parts]
            if target in self._chosen:
                raise NotComputable(f"the ROI '{choice}', named {SETTLE}, is missing or empty", target)
        own = [roi for roi in self.rois if roi.name.casefold().startswith(target.casefold()) and not roi.is_empty()]
        parts_of = re.compile(_PART_OF_A_TARGET if target.endswith("TV") else "", re.IGNORECASE)
        known = [roi for roi in own if parts_of.fullmatch(roi.name[len(target) :])]
        if known and (known == own or any(roi in known for roi in self.named(target))):
            return known
        found = f"it could be any of {abridged(repr(roi.name) for roi in own)}" if own else "no ROI was found"
        raise NotComputable(
            f"{found}. Name its ROI, or several joined by +, {SETTLE} or under roi_names in the site file", target
        )

    def _by_name(self, structure: str) -> Roi:
        if structure in self.automatic:
            return self.automatic[structure]
        candidates = self._candidates(structure)
        drawn = [roi for roi in candidates if not roi.is_empty()]
        if len(drawn) == 1:
            return drawn[0]
        if drawn:
            names = " and ".join(f"'{roi.name}'" for roi in drawn)
            raise NotComputable(f"{names} could each be it. Name one {SETTLE}, or under roi_names in the site file")
        if candidates:
            raise _Missing(f"the ROI '{candidates[0].name}' is empty")
        # The other side's gland has the nearest name of all, and must not be offered.
        others = [name for name in self._offered(structure) if structure not in ORGANS or not standard_name(name)]
        nearest = suggest(structure, others).replace("Choose from", "Other ROIs")
        raise _Missing(f"no ROI was found. {nearest}".strip())

    def _offered(self, structure: str) -> list[str]:
        """The names that a message may suggest. An organ with a margin would give a plausible, wrong dose."""
        own_target = re.compile(match[0] if (match := re.search(TARGET, structure)) else "^$", re.IGNORECASE)
        if is_derived(own_target.sub("T", structure)):
            return [roi.name for roi in self.rois]
        return [roi.name for roi in self.rois if not is_derived(own_target.sub("T", roi.name))]

    def _candidates(self, structure: str) -> list[Roi]:
        if (choice := self._chosen.get(structure)) is not None:
            if self.is_removed(structure):
                raise Removed("it was removed by surgery")
            if not (found := self.named(choice)):
                names = (REMOVED, *self._offered(structure))
                raise NotComputable(f"the ROI '{choice}', named {SETTLE}, was not found. {suggest(choice, names)}")
            return found
        for name in self._site_names.get(structure, ()):
            if drawn := [roi for roi in self.named(name) if not roi.is_empty()]:
                return drawn
        if structure not in ORGANS:
            return self.alike(structure)
        given_away = {name.casefold() for name in self._chosen.values()} | {
            name.casefold() for organ in ORGANS if organ != structure for name in self._site_names.get(organ, ())
        }
        return [r for r in self.rois if standard_name(r.name) == structure and r.name.casefold() not in given_away]

    def _check_side(self, organ: str, roi: Roi) -> None:
        """Against its partner if there is one, and otherwise against an organ in the midline."""
        left = organ.endswith("L")
        partner = organ[:-1] + ("R" if left else "L")
        x_mm = roi.centre_x_mm()
        for reference in (partner, *_MIDLINE_ORGANS):
            try:
                other = self._by_name(reference)
                outwards_mm = (x_mm - other.centre_x_mm()) * (1 if left else -1)
            except NotComputable:
                continue
            # A partner must lie clear: it may be a copy of this very gland, or drawn on it by a network.
            if outwards_mm >= (_OFF_MIDLINE_MM if reference == partner else -_OFF_MIDLINE_MM):
                return
            raise NotComputable(
                f"'{roi.name}' does not lie on the patient's {'left' if left else 'right'} side of '{other.name}'. "
                f"Check whether left and right are swapped, and name the right ROI {SETTLE}"
            )
