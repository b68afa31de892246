"""`include`: each site selects its eligible patients, and nothing of the others matters."""

import json

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from federations import logistic, made_up_cohort, run, write_sites, write_study
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.io.errors import InputError
from fedntcp_common.study.study_file import read_study

MODEL = logistic("m", ["dose"])
STAGE = '[variables.stage]\nlevels = ["I", "II", "III", "IV"]\n'


def patients(sizes=None):
    table, rng = made_up_cohort(sizes or {"a": 200}), np.random.default_rng(3)
    table["age"] = table.age.round()
    table["subsite"] = rng.choice(["oropharynx", "larynx", "Oral cavity"], len(table))
    table["stage"] = rng.choice(["I", "II", "III", "IV"], len(table))
    return table


def study_of(folder, include, rest=""):
    return read_study(write_study(folder, f"include = {json.dumps(include)}\n{MODEL}{rest}"))


def cohort_of(folder, table, include, rest="", site_extra=""):
    return cohort_for(read_site_file(write_sites(folder, table, site_extra)["a"]), study_of(folder, include, rest))


@pytest.mark.parametrize(
    ("include", "query"),
    [
        (["age>=60"], "age >= 60"),
        (["age > 60"], "age > 60"),
        (["age≤60"], "age <= 60"),
        (["age>=55.5", "age<65"], "55.5 <= age < 65"),
        (["age!=60|61"], "age not in (60, 61)"),
        (["smoker=1"], "smoker == 1"),
        (["smoker == no"], "smoker == 0"),
        (["age>=55", "subsite=oropharynx"], "age >= 55 and subsite == 'oropharynx'"),
        (["subsite=Larynx|oral cavity"], "subsite != 'oropharynx'"),
        (["subsite = 'larynx', 'oropharynx'"], "subsite != 'Oral cavity'"),
        (["subsite!=larynx or nasopharynx"], "subsite != 'larynx'"),
        (["stage>=III"], "stage in ('III', 'IV')"),
        (["stage!=iv"], "stage != 'IV'"),
    ],
)
def test_the_cohort_is_the_patients_who_meet_every_criterion(tmp_path, include, query):
    table = patients()
    cohort = cohort_of(tmp_path, table, include, STAGE if "stage" in query else "")
    expected = table.query(query)
    assert cohort.patient_ids == tuple(expected.patient_id)
    assert (len(cohort.ineligible), cohort.exclusions) == (len(table) - len(expected), ())


def test_results_equal_those_of_tables_with_the_eligible_patients_alone(tmp_path):
    table = patients({"a": 220, "b": 200}).astype({"dose": object, "outcome": object, "age": object})
    eligible = table.subsite != "larynx"
    table.loc[~eligible, ["dose", "outcome", "age"]] = "see notes"
    table.loc[table.index[eligible][:7], "outcome"] = None
    results, _ = run(tmp_path, table, 'include = ["age>=18", "subsite!=larynx"]\n' + MODEL)
    alone, _ = run(tmp_path / "alone", table[eligible], MODEL)
    assert results["models"]["m"]["coefficients"] == pytest.approx(alone["models"]["m"]["coefficients"], rel=1e-12)
    assert results["cohort"] == alone["cohort"]
    assert [own["ineligible"] for own in results["sites"].values()] == (~eligible).groupby(table.site).sum().tolist()
    assert [own["exclusions"] for own in results["sites"].values()] == [{"outcome missing": 7}, {}]


def test_a_few_ineligible_patients_are_not_counted(tmp_path):
    table = patients({"a": 80, "b": 80})
    table.loc[:1, "age"] = 17
    results, _ = run(tmp_path, table, 'include = ["age>=18"]\n' + MODEL)
    assert [(own["n"], own["excluded"], own["ineligible"]) for own in results["sites"].values()] == [
        (78, 0, None),
        (80, 0, 0),
    ]


def test_a_patient_who_cannot_be_judged_is_excluded_unless_another_criterion_fails(tmp_path):
    table = patients().assign(subsite="larynx").astype({"age": object})
    table.loc[:3, ["age", "subsite"]] = [[None, "larynx"], [None, "lip"], [50, "unknown"], ["old", "larynx"]]
    cohort = cohort_of(tmp_path, table, ["age>=18", "subsite=larynx"])
    assert cohort.ineligible == ("P000001",)
    assert {own.patient_id[-1]: own.reason for own in cohort.exclusions} == {
        "0": "eligibility not known",
        "2": "eligibility not known",
        "3": "clinical value invalid",
    }


def test_a_sites_codes_units_and_dates_apply(tmp_path):
    table = patients()
    written = table.assign(subsite=table.subsite.map({"oropharynx": 1, "larynx": 2, "Oral cavity": 3}))
    written["start"] = pd.Timestamp("2020-06-01")
    written["born"] = written.start - pd.to_timedelta((365.25 * (table.age + 0.5)).round(), "D")
    written = written.drop(columns="age").astype({"born": str})
    written.loc[table.subsite == "larynx", "born"] = "ask registry"
    site = (
        '[columns.subsite]\ncodes = { 1 = "oropharynx", 2 = "larynx", 3 = "oral" }\n'
        '[columns.age]\nfrom = "born"\nto = "start"\n'
    )
    cohort = cohort_of(tmp_path, written, ["age>=60", "subsite=oropharynx"], '[variables.age]\nunit = "years"\n', site)
    assert cohort.patient_ids == tuple(table.query("age >= 60 and subsite == 'oropharynx'").patient_id)


def test_the_site_is_shown_other_spellings_and_declared_levels_refuse_them(tmp_path):
    table = patients().assign(subsite=["OPC"] * 30 + ["oropharynx"] * 170)
    assert "'OPC' (30)" in cohort_of(tmp_path, table, ["subsite=oropharynx"]).notes[-1]
    with pytest.raises(InputError, match="'OPC' \\(30\\)"):
        cohort_of(tmp_path, table, ["subsite=oropharynx"], '[variables.subsite]\nlevels = ["oropharynx", "lip"]\n')
    with pytest.raises(InputError, match=r"no patient meets.*'OPC' \(30\)"):
        cohort_of(tmp_path, table, ["subsite=oropharinx"])


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        ("age", "no criterion"),
        ("18<=age<70", "no criterion"),
        ("age>=18 and age<70", "no criterion"),
        ("age=>18", "no criterion"),
        ("subsite=lip and smoker", "no criterion"),
        ("log(age)>3", "no criterion"),
        ("age>=17,5", "decimal point"),
        ("smoker=0,1", "ambiguous"),
        ("age>=18 years", "not a number"),
        ("age<nan", "not a number"),
        ("subsite>=larynx", "list them in order"),
        ("stage=V", "not a level"),
        ("outcome=1", "part of the outcome"),
        ("Patient ID!=P000001", "cannot name patients"),
    ],
)
def test_a_criterion_without_one_meaning_is_refused(tmp_path, criterion, message):
    with pytest.raises(InputError, match=f"include: .*{message}"):
        study_of(tmp_path, [criterion, "stage!=I"], STAGE)


@pytest.fixture
def imaged(tmp_path):
    """Uniform doses of 2 Gy a fraction. The last patient's files are damaged, and only the first has a mandible."""
    table = patients({"a": 4}).assign(fractions=[10, 20, 30, 30], age=[50, 50, 50, 12])
    for at, (patient, fractions) in enumerate(zip(table.patient_id, table.fractions, strict=True)):
        (folder := tmp_path / "images" / patient).mkdir(parents=True)
        mask = np.pad(np.ones((6, 6, 6), np.uint8), 3)
        arrays = {"dose": np.full(mask.shape, 2 * fractions, np.float32), "Parotid_L": mask}
        for name, array in (arrays | ({} if at else {"Bone_Mandible": mask})).items():
            (image := sitk.GetImageFromArray(array)).SetSpacing((3, 3, 3))
            sitk.WriteImage(image, folder / f"{name}.nii.gz")
    (folder / "dose.nii.gz").write_bytes(b"damaged")
    return read_site_file(write_sites(tmp_path, table, f"images = '{tmp_path / 'images'}'\n")["a"])


def test_a_criterion_can_be_a_dose_from_images_and_ineligible_patients_images_cost_nothing(tmp_path, imaged):
    body = 'include = ["Parotid_L.Dmean<50", "age>=18"]\n' + logistic("m", ["Parotid_L.Dmax"])
    cohort = cohort_for(imaged, read_study(write_study(tmp_path, body)))
    assert [values.tolist() for values in cohort.columns.values()] == [pytest.approx([20, 40])]
    assert (cohort.ineligible, cohort.exclusions, cohort.images_without_row) == (("P000002", "P000003"), (), ())


def test_the_patients_who_lack_an_organ_are_counted_for_that_organ(tmp_path, imaged):
    body = 'include = ["age>=18"]\n' + logistic("m", ["Parotid_L.Dmean", "Bone_Mandible.Dmean"])
    cohort = cohort_for(imaged, read_study(write_study(tmp_path, body)))
    assert cohort.excluded_without == {"Parotid_L.Dmean": set(), "Bone_Mandible.Dmean": {"P000001", "P000002"}}


def test_a_redcap_export_is_judged_by_patient(tmp_path):
    site = write_sites(tmp_path, patients())["a"]
    rows = [f"{n},baseline_arm_1,{n},{30 if n >= 18 else 'x'},\n{n},year_arm_1,,,{n % 2}\n" for n in range(10, 30)]
    site.with_name("clinical.csv").write_text("patient_id,redcap_event_name,age,dose,outcome\n" + "".join(rows))
    cohort = cohort_for(read_site_file(site), study_of(tmp_path, ["age>=18"]))
    assert (cohort.patient_ids, cohort.exclusions) == (tuple(map(str, range(18, 30))), ())
