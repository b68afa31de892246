"""Reading a check page, and a simulated site of ordinary patients beside six who have one error each."""

import html
import re
from dataclasses import replace

import numpy as np

from fedntcp.synthetic.anatomy import Anatomy
from fedntcp.synthetic.dicom_rt import DicomWriter, save
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.pages.check_page import write_check_page
from fedntcp_common.study.study_file import read_study
from images.exports import circle

FLAGS = {
    "five-fractions": "Unusual number of fractions",
    "peak-98": "Unusual highest dose",
    "peak-50": "Unusual highest dose",
    "missing-slices": "Missing slices",
    "island": "Stray island",
    "shifted": "Unusual position",
}
STUDY = """
name = "dry-mouth"
outcome = "xerostomia"
variables.sex = { levels = ["F", "M"], label = "Sex at birth" }
models.a = { kind = "logistic", predictors = ["Parotids.Dmean", "age", "sex"] }
"""


def rows_of(page):
    """By patient, the text of each cell of the table under its heading."""
    table = re.search('<table id="table">.*?<tr(.*?)</tbody>', page, re.S)[1]
    headings, *rows = (
        [html.unescape(" ".join(re.sub("<.*?>", " ", cell).split())) for cell in re.split("<t[hd]\\b.*?>", row)[1:]]
        for row in table.split("<tr")
    )
    return {row[0]: dict(zip(headings, row, strict=True)) for row in rows}


def page_in(folder):
    """Of the folder's site, for its study if it has one."""
    needs = read_study(folder / "study.toml").needs if (folder / "study.toml").exists() else None
    write_check_page(read_site_file(folder / "site.toml"), needs, folder / "check.html")
    return (folder / "check.html").read_text(encoding="utf-8")


def write_patient(folder, rng):
    """The folder's name is the patient's ID, and says which error it has."""
    name, head, writer = folder.name, Anatomy.draw(rng), DicomWriter(folder.name)
    if name == "shifted":
        gland = head.glands["Parotid_L"]
        head.glands["Parotid_L"] = replace(gland, centre_mm=gland.centre_mm - [0, 35, 0])
    rois = {organ: gland.contours(3) for organ, gland in head.glands.items()} | {"Mandible": head.mandible(3)}
    if name == "missing-slices":
        del rois["Parotid_L"][6:9]
    if name == "island":
        rois["Parotid_R"] += [circle(z, 4, centre=(-50, -40), points=12) for z in (0, 3)]
    z, y, x = np.ix_(*[np.arange(-88.0, 89, 8)] * 3)
    dose_gy = {"peak-98": 98, "peak-50": 50}.get(name, 70) * head.dose_share(x, y, z)
    plan = writer.plan([5 if name == "five-fractions" else 35])
    save(folder, RS=writer.structure_set(rois), RP=plan, RD=writer.dose(dose_gy, [-88] * 3, [8] * 3))


def write_site(folder, ordinary):
    rng = np.random.default_rng(7)
    rows = ["patient_id,xerostomia,age,sex"]
    for number, name in enumerate([*FLAGS, *(f"p{number}" for number in range(1, ordinary + 1))]):
        write_patient(folder / "images" / name, rng)
        rows.append(f"{name},{number % 2},{rng.integers(40, 85)},{rng.choice(['F', 'M'])}")
    (folder / "clinical.csv").write_text("\n".join(rows))
    (folder / "study.toml").write_text(STUDY)
    (folder / "site.toml").write_text(
        'name = "north"\nclinical = "clinical.csv"\nimages = "images"\nsynthetic = true\n'
    )
    return folder
