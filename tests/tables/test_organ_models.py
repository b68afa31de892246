"""The shipped models of the lung, rectum and thyroid."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

from fedntcp_client.prediction import predict_site
from images import dvh_exports as made

FACTORS = {"pulmonary_comorbidity": 2.27, "middle_or_lower_tumour": 1.87, "older_than_63": 1.66}
FACTORS |= {"sequential_chemotherapy": 1.6}
LUNG = {"Lungs-GTV.Dmean": 20}
THYROID = {"Glnd_Thyroid.Dmean": 45, "Glnd_Thyroid.volume_cc": 15}
ODDS = np.exp(4 * 1.19 * (20 / 34.4 - 1)) * np.prod(list(FACTORS.values()))
ORGAN_EXAMPLES = [
    ("seppenwoolde-2003-lkb-lung", LUNG, 2.5, 0.1716),
    ("appelt-2014-lung", LUNG | dict.fromkeys(FACTORS, 0) | {"smoking": "never"}, None, 0.1200),
    ("appelt-2014-lung", LUNG | dict.fromkeys(FACTORS, 1) | {"smoking": "former"}, None, expit(np.log(0.69 * ODDS))),
    ("appelt-2014-lung", LUNG | dict.fromkeys(FACTORS, 1) | {"smoking": "current"}, None, expit(np.log(0.62 * ODDS))),
    ("quantec-2010-lkb-rectum", {"Rectum.gEUD11.1111": 65}, 3, 0.1170),
    ("boomsma-2012-thyroid", THYROID, None, 0.4878),
    ("ronjom-2013-thyroid-logistic", THYROID, None, expit(-2.019 + 3.6945 - 2.835)),
    ("ronjom-2013-thyroid-mixture", THYROID, None, 0.4218),
]


def risks(folder, model, clinical, rest):
    (folder / "site.toml").write_text(f"name = 'north'\nclinical = '{clinical}'\n{rest}")
    return predict_site(model, folder / "site.toml").risks


@pytest.mark.parametrize(("model", "values", "alpha_beta_gy", "risk"), ORGAN_EXAMPLES)
def test_worked_values(tmp_path, model, values, alpha_beta_gy, risk):
    pd.DataFrame([{"patient_id": "p1"} | values]).to_csv(tmp_path / "new.csv", index=False)
    dose = f"'eqd2'\nalpha_beta_gy = {alpha_beta_gy}" if alpha_beta_gy else "'physical'"
    assert risks(tmp_path, model, "new.csv", f"[table]\ndose = {dose}") == {"p1": pytest.approx(risk, abs=5e-5)}


def test_the_rectal_model_from_an_export(tmp_path):
    export = made.eclipse(plans=(("Plan: A", 1.2),))
    made.write(tmp_path, {"p1.txt": export, "new.csv": "patient_id,fractions\np1,20\n"})
    gy = np.linspace(24, 72, 100_001)
    geud_gy = np.mean((gy * (gy / 20 + 3) / 5) ** (1 / 0.09)) ** 0.09
    expected = norm.cdf((geud_gy - 76.9) / (0.13 * 76.9))
    assert risks(tmp_path, "quantec-2010-lkb-rectum", "new.csv", "images = '.'")["p1"] == pytest.approx(expected, 0.003)


@pytest.mark.parametrize(
    ("model", "key"),
    [
        ("boomsma-2012-thyroid", "boomsma"),
        ("ronjom-2013-thyroid-logistic", "ronjom_logistic"),
        ("ronjom-2013-thyroid-mixture", "ronjom_mixture"),
    ],
)
def test_the_thyroid_models_give_the_risks_and_ranks_of_r(tmp_path, shared_data, model, key):
    expected = json.loads((shared_data / "cohorts/reference.json").read_text())["thyroid_published"][key]
    columns = "Glnd_Thyroid.Dmean = 'thyroid_dmean'\nGlnd_Thyroid.volume_cc = 'thyroid_cc'"
    path = shared_data / "cohorts/thyroid_riht.csv"
    predicted = risks(tmp_path, model, path, f"[table]\ndose = 'physical'\n[columns]\n{columns}")
    for site, patients in pd.read_csv(path).query("g1_years > 0").groupby("site"):
        risk, years = patients.patient_id.map(predicted).to_numpy(), patients.g1_years.to_numpy()
        event = patients.g1_event.to_numpy(bool)
        earlier = event[:, None] & ((years[:, None] < years) | ((years[:, None] == years) & ~event))
        assert risk.mean() == pytest.approx(expected[site]["expected"], abs=1e-9)
        assert (earlier & (risk[:, None] > risk)).sum() == expected[site]["pairs"]["concordant"]
