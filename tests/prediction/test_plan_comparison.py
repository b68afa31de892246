"""Comparing a patient's alternative plans."""

import re
import stat

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from scipy.special import expit
from scipy.stats import norm

import fedntcp
from federations import command
from fedntcp import InputError
from fedntcp.synthetic.dicom_rt import DicomWriter, save
from fedntcp_client.pages.plan_page.charts import cumulative
from fedntcp_client.prediction.alternatives import PlanRequest
from fedntcp_client.prediction.comparison import compare
from fedntcp_client.prediction.patient_data import Given
from images import dvh_exports
from images.exports import box_eqd2, make_dose
from prediction.plans import BEETZ, COVARIANCE, DRY, WITH_COVARIANCE, WITH_IMPUTATION, beetz, write_model, write_plans

pytestmark = pytest.mark.filterwarnings("ignore:.* rows have")
BOTH = ["VMAT", "IMPT"]


def compared(data, plans=BOTH, **options):
    return fedntcp.compare_plans(BEETZ, data, plans, values=DRY, **options)


def test_a_cohort_with_several_models_gets_a_table_and_a_page(tmp_path):
    hostile = "=<img src=x>"
    write_plans(tmp_path / "exports", "p1")
    write_plans(tmp_path / "exports", hostile, VMAT=(0.9, 25), IMPT=(1, 25))
    write_plans(tmp_path / "exports", "p3", VMAT=(1, 25))
    write_model(tmp_path, extra=WITH_COVARIANCE)
    options = ("--model", BEETZ, "--model", "own.toml", "--set", "baseline_dryness=1", "--out", "out")
    done = command("compare", "exports", "--plan", "<b>x=VMAT", "--plan", "protons=IMPT", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    table = pd.read_csv(tmp_path / "out/plan_comparison.csv", index_col=[0, 1, 2]).sort_index()
    assert table.difference["p1", BEETZ, "protons"] == pytest.approx(beetz(31.5, 1) - beetz(35, 1), abs=1e-4)
    assert table.difference[f"'{hostile}", "own", "protons"] == pytest.approx(expit(-0.12) - expit(-0.308), abs=1e-4)
    assert table.risk["p3", BEETZ, "<b>x"] == pytest.approx(beetz(35, 1), abs=1e-4)
    assert "'IMPT' is not one of 'VMAT'" in table.problems["p3", BEETZ, "protons"]
    assert table.difference.count() == 4
    assert table.difference_lower.count() == 2
    page = (tmp_path / "out/plan_comparison.html").read_text()
    assert hostile not in page
    assert "<b>x" not in page
    assert "=&lt;img src=x&gt;" in page
    assert page.count('alt="Its cumulative DVH') == 6
    assert not re.search(r'(src|href)="(?!data:|#)|<script', page)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "out").iterdir()} == {0o600}
    assert command("compare", "exports", "--plan", "VMAT", "--plan", "IMPT", *options, cwd=tmp_path).returncode == 0


def test_the_differences_interval_agrees_with_drawing_coefficients(exports, tmp_path):
    row = fedntcp.compare_plans(write_model(tmp_path, extra=WITH_COVARIANCE), exports, BOTH).iloc[1]
    drawn = np.random.default_rng(0).multivariate_normal([-2, 0.04], COVARIANCE, 100_000)
    differences = expit(drawn @ [1, 42.3]) - expit(drawn @ [1, 47])
    assert [row.difference_lower, row.difference_upper] == pytest.approx(
        np.quantile(differences, [0.025, 0.975]), abs=0.0015
    )


def test_both_plans_get_the_same_imputed_values(exports, tmp_path):
    model = write_model(tmp_path, '"Parotid_L.Dmean" = 0.0, age = 0.06', extra=WITH_IMPUTATION)
    table = fedntcp.compare_plans(model, exports, BOTH, values={"age": None})
    assert table.difference[1] == 0
    assert table.imputed.tolist() == ["age", "age"]
    assert table.risk[0] == pytest.approx(
        expit(-2 + 0.06 * norm.ppf(np.arange(1, 999) / 999, 64.2, 8)).mean(), abs=0.01
    )


def test_alternatives_are_never_guessed(exports):
    with pytest.raises(InputError, match=r"Say which .* Patient 'p1' has 'VMAT', 'IMPT'"):
        compared(exports, None)
    assert "the same dose" in compared(exports, {"a": "VMAT", "b": "vmat"}, whole_courses=True).problems[1]


def test_phases_are_added_where_the_user_joins_them(tmp_path):
    exports = write_plans(tmp_path / "exports", First=(1, 25), Boost=(0.4, 10), IMPT=(1.3, 35), Trial=(1.4, 35))
    table = fedntcp.compare_plans(write_model(tmp_path, dose="eqd2"), exports, {"photons": "First + Boost", "IMPT": ""})
    eqd2_gy = np.array([box_eqd2(1, 25) + box_eqd2(0.4, 10), box_eqd2(1.3, 35)])
    assert table.risk.tolist() == pytest.approx(expit(-2 + 0.04 * eqd2_gy), abs=1e-3)
    assert table["flags"][0].startswith("Not used: 'Trial'")

    for plans in (["First", "Boost"], ["First", "IMPT"]):
        table = compared(exports, plans)
        assert table.risk.isna().all()
        assert "may be only a phase" in table.problems[0]
    assert compared(exports, ["First", "Boost"], whole_courses=True).risk[1] == pytest.approx(beetz(14), abs=1e-4)
    assert "add up to 70 fractions" in compared(exports, ["IMPT", "IMPT + Trial"]).problems[1]


def test_another_fractionation_of_the_same_strength_is_an_alternative(tmp_path):
    exports = write_plans(tmp_path, VMAT=(1, 33), SBRT=(0.6, 5))
    assert compared(exports, ["VMAT", "SBRT"]).risk.tolist() == pytest.approx(beetz(35 * np.array([1, 0.6])), abs=1e-4)


def test_two_plans_that_the_planning_system_added_are_phases(tmp_path):
    exports, writer = write_plans(tmp_path, Plan=(0.5, 17), Replan=(0.52, 18)), DicomWriter("p1")
    total = make_dose(1.02, label="Sum")
    total.DoseSummationType = "MULTI_PLAN"
    total.ReferencedRTPlanSequence.append(make_dose(writer=writer, plan="Replan").ReferencedRTPlanSequence[0])
    save(exports / "p1", sum=total)
    assert "sum.dcm is the sum of 'Plan' and 'Replan'" in compared(exports, ["Plan", "Replan"]).problems[1]


def test_each_alternative_may_have_a_folder(tmp_path):
    write_plans(tmp_path / "photons", Plan=(1, 25))
    write_plans(tmp_path / "photons", "p2", Plan=(1, 25))
    (write_plans(tmp_path / "protons", Plan=(0.9, 25)) / "p1/RS.dcm").unlink()
    table = compared([tmp_path / "photons", tmp_path / "protons"], None)
    assert table.plan.tolist() == ["photons", "protons"] * 2
    assert table.risk.tolist() == pytest.approx([beetz(35), beetz(31.5), beetz(35), np.nan], abs=1e-4, nan_ok=True)
    with pytest.raises(InputError, match="No patient of 'p1' is also in p2"):
        compared([tmp_path / "photons/p1", tmp_path / "photons/p2"], None)


def test_a_table_names_each_patients_plans_and_a_site_file_the_rest(tmp_path):
    write_plans(tmp_path / "exports", "p1")
    write_plans(tmp_path / "exports", "p2", A=(1, 25), B=(0.9, 25))
    write_plans(tmp_path / "exports", "p3")
    (tmp_path / "clinical.csv").write_text("patient_id,dry,Parotid_Contra.Dmean,fractions\np1,0,5,9\np2,1,5,9\n")
    (tmp_path / "site.toml").write_text(
        'name = "a"\nclinical = "clinical.csv"\nimages = "exports"\n[columns]\nbaseline_dryness = "dry"\n'
    )
    plans = tmp_path / "plans.csv"
    plans.write_text("patient_id;Photons;protons plan;Protons fractions;comment\np1;VMAT;IMPT;;x\nP2;A;B;24 of 25;\n")
    table = fedntcp.compare_plans(BEETZ, tmp_path / "site.toml", plans)
    assert table.risk.tolist() == pytest.approx([beetz(35), beetz(31.5), beetz(35, 1), beetz(31.5 * 0.96, 1)], abs=1e-4)
    plans.write_text("patient_id,age,photons,protons\np1,63,VMAT,IMPT\n")
    with pytest.raises(InputError, match="no cell under 'age' names a plan"):
        fedntcp.compare_plans(BEETZ, tmp_path / "site.toml", plans)
    plans.write_text("patient_id,photons,protons\np9,VMAT,IMPT\n")
    with pytest.raises(InputError, match="row 2: no files have this ID"):
        fedntcp.compare_plans(BEETZ, tmp_path / "site.toml", plans)


def test_dvh_exports_are_compared_each_with_its_own_fractions(tmp_path):
    folder = dvh_exports.write(
        tmp_path / "dvhs", dvh_exports.eclipse(plans=(("Plan: A", 1), ("Plan: B", 0.8), ("Plan: C", 0.3)))
    )
    model = write_model(tmp_path, '"Rectum.Dmean" = 0.04', "eqd2")
    table = fedntcp.compare_plans(model, folder, ["A", "B"], fractions={"A": 35, "B": 15})
    eqd2_gy = np.array([(s**2 * 40**2 * 13 / 12 / n + 120 * s) / 5 for s, n in ((1, 35), (0.8, 15))])
    assert table.risk.tolist() == pytest.approx(expit(-2 + 0.04 * eqd2_gy), abs=1e-4)
    assert "may be only a phase" in fedntcp.compare_plans(model, folder, ["A", "C"], fractions=30).problems[0]
    assert "Give --fractions N" in fedntcp.compare_plans(model, folder, ["A", "B"]).problems[0]


def test_the_drawn_dvh_is_the_exported_one(tmp_path):
    folder = dvh_exports.write(tmp_path / "dvhs", dvh_exports.eclipse(plans=(("Plan: A", 1), ("Plan: B", 0.9))))
    model = str(write_model(tmp_path, '"Rectum.Dmean" = 0.04', "eqd2"))
    found = compare([model], Given([folder]), PlanRequest({"A": "", "B": ""}, fractions={"": "20"}), None)
    dose_gy = np.arange(71.0)
    for plan, share in zip(found.plans, (1, 0.9), strict=True):
        assert cumulative(plan.dvhs["Rectum"], dose_gy) == pytest.approx(
            dvh_exports.percent("Rectum", dose_gy / share), abs=0.7
        )


def test_what_cannot_differ_between_plans_is_refused(exports, tmp_path):
    with pytest.raises(InputError, match="uses no dose metric"):
        fedntcp.compare_plans(write_model(tmp_path, "age = 0.1"), exports, BOTH, values={"age": 60})
    with pytest.raises(InputError, match="cannot be set"):
        fedntcp.compare_plans(BEETZ, exports, BOTH, values=DRY | {"Parotid_Contra.Dmean": 20})
    (tmp_path / "plan_comparison.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        compared(exports, out=tmp_path)


def test_the_check_for_phases_holds_in_a_cohort_that_workers_read(tmp_path):
    for number in range(5):
        write_plans(tmp_path, f"p{number}", VMAT=(1, 25), IMPT=(0.4, 10) if number == 3 else (0.9, 25))
    table = compared(tmp_path)
    assert set(table.patient_id[table.risk.isna()]) == {"p3"}
    assert table.difference.mean() == pytest.approx(beetz(31.5) - beetz(35), abs=1e-4)


def test_dose_volumes_are_compared_and_two_courses_are_not_added(tmp_path):
    (tmp_path / "v1").mkdir()
    mask = np.pad(np.ones((4, 4, 4)), 3)
    for name, values in {"Parotid_L": mask, "dose_a": 60 - 20 * mask, "dose_b": 60 - 35 * mask}.items():
        image = sitk.GetImageFromArray(values)
        image.SetSpacing((2, 2, 3))
        sitk.WriteImage(image, tmp_path / f"v1/{name}.nii.gz")
    model = write_model(tmp_path, '"Parotid_L.D98" = 0.04')
    table = fedntcp.compare_plans(model, tmp_path, ["dose_a", "dose_b"])
    assert table.risk.tolist() == pytest.approx(expit([-0.4, -1]), abs=1e-3)
    assert "a sum of alternatives" in fedntcp.compare_plans(model, tmp_path, ["dose_a", "dose_a + dose_b"]).problems[0]


def test_a_plans_name_matches_however_its_accents_are_stored(tmp_path):
    folder = dvh_exports.write(tmp_path, dvh_exports.eclipse(plans=(("Plan: Arcs", 1), ("Plan: Prot\u00f3n", 0.9))))
    table = fedntcp.compare_plans(write_model(tmp_path, '"Rectum.Dmean" = 0.04'), folder, ["Arcs", "Proto\u0301n"])
    assert table.risk.tolist() == pytest.approx(expit([-0.4, -0.56]), abs=1e-4)


def test_a_real_export_with_two_plans_gives_what_extract_gives_for_each(shared_data, tmp_path):
    folder, plans = shared_data / "dicom/brain-two-plans", ["imrt 4", "VMAT"]
    table = fedntcp.compare_plans(write_model(tmp_path, '"Brainstem.Dmean" = 0.04'), folder, plans)
    means_gy = np.array([fedntcp.extract(folder, "Brainstem", "Dmean", True, plan=own).iloc[0, 1] for own in plans])
    assert abs(np.diff(means_gy)) > 0.01
    assert table.risk.tolist() == pytest.approx(expit(-2 + 0.04 * means_gy))
    apart = fedntcp.compare_plans(tmp_path / "own.toml", [folder / "imrt", folder / "vmat"])
    assert apart.risk.tolist() == table.risk.tolist()
