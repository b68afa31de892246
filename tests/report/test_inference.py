"""Splines, interactions, offsets, updates and LKB fits in the report."""

import numpy as np
import pytest
from scipy.stats import norm


def row_of(report, caption, label, model=None):
    """From the main part, or else from the model's own section."""
    tables = (box for within in (report.section("models"), report.model(model)) for box in within.all("div"))
    for box in (box for box in tables if caption in next(box.all("caption")).text):
        rows = [[cell.text for cell in row.all() if cell.tag in ("td", "th")] for row in box.all("tr")]
        start = rows.index([model]) if [model] in rows else 0 if len(rows[1]) > 1 else len(rows)
        if found := [row for row in rows[start:] if row[0] == label]:
            return found[0], box.text
    raise AssertionError(f"no row {label!r}")


def test_a_splines_terms_have_no_ratio_and_an_interaction_is_named(dose_models):
    for label in ("Dose", "Dose (non-linear term 2)"):
        assert row_of(dose_models, "Effects of", label, "spline")[0][1:4] == ["", "", ""]
    row, text = row_of(dose_models, "Effects of", "Age × smoker", "spline")
    value = dose_models.results.models["spline"].coefficients["age:smoker"]
    assert row[1] == "interaction" and row[2].startswith(f"{np.exp(value):.2f} (") and "where the other is 0" in text
    assert "Dose (spline with 4 knots); age; smoker; age × smoker" in dose_models.table("Table 2. The models")[0][1][2]


def test_tests_and_univariable_effects(dose_models):
    model = dose_models.results.models["spline"]
    test = next(test for test in model.tests if test.kind == "non-linearity" and test.of)
    row, _ = row_of(dose_models, "Tests of each", "Non-linearity: dose (spline with 4 knots)", "spline")
    assert row[1:4] == ["likelihood ratio", f"{test.chi2:.1f}", "2"]
    alone = next(own for own in model.univariable if own.predictor == "smoker")
    ratios = np.exp(
        [value := alone.coefficients["smoker"], *norm.interval(0.95, value, alone.standard_errors["smoker"])]
    )
    assert row_of(dose_models, "Univariable", "Smoker", "spline")[0][2] == "{:.2f} ({:.2f} to {:.2f})".format(*ratios)


def test_an_offset_is_called_fixed(dose_models):
    row, text = row_of(dose_models, "Effects of", "Dose", "extended")
    assert row[2] == f"{np.exp(0.1):.2f}" and "The existing model fixed this coefficient." in text


def test_updates_have_their_method_and_intervals(dose_models):
    update = dose_models.results.models["shifted"].update
    row, _ = row_of(dose_models, "Updates of", "shifted", "shifted")
    assert row[1::2] == [
        "A new intercept and slope",
        "{:.2f} ({:.2f} to {:.2f})".format(update.slope, *update.slope_ci),
    ]
    assert row_of(dose_models, "Updates of", "old", "old")[0][1] == "All coefficients refitted"
    assert "in the intercept" not in dose_models.html


def test_lkb_parameters_are_no_ratios_and_an_open_n_is_a_caution(dose_models):
    model = dose_models.results.models["lkb"]
    td50_gy, m = model.coefficients["td50_gy"], model.coefficients["m"]
    row, _ = row_of(dose_models, "Parameters of the Lyman", "lkb", "lkb")
    assert row[1] == "{:.1f} ({:.1f} to {:.1f})".format(td50_gy, *model.lkb.intervals["td50_gy"])
    assert "lkb" not in {own["model"] for own in dose_models.csv("coefficients")}
    assert model.lkb.n_is == "not determined" and "no limit" in row[3]
    assert model.reasons["n"] in [caution.text for caution in dose_models.results.cautions]
    curve = [own for own in dose_models.csv("dose_response") if own["model"] == "lkb"]
    doses, risks = np.array([[float(own["value"]), float(own["risk"])] for own in curve]).T
    assert risks == pytest.approx(norm.cdf((doses - td50_gy) / (m * td50_gy)), abs=0.001)
