"""Shipped, hand-written and saved models, through `fedntcp predict`."""

import shutil

import pandas as pd
import pytest
from scipy.special import expit

from federations import command, logistic, made_up_cohort, run
from fedntcp_client.prediction import predict_site
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import decode, encode
from fedntcp_common.models.model_file import read_model, write_model
from fedntcp_common.models.published import shipped_models
from fedntcp_common.study.study_file import read_study
from fedntcp_common.study.toxicity import ToxicityStudy
from tables.test_organ_models import ORGAN_EXAMPLES

EQD2 = 'dose = "eqd2"\nalpha_beta_gy = 3'
GLANDS = {"Parotid_L.Dmean": 26, "Parotid_R.Dmean": 26, "Glnd_Submands.Dmean": 50}
MUSCLES = {
    "Cavity_Oral.Dmean": 40,
    "Musc_Constrict_S.Dmean": 50,
    "Musc_Constrict_M.Dmean": 45,
    "Musc_Constrict_I.Dmean": 30,
}
SWALLOWING = MUSCLES | {"baseline_dysphagia": "grade_2", "tumour_site": "larynx"}
EXAMPLES = [
    ("dutch-xerostomia-primary-grade2", GLANDS | {"baseline_xerostomia": "none"}, 0.4087),
    ("dutch-xerostomia-primary-grade2", GLANDS | {"baseline_xerostomia": "moderate_or_severe"}, 0.6980),
    ("dutch-xerostomia-primary-grade3", GLANDS | {"baseline_xerostomia": "none"}, 0.1114),
    (
        "dutch-xerostomia-postoperative-grade2",
        GLANDS | {"baseline_xerostomia": "mild"},
        expit(-1.6824 + 0.0388 * 2 * 26**0.5 + 0.0071 * 50 + 0.1925),
    ),
    (
        "dutch-xerostomia-postoperative-grade3",
        GLANDS | {"baseline_xerostomia": "mild"},
        expit(-4.3613 + 0.1054 * 2 * 26**0.5 + 0.0193 * 50 + 0.5234),
    ),
    ("dutch-dysphagia-primary-grade2", SWALLOWING, expit(-4.0536 + 1.2 + 1.18 + 0.4275 + 0.399 + 0.9382 - 0.7711)),
    ("dutch-dysphagia-primary-grade3", SWALLOWING, expit(-7.6174 + 1.036 + 1.015 + 1.3635 + 1.023 + 0.5738 - 0.5303)),
    (
        "dutch-dysphagia-postoperative-grade2",
        SWALLOWING,
        expit(-2.4138 + 0.768 + 0.755 + 0.27 + 0.255 + 0.5985 - 0.4918),
    ),
    (
        "dutch-dysphagia-postoperative-grade3",
        SWALLOWING,
        expit(-3.2594 + 0.252 + 0.25 + 0.333 + 0.252 + 0.1404 - 0.1298),
    ),
    ("beetz-2012", {"Parotid_Contra.Dmean": 26, "baseline_dryness": 0}, 0.4450),
    ("beetz-2012", {"Parotid_Contra.Dmean": 26, "baseline_dryness": 1}, 0.6222),
    ("dijkema-2010-lkb-left", {"Parotid_L.Dmean": 25}, 0.1753),
    ("dijkema-2010-lkb-right", {"Parotid_R.Dmean": 30}, 0.2675),
    ("humbert-vidan-2025-orn", {"Bone_Mandible.D25": 60, "male": 1, "extractions": 1}, 0.2382),
    ("humbert-vidan-2025-orn", {"Bone_Mandible.D25": 40, "male": 0, "extractions": 0}, 0.0203),
]


def site_with(folder, values, dose='dose = "physical"'):
    pd.DataFrame([{"patient_id": "P1"} | values]).to_csv(folder / "new.csv", index=False)
    declared = "".join(f'[columns."{name}"]\n{dose}\n' for name in values if "." in name)
    (folder / "new.toml").write_text(f'name = "new"\nclinical = "new.csv"\n{declared}')
    return folder / "new.toml"


@pytest.mark.parametrize(("model", "values", "risk"), EXAMPLES)
def test_shipped_models_give_the_worked_values(tmp_path, model, values, risk):
    assert predict_site(model, site_with(tmp_path, values)).risks["P1"] == pytest.approx(risk, abs=5e-5)


def test_every_shipped_model_has_an_example_and_says_how_it_was_checked(tmp_path):
    assert set(shipped_models()) == {model for model, _, _ in EXAMPLES} | {model for model, *_ in ORGAN_EXAMPLES}
    listing = command("models").stdout
    for name, path in shipped_models().items():
        model = read_model(path)
        assert "hecked against" in model.evidence
        assert name in listing
        write_model(model, tmp_path / name)
        assert read_model(tmp_path / name) == model


def test_a_study_carries_its_models_to_the_sites(tmp_path):
    text = 'name = "s"\noutcome = "orn"\n[models.m]\nkind = "published"\nmodel = "humbert-vidan-2025-orn"\n'
    (tmp_path / "five.toml").write_text(text)
    (tmp_path / "two.toml").write_text(text + "horizon_months = 24\n")
    five, two = read_study(tmp_path / "five.toml"), read_study(tmp_path / "two.toml")
    assert [study.models["m"].model.equation.horizon_months for study in (five, two)] == [60, 24]
    assert decode(encode(two), ToxicityStudy).fingerprint == two.fingerprint != five.fingerprint


def test_a_table_in_another_dose_convention_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"(?i)eqd2.*physical|physical.*eqd2"):
        predict_site("dijkema-2010-lkb-left", site_with(tmp_path, {"Parotid_L.Dmean": 25}, dose=EQD2))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    table = made_up_cohort({"a": 100, "b": 100, "c": 100}).rename(columns={"dose": "Parotid_L.Dmean"})
    table["Parotid_L.Dmean"] += 10
    body = 'external_sites = ["c"]\n' + logistic("m", ["Parotid_L.Dmean", "smoker"])
    return folder, table, run(folder, table, body, f'[columns."Parotid_L.Dmean"]\n{EQD2}')[0]


def test_predict_needs_no_outcome_and_marks_excluded_patients(trained, tmp_path):
    folder, table, results = trained
    rows = table[table.site == "c"].drop(columns=["outcome", "site"]).reset_index(drop=True)
    rows.loc[0, "smoker"] = None
    site = site_with(tmp_path, {"Parotid_L.Dmean": 0}, dose=EQD2)
    rows.to_csv(tmp_path / "new.csv", index=False)
    done = command("predict", folder / "out/models/m", site, "--out", tmp_path / "risks.csv")
    assert done.returncode == 0, done.stderr
    risks, fit = pd.read_csv(tmp_path / "risks.csv"), results["models"]["m"]["coefficients"]
    assert list(risks)[:2] == ["patient_id", "risk"]
    expected = expit(fit["intercept"] + fit["Parotid_L.Dmean"] * rows["Parotid_L.Dmean"] + fit["smoker"] * rows.smoker)
    assert risks.risk.tolist() == pytest.approx(expected.tolist(), nan_ok=True)
    assert rows.patient_id[0] in done.stdout
    assert command("predict", folder / "out/models/m", site, "--out", tmp_path / "new.csv").returncode == 1


def test_a_saved_model_validates_in_another_study_as_it_did_in_its_own(trained, tmp_path):
    folder, table, results = trained
    body = f"[models.saved]\nkind = 'published'\nmodel = '{folder / 'out/models/m'}'\n"
    again, link = run(tmp_path, table[table.site != "b"], body, f'[columns."Parotid_L.Dmean"]\n{EQD2}')
    for key in ("auc", "brier", "slope"):
        assert (
            again["models"]["saved"]["external"]["sites"]["c"][key]
            == results["models"]["m"]["external"]["sites"]["c"][key]
        )
    assert not any(request.trains for request, _ in link.answers())
    assert any("trained at a" in caution["text"] for caution in again["cautions"])
    assert again["sites"]["c"]["not_checked_by_phantom"] == ["Parotid_L.Dmean"]
    with pytest.raises(InputError, match="feature definitions"):
        run(tmp_path, table, "[features]\nalpha_beta_gy = 2\n" + body, out="other")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("feature_version = ", "feature_version = 99", "feature definitions"),
        ("alpha_beta_gy = 3", "alpha_beta_gy = 2", "α/β|alpha"),
        ("format = 1", "format = 2", "format"),
        ("intercept = ", "intercep = ", "Did you mean 'intercept'"),
    ],
)
def test_predict_refuses_a_model_that_it_cannot_honour(trained, tmp_path, old, new, message):
    folder = shutil.copytree(trained[0] / "out/models/m", tmp_path / "m")
    (folder / "model.toml").write_text((folder / "model.toml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        predict_site(str(folder), trained[0] / "c/site.toml")
