"""Levels that few patients have or none, as after `include`: the fit, what it sums, and what the report says of it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import fedntcp
from federations import logistic, made_up_cohort, run
from report.reports import Report

LEVELS = '[variables.stage]\nlevels = ["I", "II", "III", "IV", "V"]\n'


def staged(common, few=None):
    table = made_up_cohort({"a": 200, "b": 200})
    table["stage"] = np.resize(common.split(), len(table))
    if few:
        table.loc[[*table.index[table.outcome == 0][:1], *table.index[table.outcome == 1][:1]], "stage"] = few
    return table


def comparisons(report):
    return {row[0]: row[1] for row in report.table("Effects of")[0] if row[0].startswith("Stage:")}


@pytest.mark.parametrize(
    ("present", "include", "included", "fitted", "reference"),
    [
        ("I II III IV V", "stage>=III", "III IV V", ["IV", "V"], "I, II or III"),
        ("I II III IV V", "stage!=III", "I II IV V", ["II", "IV", "V"], "I or III"),
        ("II IV V", "age>0", "II IV V", ["IV", "V"], "I, II or III"),
    ],
)
def test_a_level_that_nobody_has_takes_no_term(tmp_path, present, include, included, fitted, reference):
    table = staged(present)
    body = f'include = ["{include}"]\nleave_one_site_out = true\n{LEVELS}'
    body += logistic("m", ["dose", "stage", "dose:stage"], "univariable = true")
    report = Report.of_study(tmp_path, table, body, figures="none")
    rows = table[table.stage.isin(included.split())]
    terms = pd.DataFrame({"dose": rows.dose} | {f"stage={own}": rows.stage == own for own in fitted})
    terms = terms.assign(**{f"dose:{name}": rows.dose * terms[name] for name in terms.columns[1:]})
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(terms, rows.outcome)
    ours = pd.read_csv(report.out / "tables" / "coefficients.csv", index_col="term").coefficient.drop("intercept")
    assert ours.to_dict() == pytest.approx(dict(zip(terms, theirs.coef_[0], strict=True)), abs=1e-5)
    assert set(comparisons(report).values()) == {f"against {reference}"}


def test_a_rare_level_cannot_be_all_that_the_other_terms_leave(tmp_path):
    """Nobody has stage I, so the intercept less the other three levels would be the two patients with stage II."""
    results, _ = run(tmp_path, staged("III IV V", few="II"), LEVELS + logistic("m", ["dose", "stage"]))
    assert results["models"]["m"]["left_out"] == ["stage=II", "stage=III"]


def test_a_rare_level_cannot_be_all_that_the_other_interactions_leave(tmp_path):
    results, _ = run(tmp_path, staged("III IV V", few="II"), LEVELS + logistic("m", ["dose", "dose:stage"]))
    assert results["models"]["m"]["left_out"] == ["dose:stage=II", "dose:stage=III"]


def test_a_single_level_is_compared_with_all_the_others(tmp_path):
    report = Report.of_study(tmp_path, staged("I II III IV"), LEVELS + logistic("m", ["stage=IV"]), figures="none")
    assert comparisons(report) == {"Stage: IV": "against I, II, III or V"}


def test_the_typical_patient_has_the_commonest_level_though_others_are_merged(tmp_path):
    table = staged("I III IV V V", few="II")
    report = Report.of_study(tmp_path, table, LEVELS + logistic("m", ["dose", "stage"]), figures="none")
    fit = pd.read_csv(report.out / "tables" / "coefficients.csv", index_col="term").coefficient
    curve = pd.read_csv(report.out / "tables" / "dose_response.csv")
    expected = expit(fit["intercept"] + fit["dose"] * curve.value + fit["stage=V"])
    assert curve.risk.tolist() == pytest.approx(expected.tolist(), abs=1e-3)


@pytest.mark.parametrize(("present", "flagged"), [("I II III IV", ["V"]), ("II III IV V", ["I", "II"])])
def test_predict_flags_a_level_that_the_model_could_not_fit(tmp_path, present, flagged):
    run(tmp_path, staged(present), LEVELS + logistic("m", ["dose", "stage"]))
    patients = pd.DataFrame({"patient_id": list("abcde"), "stage": ["I", "II", "III", "IV", "V"], "dose": 30})
    flags = fedntcp.predict(tmp_path / "out" / "models" / "m", patients)["flags"]
    assert [own.partition(", which the model")[0] for own in flags if own] == [f"stage is {own}" for own in flagged]
