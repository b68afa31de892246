"""Any two sets of patients whose outcomes are counted are equal, or differ by `min_count` patients.

The difference of two such counts would else be a few patients' outcomes. The rule holds across a site's studies.
"""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import safe_open

from fedntcp_client.records.array_store import ArrayStore
from fedntcp_common.io.files import write_atomically
from fedntcp_common.statistics.arrays import Bools, Ints

_PREFIX = "released sets/"
_PATIENTS = "patients of the released sets"
_PURGED = "released-sets.safetensors"


class ReleasedSets:
    """They are kept with each approval's other arrays, so `folder` lies beside those of the earlier approvals."""

    def __init__(self, patient_ids: Sequence[str], store: ArrayStore, folder: Path) -> None:
        self._patient_ids = patient_ids
        self._arrays = store
        self._folder = folder

    def add(self, members: Bools, pooled: bool) -> None:
        if self._arrays.get(_PATIENTS) is None:
            self._arrays.put(_PATIENTS, self._patients)
        name = hashlib.sha256(members.tobytes()).hexdigest()[:16]
        self._arrays.put(f"{_PREFIX}{'pooled' if pooled else 'open'}/{name}", members)

    @property
    def open(self) -> list[Bools]:
        """Those of this study that the site counted by itself."""
        return self._arrays.starting_with(f"{_PREFIX}open/")

    def distance(self, members: Bools, others: Sequence[Bools] = (), *, pooled: bool) -> int:
        """The fewest patients by which this set, or the rest, differs from one whose count is known.

        Those are nobody, `open`, `others`, and the sets of earlier studies. To equal a set that was only counted in a
        pool is no excuse for counting it here alone, so then that set is passed over.
        """
        known = np.array([np.zeros_like(members), *self.open, *others])
        differing = np.count_nonzero(known ^ members, axis=1)
        nearest = int(np.minimum(differing, len(members) - differing).min())
        for kind, (earlier, departed) in self._earlier.items():
            for side in (members, ~members):
                apart = np.count_nonzero(earlier ^ side, axis=1) + departed
                nearest = int(apart.min(initial=nearest, where=(apart > 0) | pooled | (kind == "open")))
        return nearest

    @cached_property
    def _patients(self) -> Ints:
        return np.frombuffer(b"".join(hashlib.sha256(own.encode()).digest()[:8] for own in self._patient_ids), np.int64)

    @cached_property
    def _earlier(self) -> dict[str, tuple[Bools, Ints]]:
        folders = [folder for folder in self._folder.parent.glob("*") if folder != self._folder]
        sets = {kind: [own for folder in folders for own in _stored(folder, kind)] for kind in ("open", "pooled")}
        return {kind: self._among_today(own) for kind, own in sets.items() if own}

    def _among_today(self, sets: list[Ints]) -> tuple[Bools, Ints]:
        """Each set's members among today's patients, and the number of its other members."""
        members = np.array([np.isin(self._patients, own) for own in sets], bool).reshape(-1, len(self._patients))
        return members, np.array(list(map(len, sets)), np.int64) - members.sum(axis=1)


def keep_only_released_sets(folder: Path) -> None:
    """Of an approval's files, which also hold its patients' predictions."""
    if arrays := _arrays_in(folder):
        write_atomically(folder / _PURGED, safetensors.numpy.save(arrays), private=True)
    for path in list(folder.glob("*")):
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != _PURGED:
            path.unlink()


def _stored(folder: Path, kind: str = "") -> Iterator[Ints]:
    """The patients of each set that an approval released, and those of the rest."""
    arrays = _arrays_in(folder)
    if (patients := arrays.pop(_PATIENTS, None)) is not None:
        sets = (members for key, members in arrays.items() if key.startswith(_PREFIX + kind))
        yield from (patients[side] for members in sets for side in (members, ~members))


def _arrays_in(folder: Path) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "numpy") as file:
            keys = file.keys()
            arrays |= {key: file.get_tensor(key) for key in keys if key.startswith((_PREFIX, _PATIENTS))}
    return arrays
