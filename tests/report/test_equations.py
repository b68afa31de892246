"""A reader who computes the printed equation gets what `fedntcp predict` gives."""

import re

import numpy as np
import pytest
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
    if "_Each" in code:
        each, rest = code.split("\n\n", 1)
        code = "\n".join([*(each.replace("S =", f"S_{side} =").replace("Each", side) for side in "LR"), rest])
    exec(code, FUNCTIONS.copy(), variables)
    return variables["risk"]


@pytest.mark.parametrize(
    "name", ["lkb", "weibull", "platt", "isotonic", "stepwise", "empty", "terms", "glands", "bayes"]
)
def test_the_printed_equation_gives_the_models_risks(many_models, varied_table, name):
    fold = next(fold for fold in many_models.section("models").all("details") if f"Model “{name}”" in fold.text)
    site = many_models.out.parent / "c" / "site.toml"
    risks = predict_site(str(many_models.out / "models" / name), site).risks
    table = varied_table.set_index("patient_id").loc[list(risks)]
    np.testing.assert_allclose(list(risks.values()), compute(next(fold.all("pre")).raw, table), atol=2e-5)


def test_a_model_comes_with_its_source_units_and_dose(many_models):
    text = many_models.section("models").text
    for expected in ("Parotid_L.Dmean (Gy)", "takes physical dose", "PubMed 20056347", "not its full text"):
        assert expected in text


def test_odds_ratios(two_sites):
    model = two_sites.results.models["full"]
    row = next(row for row in two_sites.csv("coefficients") if (row["model"], row["term"]) == ("full", "smoker"))
    expected = np.exp(norm.interval(0.95, model.coefficients["smoker"], model.standard_errors["smoker"]))
    assert [float(row[f"odds_ratio_ci_{end}"]) for end in ("lower", "upper")] == pytest.approx(expected)
