"""Arrays that a site keeps between rounds, such as its patients' predictions. They outlive a restart."""

from itertools import count
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from fedntcp_common.io.files import write_atomically


class ArrayStore:
    """One that is not `on_disk` is lost at a restart. That is for a simulation, which starts afresh each time."""

    def __init__(self, folder: Path, on_disk: bool = True) -> None:
        self._folder = folder
        self._on_disk = on_disk
        self._saved: dict[str, NDArray[Any]] = {}
        self._new: dict[str, NDArray[Any]] = {}
        self.files = count_array_files(folder)
        for number in range(self.files):
            self._saved |= safetensors.numpy.load(_path(folder, number).read_bytes())

    def get(self, name: str) -> NDArray[Any] | None:
        return self._new.get(name, self._saved.get(name))

    def put(self, name: str, array: NDArray[Any]) -> None:
        self._new[name] = array

    def starting_with(self, prefix: str) -> list[NDArray[Any]]:
        return [array for name, array in (self._saved | self._new).items() if name.startswith(prefix)]

    def names(self, prefix: str) -> list[str]:
        """What follows the prefix."""
        return [name.removeprefix(prefix) for name in self._saved | self._new if name.startswith(prefix)]

    def save(self) -> None:
        """Once a round, before its reply leaves."""
        if self._new and self._on_disk:
            write_atomically(_path(self._folder, self.files), safetensors.numpy.save(self._new), private=True)
            self.files += 1
        self._saved |= self._new
        self._new = {}

    def discard(self) -> bool:
        """Forget what a round that was not answered has put. Returns whether there was anything."""
        new, self._new = self._new, {}
        return bool(new)


def count_array_files(folder: Path) -> int:
    """Up to the first that is missing."""
    return next(number for number in count() if not _path(folder, number).exists())


def _path(folder: Path, number: int) -> Path:
    return folder / f"{number:08}.safetensors"
