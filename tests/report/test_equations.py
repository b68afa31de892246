"""A reader who computes the printed equation gets what `fedntcp predict` gives."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

from fedntcp_client.prediction import predict_site

FUNCTIONS = {
    "exp": np.exp,
    "ln": np.log,
    "sqrt": np.sqrt,
    "clip": np.clip,
    "Phi": norm.cdf,
    "N": lambda x, mean, variance: norm.pdf(x, mean, variance**0.5),
    "interpolate": lambda p, points: np.interp(p, *np.transpose(points)),
}


def compute(formula, table):
    """Reads the formula as Python, once its notation is translated."""
    variables = {name.replace(".", "_"): table[name].to_numpy() for name in table}
    code = re.sub(r"(?<=[A-Za-z])\.(?=[A-Z])", "_", formula).replace("\n    +", " +").replace("\n    -", " -")
    code = re.sub(r"\[(\w+) is (.+?)\]", lambda found: f"({found[1]} == {found[2]!r})", code)
    code = re.sub(r"\[(\w+ >= [\d.]+)\]", r"(\1)", code).replace("^", "**")
    code = re.sub(r"^(\w+)\(t\) =", r"\1 = lambda t, L=L:", code, flags=re.M)
    if "_Each" in code:
        each, rest = code.split("\n\n", 1)
        code = "\n".join([*(each.replace("S =", f"S_{side} =").replace("Each", side) for side in "LR"), rest])
    exec(code, FUNCTIONS.copy(), variables)
    return variables["risk"]


@pytest.mark.parametrize(
    "name", ["lkb", "weibull", "platt", "isotonic", "stepwise", "empty", "terms", "glands", "bayes"]
)
def test_the_printed_equation_gives_the_models_risks(many_models, varied_table, name):
    fold = many_models.model(name)
    site = many_models.out.parent / "c" / "site.toml"
    risks = predict_site(str(many_models.out / "models" / name), site).risks
    table = varied_table.set_index("patient_id").loc[list(risks)]
    np.testing.assert_allclose(list(risks.values()), compute(next(fold.all("pre")).raw, table), atol=2e-5)


def test_a_model_comes_with_its_source_units_and_dose(many_models):
    text = many_models.model("lkb").text
    for expected in ("Parotid_L.Dmean (Gy)", "takes physical dose", "PubMed 20056347", "not its full text"):
        assert expected in text


@pytest.mark.parametrize(
    ("term", "per", "label", "contrast"),
    [("smoker", 1, "Smoker", "yes against no"), ("dose", 5, "Mean heart dose", "per 5 Gy")],
)
def test_odds_ratios_are_for_the_studys_step(two_sites, term, per, label, contrast):
    model = two_sites.results.models["full"]
    value, se = per * model.coefficients[term], per * model.standard_errors[term]
    low, high = np.exp(norm.interval(0.95, value, se))
    row = next(row for row in two_sites.csv("coefficients") if (row["model"], row["term"]) == ("full", term))
    assert [float(row[f"odds_ratio_ci_{end}"]) for end in ("lower", "upper")] == pytest.approx([low, high])
    shown = next(row for row in two_sites.table("Effects of the predictors")[0] if row[0] == label)
    assert shown[1:3] == [contrast, f"{np.exp(value):.2f} ({low:.2f} to {high:.2f})"]


def test_a_dose_response_curve_is_the_models_risk_for_a_typical_patient(two_sites):
    table = pd.concat(map(pd.read_csv, two_sites.out.parent.glob("*/clinical.csv"))).dropna()
    b = two_sites.results.models["full"].coefficients
    others = b["intercept"] + b["age"] * table.age.mean() + b["smoker"] * table.smoker.mode()[0]
    curve, groups = two_sites.chart("dose-response").plots[0].series
    assert curve.y == pytest.approx(expit(others + b["dose"] * np.array(curve.x)), abs=0.005)
    assert curve.x[0] < table.dose.quantile(0.02) and table.dose.quantile(0.98) < curve.x[-1]
    released = two_sites.results.models["full"].external.pooled.groups
    risks = expit(others + b["dose"] * np.array(groups.x))
    assert len(groups.x) >= 5
    for risk, observed in zip(risks, groups.y, strict=True):
        assert min(released, key=lambda group: abs(group.mean_risk - risk)).observed == observed


def test_its_band_is_the_wald_interval_of_the_pooled_fit(two_sites):
    table = pd.read_csv(two_sites.out.parent / "north" / "clinical.csv").dropna()
    everyone = pd.concat(map(pd.read_csv, two_sites.out.parent.glob("*/clinical.csv"))).dropna()
    design = np.column_stack([np.ones(len(table)), table[["dose", "age", "smoker"]]])
    b = np.array(list(two_sites.results.models["full"].coefficients.values()))
    covariance = np.linalg.inv(design.T * (expit(design @ b) * expit(-design @ b)) @ design)
    curve = two_sites.chart("dose-response").plots[0].series[0]
    typical = np.array([[1, dose, everyone.age.mean(), 0] for dose in curve.x])
    margin = 1.96 * np.sqrt((typical @ covariance * typical).sum(axis=1))
    np.testing.assert_allclose(curve.interval, expit([typical @ b - margin, typical @ b + margin]), atol=0.005)
    assert two_sites.chart("dose-response").plots[1].series[0].interval is None  # its file has no covariance


def test_a_published_lkb_curve_passes_through_its_td50(many_models):
    td50_gy = many_models.results.models["lkb"].saved.equation.td50_gy
    curve = pd.read_csv(many_models.out / "tables" / "dose_response.csv").query("model == 'lkb'")
    assert np.interp(td50_gy, curve.value, curve.risk) == pytest.approx(0.5, abs=0.001)
