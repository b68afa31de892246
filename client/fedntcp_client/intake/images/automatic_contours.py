"""Drawing the organs that a study wants from its segmentation network: the missing ones, or all."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_client.intake.exports.sources import Automatic, Sources
from fedntcp_client.intake.images.automatic_rois import StoredMask
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_client.intake.images.patient_features import Problems
from fedntcp_client.intake.images.stored import Folder, Stored, stored_for_each
from fedntcp_common.dosimetry.organs import OF_A_PAIR, ORGANS, less_target
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.io.progress import Progress
from fedntcp_common.io.wire import decode, encode
from fedntcp_common.segmentation.model import Contouring, Segmenter, organs_of

if TYPE_CHECKING:
    from fedntcp_common.segmentation.drawing import ContourPredictor


@dataclass(frozen=True)
class DrawRequest:
    """Its repr, which holds the model's digest, is part of the cache key."""

    model: SourceFile
    organs: tuple[str, ...]
    replaces: bool
    structures: tuple[str, ...]
    reading: Reading
    folder: Folder
    method: int = 2
    """Rises whenever the same network would draw another contour on the same CT."""


def automatic_contours(
    contouring: Contouring,
    structures: Iterable[str],
    patients: Sequence[Sources],
    reading: Reading,
    cache: Path,
    progress: Progress | None,
) -> dict[str, Automatic]:
    """For each patient who needs any, by ID. `structures` are those that the study measures."""
    folder, model = Folder.within(cache), contouring.model
    wanted = tuple(sorted(set(structures)))
    request = DrawRequest(
        folder.put(encode(model)), model.layout.organs, contouring.use == "replace", wanted, reading, folder
    )
    undosed = [replace(own, phases=(), dose_problem="", eqd2_problem="", summed_fractions=False) for own in patients]
    return {
        patient: Automatic(stored.files, tuple(stored.problems))
        for patient, stored in stored_for_each(draw_patient, request, undosed, cache, progress).items()
        if stored.files or stored.problems
    }


def draw_patient(request: DrawRequest, sources: Sources) -> Stored:
    case, problems, files = Case(replace(sources, automatic=Automatic({})), request.reading), Problems(), {}
    try:
        organs = dict.fromkeys(organ for name in request.structures for organ in _to_draw(name, case, request))
    except NotComputable:  # the structure set is in doubt, which measuring it reports
        return Stored({}, [])
    if not organs:
        return Stored({}, [])
    try:
        ct_hu = case.ct_hu
        drawings = contour_predictor(request.model).draw(ct_hu)
    except NotComputable as problem:
        problems.add(f"no automatic contour can be drawn, since {problem}", " and ".join(organs))
        return Stored({}, problems.sentences)
    for organ in organs:
        drawing = drawings[organ]
        if drawing.doubt:
            problems.add(f"the automatic contour is implausible: {drawing.doubt}", organ)
        elif drawing.mask:
            files[organ] = request.folder.put(encode(StoredMask.of(drawing.mask)))
    return Stored(files, problems.sentences)


@lru_cache(maxsize=1)
def contour_predictor(model: SourceFile) -> "ContourPredictor":
    from fedntcp_common.segmentation.drawing import ContourPredictor  # torch takes seconds to import

    return ContourPredictor(decode(model.path.read_bytes(), Segmenter))


def _to_draw(structure: str, case: Case, request: DrawRequest) -> list[str]:
    """A contour that is ambiguous, damaged or on the wrong side is not missing: the site has to settle it."""
    finder = case.finder
    if parts := less_target(structure):
        return [] if finder.is_named(structure) else _to_draw(parts[0], case, request)
    if structure in OF_A_PAIR:
        as_one = structure in request.reading.roi_names or finder.alike(structure)
        with suppress(NotComputable):
            if as_one and not request.replaces and finder.find(structure):
                return []
    elif structure not in ORGANS and finder.named(structure):  # the study names this very ROI
        return []
    return [
        organ
        for organ in organs_of(structure)
        if organ in request.organs and not finder.is_removed(organ) and (request.replaces or finder.is_missing(organ))
    ]
