"""Which files make up one patient's treatment. Choosing them is cheap; a worker then loads and measures them."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from fedntcp_client.intake.exports.source_files import SourceFile

SETTLE = "in the per-patient table"
NO_STRUCTURE_SET = "no structure set was found. Export the RTSTRUCT or SEG"


@dataclass(frozen=True)
class PhaseSource:
    doses: tuple[tuple[SourceFile, ...], ...]
    """The files of each of the doses that add up to it: one, or one for each plane."""
    planned_fractions: tuple[int | None, ...] = (None,)
    """One count for each fraction group that the dose covers."""
    one_session: bool = False
    rbe: float = 1.0
    """Turns physical proton dose into Gy(RBE)."""
    brachytherapy: str = ""
    """Its type, such as HDR. Empty for external beams."""
    prescription_gy: float = 0.0
    session_gy: float = 0.0
    """The plan's prescription, and its beams' dose in one session. 0 where it states none."""
    fractions: int | None = None
    """Those that were given."""
    given_share: float = 1.0
    """Of the exported dose, where that was calculated for another number of fractions."""
    confirmed: bool = False
    """The per-patient table gives the count, or the plan and the clinical table agree on it."""
    vouched_for: bool = False
    """The per-patient table says that the exported dose is all that was given, as in `5 of 5`."""

    @property
    def name(self) -> str:
        return self.doses[0][0].name


@dataclass(frozen=True)
class Automatic:
    """What a segmentation network drew for one patient."""

    masks: dict[str, SourceFile]
    """By organ. Each is named by the digest of its content."""
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sources:
    """Its repr is the cache key, so everything that a feature depends on must show there."""

    patient_id: str = field(repr=False)
    format: Literal["dicom", "volumes", "dvhs"]
    phases: tuple[PhaseSource, ...] = ()
    roi_files: tuple[SourceFile, ...] = ()
    dose_problem: str = ""
    roi_problem: str = ""
    eqd2_problem: str = ""
    summed_fractions: bool = False
    frame: str = ""
    ct_z_mm: tuple[float, ...] = ()
    ct_files: tuple[SourceFile, ...] = field(default=(), repr=False)
    ct_problem: str = field(default="", repr=False)
    chosen_rois: dict[str, str] = field(default_factory=dict)
    stored_dvhs: SourceFile | None = field(default=None, repr=False)
    """The dose file, where any DVHs in it would be those of this treatment and these ROIs."""
    notes: tuple[str, ...] = field(default=(), repr=False)
    automatic: Automatic | None = None
    dvh_plan: tuple[str, str] = ("", "")
    """The name and course of the plan to read, in files of DVHs."""

    def ct_identity(self) -> list[object]:
        """A CT series is large and has no digests, so its files count as unchanged while their sizes and times are."""
        identity: list[object] = [self.ct_problem]
        for file in self.ct_files:
            with suppress(OSError):  # reading the file reports that
                status = file.path.stat()
                identity.append((file.name, status.st_size, status.st_mtime_ns))
        return identity


def pick(wanted: str, names: Sequence[Sequence[str]]) -> list[int]:
    """The candidates that a cell of the per-patient table names: one, or several joined by +. Empty if unclear."""
    folded, wanted = [set(map(_folded, own)) for own in names], _folded(wanted)
    for parts in ([wanted], wanted.split(" + "), wanted.split("+")):
        found = [[i for i, own in enumerate(folded) if part.strip().replace("\\", "/") in own] for part in parts]
        if all(len(matches) == 1 for matches in found) and len({matches[0] for matches in found}) == len(found):
            return [matches[0] for matches in found]
    return []


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def file_names(file: SourceFile) -> list[str]:
    """Ever longer ends of a file's path, any of which can name it."""
    parts = [*file.folders, file.name]
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]


def list_candidates(names: Sequence[Sequence[str]]) -> str:
    """Each candidate by the first of its names that no other has."""
    shown = []
    for index, own in enumerate(names):
        others = {name.casefold() for rival in (*names[:index], *names[index + 1 :]) for name in rival}
        shown.append(next((name for name in own if name and name.casefold() not in others), own[0]))
    return ", ".join(f"'{name}'" for name in shown[:12]) + (", ..." if len(shown) > 12 else "")
