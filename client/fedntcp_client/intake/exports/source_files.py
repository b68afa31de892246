"""A file that features come from, and the limits on its size."""

import hashlib
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blake3 import blake3

from fedntcp_common.dosimetry.problems import NotComputable

MAX_FILE_BYTES = 2**30
MAX_VOXELS = 300_000_000
EXPENDABLE = "FEDNTCP_WORKER"
"""Set in the environment of a process whose crash costs one patient, and is reported."""
PART_OF_A_PATIENT = re.compile(
    r"(rt)?(mask|struct|structure|contour|roi|label|seg|segmentation|dose|image|plan)s?|ct|dicom|dcm|nifti|nii|nrrd",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SourceFile:
    """Its repr, which cache keys are made of, holds its name and content but not its place."""

    location: str = field(repr=False)
    """The path's bytes as Latin-1, so that a name in any encoding survives JSON."""
    name: str
    digest: str = ""
    """Empty where there is no cache."""

    @classmethod
    def at(cls, path: str, *, with_digest: bool = False) -> "SourceFile":
        digest = ""
        if with_digest:
            with Path(path).open("rb") as file:
                too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
                # With SHA-256, this would take longer than all the rest of a patient with a fine dose grid.
                digest = "too large" if too_large else hashlib.file_digest(file, blake3).hexdigest()  # type: ignore[type-var]  # blake3's stubs
        return cls(os.fsencode(path).decode("latin-1"), display_name(path), digest)

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(self.location.encode("latin-1")))

    @property
    def folders(self) -> list[str]:
        """From the root down to the one that holds the file. pathlib would be most of a cached run."""
        return self.location.encode("latin-1").decode(errors="replace").split(os.sep)[:-1]  # noqa: PTH206

    @property
    def patient_folder(self) -> tuple[str, ...]:
        """`folders` without the likes of `masks` or `RTDOSE` at the end."""
        folders = self.folders
        while len(folders) > 2 and PART_OF_A_PATIENT.fullmatch(folders[-1]):
            folders.pop()
        return tuple(folders)


def display_name(path: str | Path) -> str:
    return os.fsencode(os.fspath(path).rpartition(os.sep)[2]).decode(errors="replace")


def refuse_large_file(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise NotComputable(f"{display_name(path)} is larger than the limit of 1 GiB. Export it on a coarser grid")


def refuse_large_grid(name: str, shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        size = " x ".join(map(str, shape))
        raise NotComputable(f"{name} has {size} voxels, over the limit of {MAX_VOXELS:,}. Export a coarser grid")
