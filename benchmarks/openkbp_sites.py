"""Site and study files for the OpenKBP anatomies, whose outcomes and split into hospitals are simulated."""

import json
import shutil
from pathlib import Path

import pandas as pd

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "openkbp"
CLINICAL = ["age", "sex", "smoking", "extractions", "port", "chemotherapy"]


def write_site(folder, data, sources, patients=None):
    """A site, named after its folder, with the first so many patients of each source."""
    tables = [pd.read_csv(data / source / "clinical.csv")[:patients] for source in sources]
    for source, table in zip(sources, tables, strict=True):
        for patient in table.patient_id:
            (folder / "images" / patient).mkdir(parents=True, exist_ok=True)
            for file in (data / source / patient).iterdir():
                shutil.copyfile(file, folder / "images" / patient / file.name)
    pd.concat(tables).to_csv(folder / "clinical.csv", index=False)
    (folder / "site.toml").write_text(
        f'name = "{folder.name}"\nclinical = "clinical.csv"\nimages = "images"\nsynthetic = true\n'
    )
    return folder / "site.toml"


def study_text(model, seed=0):
    outcome = "xerostomia" if model["kind"] == "rcnn" else "orn"
    lines = ['name = "openkbp"', f'outcome = "{outcome}"', 'external_sites = ["west"]', f"seed = {seed}"]
    lines += ['variables.sex.levels = ["F", "M"]'] if "predictors" in model else []
    lines += ["[models.network]", *(f"{key} = {json.dumps(value)}" for key, value in model.items())]
    return "\n".join(lines) + "\n"
