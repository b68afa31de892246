"""The demo, and a study on real anatomies, from the command line."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import fedntcp
from federations import command
from fedntcp.synthetic.anatomy import Anatomy
from fedntcp.synthetic.hospitals import HOSPITALS, write_ct


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = command("demo", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / "fedntcp-demo", done.stdout


def test_the_demo_finds_the_known_dose_response(demo):
    folder, printed = demo
    results = json.loads((folder / "results/results.json").read_text())
    model = results["models"]["dose_and_clinical"]
    lines = (line.strip().split(": ") for line in (folder / "README.txt").read_text().splitlines() if ": " in line)
    truth = {term: float(value) for term, value in lines}
    assert truth.keys() == model["coefficients"].keys()
    for term, value in truth.items():
        assert abs(model["coefficients"][term] - value) < 3 * model["standard_errors"][term]
    assert model["external"]["pooled"]["auc"] > 0.7
    assert sum(site["excluded"] for site in results["sites"].values()) == 2
    assert "report.html" in printed
    assert "synthetic" in (folder / "results/report.html").read_text()


def test_the_demo_writes_no_patient_id_or_path_into_its_results(demo):
    folder, _ = demo
    ids = [path.name for path in folder.glob("*/dicom/*")]
    assert len(ids) > 200
    written = b"".join(path.read_bytes() for path in (folder / "results").rglob("*") if path.is_file())
    assert [text for text in [*ids, str(folder), "clinical.csv"] if text.encode() in written] == []


def test_the_demo_leaves_an_edited_template_alone(demo):
    folder, _ = demo
    edited = (folder / "study.toml").read_text() + "# mine\n"
    (folder / "study.toml").write_text(edited)
    done = command("demo", "--out", folder)
    assert done.returncode == 1
    assert "another --out" in done.stderr
    assert (folder / "study.toml").read_text() == edited


def test_hospitals_without_cts_are_not_passed_off_as_having_them(demo, tmp_path):
    shutil.copy(demo[0] / "README.txt", tmp_path)
    shutil.copy(Path(fedntcp.__file__).parent / "synthetic" / "demo_study.toml", tmp_path / "study.toml")
    done = command("synthetic", "--out", tmp_path)
    assert done.returncode == 1
    assert "holds synthetic hospitals already" in done.stderr


def test_the_synthetic_ct_shows_each_organ_inside_its_contour(tmp_path):
    hospital, head = HOSPITALS[1], Anatomy.draw(np.random.default_rng(0))
    write_ct(tmp_path, hospital, head)
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(tmp_path)))
    ct = reader.Execute()
    ramus_mm = head.mandible(hospital.slice_mm)[-3].mean(axis=0)
    points_mm = [head.glands["Parotid_L"].centre_mm, head.glands["Glnd_Submand_R"].centre_mm, ramus_mm, (95, 95, 0)]
    found_hu = [ct[ct.TransformPhysicalPointToIndex([float(at) for at in point])] for point in points_mm]
    assert found_hu == [-20, 90, 900, -1000]


def test_orn_from_real_anatomies_validates_externally(shared_data, tmp_path):
    sites = []
    for name in ("north", "south", "west"):
        images = shared_data / "openkbp" / name
        sites.append(tmp_path / f"{name}.toml")
        sites[-1].write_text(f"name = '{name}'\nclinical = '{images / 'clinical.csv'}'\nimages = '{images}'\n")
    (tmp_path / "study.toml").write_text(
        'name = "orn"\noutcome = "orn"\nexternal_sites = ["west"]\n'
        '[models.dvh]\nkind = "logistic"\npredictors = ["Bone_Mandible.D30", "extractions"]\n'
    )
    done = command("simulate", tmp_path / "study.toml", *sites, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    model = json.loads((tmp_path / "out/results.json").read_text())["models"]["dvh"]
    assert (model["n"], model["external"]["pooled"]["n"]) == (124, 31)
    assert model["external"]["pooled"]["auc"] > 0.8
