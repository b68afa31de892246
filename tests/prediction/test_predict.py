"""`predict` on exports, tables and stated values."""

import stat

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from scipy.special import expit
from scipy.stats import norm

import fedntcp
from federations import command, logistic, made_up_cohort, run
from fedntcp import InputError
from fedntcp_common.models.model_file import read_model
from fedntcp_common.models.published import find_model
from images import dvh_exports
from images.exports import box_eqd2
from prediction.plans import BEETZ, COVARIANCE, DRY, WITH_COVARIANCE, WITH_IMPUTATION, beetz, write_model, write_plans

pytestmark = pytest.mark.filterwarnings("ignore:.* rows have")
ORN = "humbert-vidan-2025-orn"


def only(frame):
    (row,) = frame.to_dict("records")
    return row


def test_a_folder_and_a_table_need_no_site_file(tmp_path):
    for patient, share in (("p1", 1), ("p2", 0.8), ("p3", 1), ("p4", 1)):
        write_plans(tmp_path / "exports", patient, Plan=(share, 25))
    (tmp_path / "clinical.csv").write_text("Patient ID;Baseline dryness\nP2;yes\np1;no\np4;\nelsewhere9;no\n")
    before = set(tmp_path.rglob("*"))
    done = command("predict", BEETZ, "exports", "--clinical", "clinical.csv", "--out", "risks.csv", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    risks = pd.read_csv(tmp_path / "risks.csv", index_col=0)
    expected = {"P2": beetz(28, 1), "p1": beetz(35), "p3": np.nan, "p4": np.nan}
    assert risks.risk.to_dict() == pytest.approx(expected, abs=1e-4, nan_ok=True)
    assert "no row with this ID" in risks.problems.p3
    assert "no value in column" in risks.problems.p4
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "risks.csv"}
    assert stat.S_IMODE((tmp_path / "risks.csv").stat().st_mode) == 0o600


def test_one_patient_is_printed_with_the_horizon():
    done = command("predict", ORN, "--set", "Bone_Mandible.D25=60 Gy", "--set", "male=yes", "--set", "extractions=1")
    assert "risk 23.8%" in done.stdout, done.stderr
    assert "within 60 months" in done.stdout
    assert (
        only(fedntcp.predict(ORN, values={"Bone_Mandible.D25": 60, "male": 1, "extractions": 1}))["horizon"]
        == "60 months"
    )


def test_dvh_exports_and_volumes_are_scored(tmp_path):
    folder = dvh_exports.write(tmp_path / "dvhs", dvh_exports.eclipse())
    model = write_model(tmp_path, '"Rectum.Dmean" = 0.04', "eqd2")
    eqd2_gy = ((40**2 + 40**2 / 12) / 20 + 3 * 40) / 5
    assert only(fedntcp.predict(model, folder, fractions=20))["risk"] == pytest.approx(
        expit(-2 + 0.04 * eqd2_gy), abs=1e-4
    )
    with pytest.raises(InputError, match="--fractions"):
        fedntcp.predict(model, folder)

    (tmp_path / "volumes/v1").mkdir(parents=True)
    mask = np.pad(np.ones((4, 4, 4), np.uint8), 3)
    for name, values in (("Rectum", mask), ("dose", np.full(mask.shape, 6000.0))):
        image = sitk.GetImageFromArray(values)
        image.SetSpacing((2, 2, 3))
        sitk.WriteImage(image, tmp_path / f"volumes/v1/{name}.nii.gz")
    row = only(fedntcp.predict(model, tmp_path / "volumes", fractions=20, dose_unit="cGy"))
    assert (row["patient_id"], row["risk"]) == ("v1", pytest.approx(expit(-2 + 0.04 * 72)))


def test_of_several_plans_none_is_guessed(exports, tmp_path):
    with pytest.raises(InputError, match="2 plans or doses"):
        fedntcp.predict(BEETZ, exports, values=DRY)
    assert only(fedntcp.predict(BEETZ, exports, values=DRY, plan="impt"))["risk"] == pytest.approx(
        beetz(31.5), abs=1e-4
    )
    phases = write_plans(tmp_path / "phases", First=(1, 25), Boost=(0.4, 10))
    risk = only(fedntcp.predict(write_model(tmp_path, dose="eqd2"), phases, plan="First + Boost"))["risk"]
    assert risk == pytest.approx(expit(-2 + 0.04 * (box_eqd2(1, 25) + box_eqd2(0.4, 10))), abs=1e-3)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, r"needs baseline_dryness \(0 to 1\)"),
        ({"baseline_drynes": 0}, "Did you mean 'baseline_dryness'"),
        ({"baseline_dryness": 2}, "outside the range 0 to 1"),
        ({"baseline_dryness": "some"}, "not a number"),
        ({"baseline_dryness": None}, "cannot impute"),
        (DRY | {"Baseline dryness": 1}, "twice"),
        (DRY | {"Parotid_Contra.Dmean": 2600}, "outside the range 0 to 300"),
        (DRY | {"Parotid_Contra.Dmean": "2,600"}, "decimals or thousands"),
        (DRY | {"Parotid_Contra.Dmean": "26 cGy"}, "not a number"),
    ],
)
def test_a_bad_stated_value_is_refused(exports, values, message):
    with pytest.raises(InputError, match=message):
        fedntcp.predict(BEETZ, exports, values=values, plan="VMAT")


def test_a_level_may_be_called_none():
    doses = {"Parotid_L.Dmean": "26,0", "Parotid_R.Dmean": "26.000", "Glnd_Submands.Dmean": 50}
    risks = fedntcp.predict("dutch-xerostomia-primary-grade2", values=doses | {"baseline_xerostomia": "None"})
    assert only(risks)["risk"] == pytest.approx(0.4087, abs=5e-5)


def test_nothing_is_given_twice_or_left_to_a_guess(exports, tmp_path):
    table = pd.DataFrame({"patient_id": ["p1"], "Parotid_Contra.Dmean": 26, **DRY})
    with pytest.raises(InputError, match="--table-dose"):
        fedntcp.predict(BEETZ, table)
    with pytest.raises(InputError, match="holds EQD2, but the model uses physical"):
        fedntcp.predict(BEETZ, table, table_dose="eqd2")
    with pytest.raises(InputError, match="also a column"):
        fedntcp.predict(BEETZ, table, table_dose="physical", values=DRY)
    with pytest.raises(InputError, match="no column patient_id"):
        fedntcp.predict(BEETZ, exports, clinical=table.drop(columns="patient_id"))
    table.to_csv(tmp_path / "clinical.csv", index=False)
    assert only(fedntcp.predict(BEETZ, tmp_path / "clinical.csv", table_dose="physical"))["risk"] == pytest.approx(
        beetz(26)
    )
    (tmp_path / "site.toml").write_text('name = "a"\nclinical = "clinical.csv"\n')
    with pytest.raises(InputError, match="site file names its own"):
        fedntcp.predict(BEETZ, tmp_path / "site.toml", fractions=30)


def test_only_earlier_predictions_are_replaced(tmp_path):
    arguments = ("predict", BEETZ, "--set", "Parotid_Contra.Dmean=26", "--set", "baseline_dryness=0", "--out")
    (tmp_path / "notes.csv").write_text("patient_id,age\n")
    assert "did not write" in command(*arguments, tmp_path / "notes.csv").stderr
    (tmp_path / "risks.csv").write_text("patient_id,risk\nold,0.5\n")
    assert command(*arguments, tmp_path / "risks.csv").returncode == 0


def test_a_data_frame_keeps_its_order_and_index(tmp_path):
    frame = pd.DataFrame({"age": [70.125, 50, np.nan, 60] * 3, "smoker": [True, False] * 6}, index=range(20, 8, -1))
    risks = fedntcp.predict(write_model(tmp_path, "age = 0.02, smoker = 0.5"), frame)
    pd.testing.assert_series_equal(risks.risk, expit(-2 + 0.02 * frame.age + 0.5 * frame.smoker), check_names=False)


def test_the_interval_is_that_of_the_linear_predictor(tmp_path):
    row = only(fedntcp.predict(write_model(tmp_path, extra=WITH_COVARIANCE), values={"Parotid_L.Dmean": 47}))
    se = np.sqrt([1, 47] @ COVARIANCE @ [1, 47])
    assert [row["risk_lower"], row["risk_upper"]] == pytest.approx(expit(norm.interval(0.95, -0.12, se)))
    assert "risk_lower" not in fedntcp.predict(write_model(tmp_path), values={"Parotid_L.Dmean": 47})


def test_an_ordinal_model_gives_each_grade(tmp_path):
    (tmp_path / "grades.toml").write_text(
        'title = "t"\nendpoint = "e"\nsource = "s"\ndose = "physical"\n[equation]\nkind = "ordinal"\n'
        "coefficients = { age = 0.02 }\ngrades = [1, 2, 3]\nthresholds = [0, 1, 2.5]\nmin_grade = 2\n"
        '[covariance]\nparameters = ["threshold 1", "threshold 3"]\nmatrix = [[0.01, 0], [0, 0.04]]\n'
    )
    row = only(fedntcp.predict(tmp_path / "grades.toml", values={"age": 50}))
    assert [row[f"risk_grade_{grade}_or_worse"] for grade in (1, 2, 3)] == pytest.approx(expit([1, 0, -1.5]))
    assert row["risk"] == 0.5
    assert row["risk_grade_3_or_worse_upper"] == pytest.approx(expit(-1.5 + 0.2 * norm.ppf(0.975)))


def test_a_missing_value_is_imputed_marked_and_widens_the_interval(tmp_path):
    model = write_model(tmp_path, '"Parotid_L.Dmean" = -0.04, age = 0.06', extra=WITH_COVARIANCE + WITH_IMPUTATION)
    table = pd.DataFrame({"Parotid_L.Dmean": [20, 60, 60, 60], "age": [None, None, 72, "old"]})
    risks = fedntcp.predict(model, table[:3], table_dose="physical")
    ages = norm.ppf((np.arange(1000) + 0.5) / 1000, 72, 8)
    assert risks.risk[1] == pytest.approx(expit(-2 - 2.4 + 0.06 * ages).mean(), abs=0.012)
    assert risks.imputed.tolist() == ["age", "age", ""]
    se = np.sqrt([1, 60] @ COVARIANCE @ [1, 60] + (0.06 * 8) ** 2)
    assert [risks.risk_lower[1], risks.risk_upper[1]] == pytest.approx(expit(norm.interval(0.95, -0.08, se)), abs=0.02)
    assert only(fedntcp.predict(model, values={"Parotid_L.Dmean": 60, "age": "unknown"}))["risk"] == pytest.approx(
        risks.risk[1], abs=1e-12
    )
    assert np.isnan(fedntcp.predict(model, table, table_dose="physical").risk[3])
    with pytest.raises(InputError, match="needs age"):
        fedntcp.predict(model, table.drop(columns="age"), table_dose="physical")


def test_values_far_from_the_training_data_are_flagged(tmp_path):
    table = made_up_cohort({"a": 150, "b": 150, "c": 60}).rename(columns={"dose": "Bone_Mandible.D30"})
    table["Bone_Mandible.D30"] += np.where(table.site == "c", 40, 15)
    body = 'external_sites = ["c"]\n' + logistic("m", ["Bone_Mandible.D30", "age"], 'dose = "physical"')
    results, _ = run(tmp_path, table, body, '[table]\ndose = "physical"\n')
    model = tmp_path / "out/models/m"
    for row in results["cohort"]["rows"]:
        saved, true = read_model(model).training_data[row["variable"]], table[table.site != "c"][row["variable"]]
        assert dict(saved) == {key: row["pools"]["training"][key] for key in ("mean", "sd")}
        assert [saved.mean, saved.sd] == pytest.approx([true.mean(), true.std()], abs=0.3)
    new = pd.DataFrame({"Bone_Mandible.D30": [150, 65, 45], "age": [60, 75, 12]})
    with pytest.warns(UserWarning, match="2 of 3 rows have flags"):
        risks = fedntcp.predict(model, new, table_dose="physical")
    assert risks["flags"][0].startswith("Bone_Mandible.D30 is 150 Gy, far outside the training data")
    assert risks["flags"][1] == ""
    assert risks["flags"][2].startswith("age is 12, far outside")
    assert risks.risk.notna().all()


def test_a_published_model_flags_by_its_ranges_and_by_what_is_plausible(tmp_path, exports):
    assert "training_data" not in find_model(ORN, tmp_path).model_dump()
    done = command("predict", ORN, "--set", "Bone_Mandible.D25=150", "--set", "male=0", "--set", "extractions=0")
    assert "Bone_Mandible.D25 is 150 Gy, and an organ seldom gets over 100 Gy" in done.stdout
    ranged = write_model(tmp_path, extra='[variables."Parotid_L.Dmean"]\nrange = [0, 45]\n')
    assert "outside the range 0 to 45" in only(fedntcp.predict(ranged, exports, plan="VMAT"))["flags"]
    assert only(fedntcp.predict(ranged, exports, plan="IMPT"))["flags"] == ""
    assert "plausible age" in only(fedntcp.predict(write_model(tmp_path, "age = 0.01"), values={"age": 720}))["flags"]
