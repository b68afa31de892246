"""Arrays that a site keeps between rounds, such as its patients' predictions. They outlive a restart."""

from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from fedntcp_common.files import write_atomically


class Kept:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._saved: dict[str, NDArray[Any]] = {}
        self._new: dict[str, NDArray[Any]] = {}
        self._files = 0
        for path in sorted(folder.glob("*.safetensors")):
            self._saved |= safetensors.numpy.load(path.read_bytes())
            self._files += 1

    def get(self, name: str) -> NDArray[Any] | None:
        return self._new.get(name, self._saved.get(name))

    def put(self, name: str, array: NDArray[Any]) -> None:
        self._new[name] = array

    def starting_with(self, prefix: str) -> list[NDArray[Any]]:
        return [array for name, array in (self._saved | self._new).items() if name.startswith(prefix)]

    def save(self) -> None:
        """Once a round, before its reply leaves."""
        if self._new:
            path = self._folder / f"{self._files:08}.safetensors"
            write_atomically(path, safetensors.numpy.save(self._new), private=True)
            self._files += 1
            self._saved |= self._new
            self._new = {}
