"""Wild values and mistyped totals, which would put one patient's row into a sum. The site settles them at intake."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from federations import command, fixed, followed_fits, logistic, made_up_cohort, run, write_sites, write_study
from fedntcp_client.cohort import build_cohort
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.prediction import predict_site
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.procedures.fit import unpacked
from fedntcp_common.protocol.requests.likelihood import step_key
from fedntcp_common.study.study_file import read_study

SIZES = {"a": 90, "b": 90, "c": 90}
TERMS = ["dose", "boost", "total", "age", "smoker"]


def with_total(mistyped, decimals=12, sizes=SIZES, seed=0):
    table = made_up_cohort(sizes, seed)
    table["dose"], table["boost"] = table.dose.abs(), np.random.default_rng(seed + 1).uniform(0, 20, len(table))
    table["total"] = table.dose + table.boost
    table.loc[mistyped, "total"] += 18 + np.arange(len(mistyped))
    return table.round(decimals)


def cohorts(folder, table, body, site_extra=""):
    study = read_study(write_study(folder, body))
    return [cohort_for(read_site_file(path), study) for path in write_sites(folder, table, site_extra).values()]


def excluded(*arguments):
    return sorted(int(own.patient_id[1:]) for cohort in cohorts(*arguments) for own in cohort.exclusions)


def test_the_information_matrix_gives_the_mistyped_patients_row_unless_the_site_excludes_it(tmp_path, monkeypatch):
    table = with_total([100])

    def decoded(out):
        with followed_fits() as steps:
            _, link = run(tmp_path, table, logistic("m", TERMS, "ridge = 1"), out=out)
        step = [step for step in steps if step.fit.with_information][-1]
        key, centres, scales = step_key(step.start.name, step.fit.step), step.scaling.means, step.scaling.scales
        [sums] = [
            reply.sums[: step.fit.length]
            for request, reply in link.answers()
            if request.kind == "likelihood" and request.key() == key
        ]
        relation = np.array([-1, -1, 1, 0, 0])
        row = unpacked(sums, 1 + len(TERMS)).information @ np.r_[relation @ centres, relation * scales]
        return row[1:] / row[0] * scales + centres

    assert not np.isclose(decoded("with"), table.loc[100, TERMS].to_numpy(float), atol=0.01)[:4].any()
    monkeypatch.setattr(build_cohort, "broken_relations", lambda *_: ())
    assert decoded("without") == pytest.approx(table.loc[100, TERMS].to_numpy(float), abs=1e-4)


def test_the_model_keeps_its_terms_and_is_that_of_the_other_patients(tmp_path):
    table = with_total([3, 100, 101], decimals=1)
    table.loc[200, "age"] *= 10
    results, _ = run(tmp_path, table, logistic("m", TERMS))
    rest = table.drop([3, 100, 101, 200])
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(rest[TERMS], rest.outcome)
    assert [results["models"]["m"]["coefficients"][name] for name in TERMS] == pytest.approx(theirs.coef_[0], abs=1e-6)
    assert results["sites"]["b"]["exclusions"] == {"clinical value invalid": 2}


@given(st.integers(0, 10**6), st.integers(40, 300), st.integers(0, 4), st.sampled_from([1, 2, 12]))
def test_exactly_the_few_with_a_wrong_total_are_excluded(tmp_path_factory, seed, patients, few, decimals):
    table = with_total(list(range(few)), decimals, {"a": patients}, seed)
    assert excluded(tmp_path_factory.mktemp("total"), table, logistic("m", TERMS)) == list(range(few))


def test_a_total_that_enough_patients_break_excludes_nobody(tmp_path):
    assert excluded(tmp_path, with_total(list(range(5))), logistic("m", TERMS)) == []


def test_a_wrong_total_is_found_where_most_have_no_boost_and_whatever_the_range(tmp_path):
    table = with_total([100])
    table.loc[::2, "boost"] = 0
    table["total"] = table.dose + table.boost + 9 * (table.index == 100)
    assert excluded(tmp_path, table, "variables.total.range = [0, 200]\n" + logistic("m", TERMS)) == [100]


def test_levels_that_add_up_to_another_term_in_all_but_one(tmp_path):
    table = made_up_cohort(SIZES)
    table["drug"] = np.tile(["cetuximab"] * 13 + ["cisplatin"] * 30 + ["none"] * 47, 3)
    table["chemo"] = ((table.drug != "none") | (table.index == 80)).astype(int)
    levels = '[variables.drug]\nlevels = ["none", "cisplatin", "cetuximab"]\n'
    assert excluded(tmp_path, table, levels + logistic("m", ["dose", "drug", "chemo"])) == [80]


def test_each_gland_is_judged_and_an_ordinary_dose_is_never_wild(tmp_path):
    table = with_total([3])
    table["Parotid_L.Dmean"], table["Parotid_R.Dmean"] = table.age / 20, table.age[::-1].to_numpy() / 2
    table.loc[100, "Parotid_L.Dmean"], table.loc[200, "Parotid_R.Dmean"] = 45, 280
    body = logistic("m", ["Parotid_Each.Dmean", *TERMS[:3]])
    assert excluded(tmp_path, table, body, 'table = { dose = "eqd2", alpha_beta_gy = 3 }') == [3, 200]


@pytest.mark.parametrize(
    ("term", "value", "declared", "expected"),
    [
        ("age", 650, "", [100]),
        ("age>=65", 650, "", [100]),
        ("log(age)", 0.65, "", [100]),
        ("age", 101, "", []),
        ("age", 650, "variables.age.range = [0, 700]", []),
        ("log(volume)", 60, "", []),
    ],
)
def test_a_value_is_wild_on_the_scale_of_its_term_unless_a_range_allows_it(tmp_path, term, value, declared, expected):
    table = made_up_cohort(SIZES)
    table["volume"] = np.random.default_rng(0).lognormal(2, 3, len(table))
    table.loc[100, "age"] = value
    assert excluded(tmp_path, table, declared + logistic("m", ["dose", term])) == expected


def test_a_described_value_is_only_dropped_and_prediction_keeps_the_patient(tmp_path):
    table = made_up_cohort({"a": 60})
    table.loc[7, "age"] = 650
    [cohort] = cohorts(tmp_path, table, 'describe = ["age"]' + logistic("m", ["dose"]))
    assert not cohort.exclusions
    assert np.argwhere(np.isnan(list(cohort.columns.values()))).tolist() == [[1, 7]]
    fixed(tmp_path, "own", -7, 0, 0.01)
    risks = predict_site(str(tmp_path / "own.model"), tmp_path / "a" / "site.toml").risks
    assert risks["P000007"] == pytest.approx(1 / (1 + np.exp(0.5)))


def test_the_site_is_told_the_patient_column_value_and_remedy(tmp_path):
    table = with_total([20], decimals=1, sizes={"a": 90})
    table.loc[:5, "smoker"], table.loc[30, "age"] = None, 650
    site, study = write_sites(tmp_path, table)["a"], write_study(tmp_path, logistic("m", TERMS))
    lines = command("site", "check", site, study).stdout.splitlines()
    [total], [age] = ([line for line in lines if patient in line] for patient in ("P000020", "P000030"))
    assert f"{table.total[20]:g} in column 'total' do not fit together" in total and "Correct the wrong one" in total
    assert "row 32: 650 in column 'age' is far" in age and "range" in age


def test_no_real_patient_is_excluded(tmp_path, shared_data):
    for path in [*shared_data.glob("outcomes/*/cohort.csv"), *shared_data.glob("cohorts/*.csv")]:
        table = pd.read_csv(path).dropna(axis=1).copy()
        names = [name for name in table.select_dtypes("number") if name != "outcome"]
        table = table.assign(outcome=table.index % 2, site=table.get("site", "one"))
        table = table.groupby("site").filter(lambda rows: len(rows) >= 20)
        found = cohorts(tmp_path / path.parent.name / path.stem, table, logistic("m", names))
        assert [cohort.wild for cohort in found] == [()] * table.site.nunique() != []
