"""A named region, whether it was stored as contours or as a mask."""

from abc import ABC, abstractmethod
from functools import cached_property

from fedntcp_common.dosimetry.occupancy import Occupancy


class Roi(ABC):
    """Nothing is read until it is asked for."""

    has_shape = True

    def __init__(self, name: str, number: int | None = None) -> None:
        self.name, self.number = name, number
        self.notes: list[str] = []

    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def read_occupancy(self) -> Occupancy: ...

    @cached_property
    def occupancy(self) -> Occupancy:
        return self.read_occupancy()

    @property
    def volume_cc(self) -> float:
        return self.occupancy.volume_cc

    def centre_x_mm(self) -> float:
        """Midway between its leftmost and rightmost points."""
        return float(self.occupancy.bounds_mm[:, 0].mean())

    def labelled(self, label: int) -> "Roi | None":
        """One label of it, if it is a label map."""
        return None
