"""Simulated planning CTs, whose glands are ellipsoids with known doses."""

import json
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from fedntcp.synthetic.anatomy import Anatomy
from fedntcp_common.dosimetry.geometry import Grid, Image

GLANDS = ("Parotid_L", "Parotid_R", "Glnd_Submand_L", "Glnd_Submand_R")
LEFT = "Parotid_L.Dmean"
HEAD = Grid.centred(np.array([0.0, 0.0, -18.0]), (46, 46, 60), (3.0, 3.0, 3.0))
FINE = Grid.centred(np.zeros(3), (130, 110, 130), (1.5,) * 3)
LEAST_DICE = dict(zip(GLANDS, (0.8, 0.8, 0.6, 0.6), strict=True))
"""For a network of a few seconds' training, in whose voxels a submandibular gland is three wide."""
STUDY = """name = "glands"
external_sites = ["ext"]
[segmentation]
organs = ["Parotids", "Glnd_Submands"]
voxel_mm = 6
channels = 8
rounds = {rounds}
learning_rate = 0.004
"""


def dose_gy(x, y, z):
    """Linear, so a gland's mean dose is the dose at its centre."""
    return 40 + 0.2 * x + 0.1 * y + 0.1 * z + 0 * (x + y + z)


@dataclass
class Patient:
    seed: int

    def __post_init__(self):
        self.glands = Anatomy.draw(np.random.default_rng(self.seed)).glands

    def mean_gy(self, organ):
        return dose_gy(*self.glands[organ].centre_mm)

    def inside(self, organ, grid):
        z, y, x = grid.coordinates_along(HEAD.axes)
        return self.glands[organ].beyond_mm(x, y, z) < 0

    def ct(self, grid=HEAD, glands=GLANDS):
        """A head on a chest, which holds a lump that looks just like a left parotid, only larger."""
        z, y, x = grid.coordinates_along(HEAD.axes)
        head = ((x / 82) ** 2 + (y / 62) ** 2 < 1) & (z < 130) & (z > -260)
        chest = ((x / 150) ** 2 + (y / 90) ** 2 < 1) & (z <= -260)
        hu = np.where(head | chest, 40.0, -1000.0)
        hu[(x**2 + (y - 30) ** 2 < 14**2) & (head | chest)] = 700
        hu[((x - 122) / 17) ** 2 + (y / 22) ** 2 + ((z + 330) / 32) ** 2 < 1] = -90
        for organ in glands:
            hu[self.inside(organ, grid)] = -90 if organ.startswith("Parotid") else 170
        return Image((hu + np.random.default_rng(self.seed).normal(0, 10, hu.shape)).astype(np.float32), grid)

    def turned_ct(self, turn):
        """On axial slices, with the whole patient turned."""
        grid = Grid.centred(np.array([0.0, 0.0, -18.0]), (64, 64, 64), (3.0, 3.0, 3.0))
        return Image(self.ct(Grid(turn.apply(grid.axes, inverse=True), grid.positions_mm)).values, grid)

    def write(self, folder, organs=GLANDS):
        z, y, x = np.ix_(*HEAD.positions_mm)
        volumes = {"ct": self.ct().values.astype(np.int16), "dose": dose_gy(x, y, z).astype(np.float32)}
        for name, values in (volumes | {organ: self.inside(organ, HEAD).astype(np.uint8) for organ in organs}).items():
            write_volume(folder / f"{name}.nii", values)


def write_volume(path, values, grid=HEAD, orientation="LPS"):
    image = sitk.GetImageFromArray(values)
    image.SetSpacing([float(at[1] - at[0]) for at in grid.positions_mm[::-1]])
    image.SetOrigin([float(at[0]) for at in grid.positions_mm[::-1]])
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(sitk.DICOMOrient(image, orientation), str(path))


def write_site(folder, organs_by_seed, extra=""):
    for seed, organs in organs_by_seed.items():
        Patient(seed).write(folder / "images" / f"p{seed}", organs)
    rows = "".join(f"p{seed},35,{seed % 2}\n" for seed in organs_by_seed)
    (folder / "clinical.csv").write_text(f"patient_id,fractions,outcome\n{rows}")
    keys = f'name = "{folder.name[:20]}"\nclinical = "clinical.csv"\nimages = "images"\nsynthetic = true\n'
    (folder / "site.toml").write_text(f"{keys}{extra}\n[privacy]\nmin_count = 3\n")
    return folder / "site.toml"


def write_study(folder, model, use="fill", predictors=(LEFT,), table='kind = "logistic"\ndose = "physical"'):
    contours = f"[contours]\nmodel = '{model}'\nuse = '{use}'\n" if model else ""
    listed = f"predictors = {json.dumps(predictors)}\n" if predictors else ""
    path = folder / "study.toml"
    path.write_text(
        f'name = "t"\noutcome = "outcome"\nexternal_sites = ["ext"]\n{contours}[models.m]\n{table}\n{listed}'
    )
    return path
