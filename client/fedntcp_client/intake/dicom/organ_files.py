"""Choosing the structure set or segmentations, and the CT, that belong with a patient's dose."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fedntcp_client.intake.dicom.elements import DicomFile
from fedntcp_client.intake.dicom.headers import StructureSetHeader
from fedntcp_client.intake.dicom.patients import CtSeries, DicomPatient
from fedntcp_client.intake.dicom.structure_set import image_references
from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_client.intake.exports.sources import NO_STRUCTURE_SET, SETTLE, Sources, file_names, list_candidates, pick
from fedntcp_common.dosimetry.problems import NotComputable

_ON_A_SLICE_MM = 0.5


def with_organs(
    sources: Sources, patient: DicomPatient, referenced: set[str], frames: set[str], wanted: str
) -> Sources:
    """`referenced` are the structure sets that the chosen plans or doses refer to, and `frames` those of the doses."""
    sets = [_in_frame_of_its_ct(header, patient, frames) for header in patient.structure_sets]
    try:
        chosen = _choose(sets, referenced, frames, wanted)
    except NotComputable as problem:
        return replace(sources, roi_problem=str(problem))
    if not chosen:  # a segmentation network can still draw on the dose's CT
        elsewhere = f". {sets[0].file.name} is in another frame of reference than the dose" if sets else ""
        return _with_ct(
            replace(sources, roi_problem=NO_STRUCTURE_SET + elsewhere), patient, [sources.frame], (), "dose"
        )
    sources = replace(sources, roi_files=tuple(header.file for header in chosen))
    for header in chosen:
        if sources.frame and header.frames and sources.frame not in header.frames:
            mismatch = (
                f"the dose and {header.file.name} are in different frames of reference. "
                "Export the structure set of the planning CT or, if it was drawn on that CT, add the CT"
            )
            sources = replace(sources, phases=(), frame="", dose_problem=mismatch)
    for header in chosen:
        if header not in patient.structure_sets:
            note = f"{header.file.name} has a frame of reference of its own, but refers to the dose's CT."
            sources = replace(sources, frame="", notes=(*sources.notes, note))
    series = {uid for header in chosen for uid in header.series}
    return _with_ct(sources, patient, {frame for header in chosen for frame in header.frames}, series, "structure set")


def _in_frame_of_its_ct(header: StructureSetHeader, patient: DicomPatient, frames: set[str]) -> StructureSetHeader:
    """Some programs make up a new frame UID for each structure set that they write."""
    known = frames | {series.frame for series in patient.ct.values()}
    if len(header.frames) == 1 and header.frames[0] not in known:
        for series in patient.ct.values():
            if series.frame in frames and _is_drawn_on(header, series):
                return replace(header, frames=(series.frame,), series=(series.uid,))
    return header


def _is_drawn_on(header: StructureSetHeader, series: CtSeries) -> bool:
    """Its contours lie on the slices that they refer to. Where they refer to none, the whole set names the series."""
    try:
        references = [] if header.is_segmentation else image_references(DicomFile(header.file.path))
    except (NotComputable, OSError):  # reading its ROIs reports that
        return False
    if not references:
        return header.series == (series.uid,)
    slices = series.z_by_image_mm
    return all(
        uid in slices and min((abs(z_mm - own_mm) for own_mm in slices[uid]), default=0) < _ON_A_SLICE_MM
        for uid, z_mm in references
    )


def _choose(
    sets: Sequence[StructureSetHeader], referenced: set[str], frames: set[str], wanted: str
) -> list[StructureSetHeader]:
    """One structure set or, where there is none, all segmentations: many programs write a file for each organ."""
    names = [[header.label, *file_names(header.file), header.uid] for header in sets]
    if wanted and sets:
        if not (picked := pick(wanted, names)):
            raise NotComputable(f"the structure set '{wanted}' {SETTLE} is not one of {list_candidates(names)}")
        return [sets[index] for index in picked]
    in_frame = [header for header in sets if frames & set(header.frames)]
    if all(header.is_segmentation for header in sets):
        return in_frame if frames else list(sets)
    if referenced:
        linked = [header for header in sets if header.uid in referenced]
    else:
        linked = [header for header in in_frame or sets if not header.is_segmentation] or in_frame
    if len(linked) == 1 or (linked and all(header.is_segmentation for header in linked)):
        return linked
    cause = "there are several structure sets" if linked else "the plan refers to a structure set that was not exported"
    if not linked and not in_frame:
        cause += ", and those that were are in different frames of reference"
    raise NotComputable(f"{cause}. Under structure_set {SETTLE}, name the one to use: {list_candidates(names)}")


def _with_ct(
    sources: Sources, patient: DicomPatient, frames: Collection[str], uids: Collection[str], of: str
) -> Sources:
    in_frame = [series for series in patient.ct.values() if series.frame in frames]
    linked = [series for series in in_frame if series.uid in uids] or in_frame
    if len(linked) != 1:
        cause = f"several CT series fit the {of}" if linked else f"there is no CT in the {of}'s frame of reference"
        return replace(sources, ct_problem=f"{cause}. Export the planning CT")
    files = tuple(SourceFile(location, "") for location in linked[0].locations)
    return replace(sources, ct_files=files, ct_z_mm=tuple(sorted(linked[0].z_mm)))
