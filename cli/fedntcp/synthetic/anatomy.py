"""A simulated head and neck, and the dose of its treatment, as formulas."""

from dataclasses import dataclass

import numpy as np

from fedntcp_common.statistics.arrays import Bools, Floats

_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_LATTICE = np.mgrid[-1:1:12j, -1:1:12j, -1:1:12j].reshape(3, -1).T * 11 / 12
_UNIT_BALL = _LATTICE[(_LATTICE**2).sum(axis=1) < 1]


@dataclass(frozen=True)
class Ellipsoid:
    centre_mm: Floats
    radii_mm: Floats

    @property
    def volume_cc(self) -> float:
        return float(4 / 3 * np.pi * self.radii_mm.prod() / 1000)

    def contours(self, slice_mm: float) -> list[Floats]:
        (x, y, z), (a, b, c) = self.centre_mm, self.radii_mm
        heights = _slices(z - c + 0.1, z + c - 0.1, slice_mm)
        scales = np.sqrt(1 - ((heights - z) / c) ** 2)
        return [
            _at_height(x + a * scale * np.cos(_ANGLES), y + b * scale * np.sin(_ANGLES), height)
            for height, scale in zip(heights, scales, strict=True)
        ]

    def points_mm(self) -> Floats:
        """Evenly spread through it."""
        return np.asarray(self.centre_mm + _UNIT_BALL * self.radii_mm)

    def beyond_mm(self, x: Floats, y: Floats, z: Floats) -> Floats:
        """Roughly how far outside it each point lies."""
        (a, b, c), (x0, y0, z0) = self.radii_mm.tolist(), self.centre_mm.tolist()
        return np.asarray((np.sqrt(((x - x0) / a) ** 2 + ((y - y0) / b) ** 2 + ((z - z0) / c) ** 2) - 1) * min(a, b, c))


@dataclass(frozen=True)
class Anatomy:
    size: float
    glands: dict[str, Ellipsoid]
    tumour: Ellipsoid
    necks: tuple[tuple[Ellipsoid, float], ...]
    """Each side's nodal volume, with its share of the prescription."""
    falloff_mm: float

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Anatomy":
        size = rng.uniform(0.93, 1.07)

        def near(centre_mm: tuple[float, ...], radii_mm: tuple[float, ...]) -> Ellipsoid:
            return Ellipsoid(np.array(centre_mm) * size + rng.normal(0, 1.5, 3), radii_mm * rng.uniform(0.85, 1.15, 3))

        glands, necks = {}, []
        tumour_side, height_mm = rng.choice([-1, 1]), rng.uniform(-45, 5)
        both_necks = rng.random() < 0.65
        for side, sign in (("L", 1), ("R", -1)):
            glands[f"Parotid_{side}"] = near((sign * 56, 14, 4), (13, 18, 27))
            glands[f"Glnd_Submand_{side}"] = near((sign * 24, -16, -46), (9, 13, 15))
            if sign == tumour_side or both_necks:
                nodes = near((sign * rng.uniform(32, 46), 12, height_mm - 22), (17, 24, 42))
                necks.append((nodes, 0.88 if sign == tumour_side else 0.76))
        tumour = near((tumour_side * rng.uniform(4, 24), -8, height_mm), (rng.uniform(16, 27),) * 3)
        return cls(size, glands, tumour, tuple(necks), rng.uniform(8, 20))

    def dose_share(self, x: Floats, y: Floats, z: Floats) -> Floats:
        """Of the prescription: flat in each target, and falling off with distance from it."""
        shares = [
            share / np.sqrt(1 + (np.maximum(target.beyond_mm(x, y, z), 0) / self.falloff_mm) ** 3)
            for target, share in ((self.tumour, 1.0), *self.necks)
        ]
        return np.asarray(np.maximum.reduce(shares))

    def mandible(self, slice_mm: float) -> list[Floats]:
        """An arch that opens backwards, with a ramus rising from each end."""
        arch = np.linspace(np.pi, 2 * np.pi, 20)
        x = np.concatenate([47 * np.cos(arch), 37 * np.cos(arch[::-1])]) * self.size
        y = (np.concatenate([58 * np.sin(arch), 47 * np.sin(arch[::-1])]) - 12) * self.size
        contours = [_at_height(x, y, z) for z in _slices(-38, -14, slice_mm)]
        for sign in (1, -1):
            x, y = (sign * 42 + 4 * np.cos(_ANGLES[::2])) * self.size, (11 * np.sin(_ANGLES[::2]) - 22) * self.size
            contours += [_at_height(x, y, z) for z in _slices(-14, 14, slice_mm)]
        return contours

    def ct_hu(self, x: Floats, y: Floats, z: Floats) -> Floats:
        """Soft tissue around a spine, the mandible and the glands."""

        def oval(centre: tuple[float, float], radii: tuple[float, float]) -> Bools:
            return np.hypot((x / self.size - centre[0]) / radii[0], (y / self.size - centre[1]) / radii[1]) < 1

        arch = oval((0, -12), (47, 58)) & ~oval((0, -12), (37, 47)) & (y < -12 * self.size) & (z >= -38) & (z < -14)
        rami = (oval((42, -22), (4, 11)) | oval((-42, -22), (4, 11))) & (z >= -14) & (z < 14)
        hu = np.where(arch | rami | oval((0, 28), (13, 13)), 900.0, np.where(oval((0, 0), (80, 84)), 45.0, -1000.0))
        for name, gland in self.glands.items():
            hu[gland.beyond_mm(x, y, z) < 0] = -20 if name.startswith("Parotid") else 90
        return hu


def _slices(low_mm: float, high_mm: float, slice_mm: float) -> Floats:
    return np.arange(np.ceil(low_mm / slice_mm), np.ceil(high_mm / slice_mm), dtype=np.float64) * slice_mm


def _at_height(x: Floats, y: Floats, z: float) -> Floats:
    return np.column_stack([x, y, np.full(len(x), z)])
