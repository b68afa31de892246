"""Small simulated hospitals with NIfTI images, and networks tiny enough to train in a moment."""

import json
import zlib

import numpy as np
import SimpleITK as sitk

from fedntcp.api.simulation import Observer, simulate
from fedntcp_common.models.model_file import read_model

VOXEL_MM = 6.0
ORGAN = np.s_[6:10, 5:11, 4:12]
"""24 mm along z, 36 along y and 48 along x."""

DENSENET = {"kind": "densenet40", "box_mm": 64, "voxel_mm": 4, "width": 0.0625, "dropout": 0.2, "epochs": 2}
RCNN = {
    "kind": "rcnn",
    "structures": ["Bone_Mandible"],
    "box_mm": 64,
    "voxel_mm": 8,
    "width": 0.0625,
    "batch_size": 4,
    "epochs": 3,
    "patience": 0,
}


def write_image(path, values):
    image = sitk.GetImageFromArray(np.asarray(values, np.float32))
    image.SetSpacing([VOXEL_MM] * 3)
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)


def write_patient(folder, dose_gy):
    """The dose rises along x, and has this mean in the organ."""
    organ, ct_hu = np.zeros((16, 16, 16)), np.full((16, 16, 16), -1000.0)
    organ[ORGAN] = 1
    ct_hu[:, 3:13, 2:14] = 50
    write_image(folder / "Bone_Mandible.nii", organ)
    write_image(folder / "ct.nii", ct_hu)
    write_image(folder / "dose.nii", np.broadcast_to(dose_gy + np.arange(16) - 7.5, organ.shape))


def write_site(folder, patients, events, privacy="min_count = 3"):
    """Those with the outcome get more dose."""
    rng = np.random.default_rng(zlib.crc32(folder.name.encode()))
    rows = ["patient_id,fractions,age,outcome"]
    for number in range(patients):
        event = number < events
        write_patient(folder / f"P{number:02}", rng.uniform(45, 60) if event else rng.uniform(15, 48))
        rows.append(f"P{number:02},30,{rng.integers(40, 80)},{int(event)}")
    (folder / "clinical.csv").write_text("\n".join(rows) + "\n")
    (folder / "site.toml").write_text(
        f'name = "{folder.name}"\nclinical = "clinical.csv"\nimages = "."\nsynthetic = true\n[privacy]\n{privacy}\n'
    )
    return folder / "site.toml"


def write_study(folder, top='external_sites = ["ext"]', **models):
    tables = (
        f"[models.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in model.items())
        for name, model in models.items()
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.toml").write_text(f'name = "test"\noutcome = "outcome"\n{top}\n' + "".join(tables))
    return folder / "study.toml"


def run(folder, sites, top='external_sites = ["ext"]', on_round=None, on_plan=print, **models):
    study = write_study(folder, top, **models)
    return simulate(study, sites, folder / "out", Observer(on_round=on_round, on_plan=on_plan))


def saved(folder, name="net"):
    return read_model(folder / "out" / "models" / name).equation
