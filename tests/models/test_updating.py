"""Updating a published model."""

import numpy as np
import pytest
from scipy.special import expit

from federations import fixed, logistic, made_up_cohort, run, timed
from models.pooled import every_family, logistic_fit, refusal

CLOSED = 'recalibrate = "closed test"'
MODELS = {
    "original": (2.1, 0.1, -0.0875),
    "intercept": (3.3, 0.1, -0.0875),
    "platt": (5, 0.25, -0.21875),
    "revision": (-4, 0.1, 0.02),
}
STAGES = 'external_sites = ["ext"]\nleave_one_site_out = true\n[cross_validation]\nfolds = 3\n'


@pytest.fixture(scope="module")
def table():
    return made_up_cohort({"a": 150, "b": 150, "c": 150, "ext": 80}, seed=2, intercept=-0.15, slopes=(1, -0.7, 0))


@pytest.fixture(scope="module")
def models(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("updating")
    body = "".join(fixed(folder, name, *own, extra=CLOSED) for name, own in MODELS.items())
    body += "".join(
        fixed(folder, f"by-{own}", *MODELS[own], f'recalibrate = "{own}"') for own in ("intercept", "platt")
    )
    body += fixed(folder, "fixed", *MODELS["original"]) + logistic("new", ["dose", "age"])
    return run(folder, table, STAGES + body)[0]["models"]


@pytest.mark.parametrize("name", MODELS)
def test_the_closed_test_makes_the_smallest_change_that_the_data_ask_for(models, table, name):
    rows, update = table[table.site != "ext"], models[name]["update"]
    old = (MODELS[name][0] + rows[["dose", "age"]] @ MODELS[name][1:]).values
    revised = logistic_fit([rows.dose, rows.age], rows.outcome)
    values = [
        np.log(expit(np.where(rows.outcome, old, -old))).sum(),
        logistic_fit([], rows.outcome, old)[2],
        logistic_fit([old], rows.outcome)[2],
    ]
    assert update["method"] == name and len(update["tests"]) == min(list(MODELS).index(name) + 1, 3)
    for test, value, df, within in zip(update["tests"], values, (3, 2, 1), (0.2, 1e-6, 1e-6), strict=False):
        assert (test["chi2"], test["df"]) == pytest.approx((2 * (revised[2] - value), df), abs=within)
    if name == "revision":
        assert list(models[name]["coefficients"].values()) == pytest.approx(revised[0], abs=1e-7)
        assert list(models[name]["standard_errors"].values()) == pytest.approx(revised[1], abs=1e-7)


@pytest.mark.parametrize("name", ["intercept", "platt", "by-intercept", "by-platt"])
def test_an_updated_intercept_and_slope_have_intervals(models, table, name):
    rows, update, (intercept, *slopes) = table[table.site != "ext"], models[name]["update"], MODELS[name.split("-")[-1]]
    old = (intercept + rows[["dose", "age"]] @ slopes).values
    point, errors, _ = logistic_fit([old], rows.outcome) if "platt" in name else logistic_fit([], rows.outcome, old)
    for key, value, error in zip(("intercept_ci", "slope_ci"), point, errors, strict=False):
        assert update[key] == pytest.approx([value - 1.96 * error, value + 1.96 * error], abs=1e-4)


def test_validation_judges_the_model_that_each_training_set_chose(models):
    for stage in ("cross_validated", "held_out", "external"):
        assert models["revision"][stage]["pooled"]["auc"] == pytest.approx(
            models["new"][stage]["pooled"]["auc"], abs=0.005
        )
    for key in ("auc", "oe_ratio", "brier"):
        own, unchanged = models["original"]["external"]["pooled"], models["fixed"]["external"]["pooled"]
        assert own[key] == unchanged[key]


def test_the_closed_test_works_with_imputation(tmp_path, table):
    table = table.assign(age=table.age.where(table.index % 5 > 0))
    body = 'missing = "impute"\nimputations = 5\n' + "".join(
        fixed(tmp_path, n, *own, extra=CLOSED) for n, own in MODELS.items()
    )
    models = run(tmp_path, table, body)[0]["models"]
    assert [own["update"]["method"] for own in models.values()] == list(MODELS)


def test_the_intervals_of_a_recalibration_allow_for_censoring(tmp_path):
    table = every_family({"a": 900})
    ends = np.random.default_rng(5).uniform(0, 3.6, len(table))
    table = table.assign(years=np.minimum(table.years, ends), status=table.status * (table.years < ends))
    body = fixed(tmp_path, "m", 1, 0.1, -0.07, 'recalibrate = "platt"')
    update = run(tmp_path, table, body, outcome=timed())[0]["models"]["m"]["update"]
    years, event = table.years.to_numpy(), ((table.status == 1) & (table.years <= 3)).to_numpy()
    hazards = (table.status == 0).to_numpy() / (years >= years[:, None]).sum(axis=1)
    uncensored = np.prod(1 - hazards * (years < np.minimum(years, 3)[:, None]), axis=1)
    weights, design = (event | (years > 3)) / uncensored, np.c_[np.ones(900), 1 + 0.1 * table.dose - 0.07 * table.age]
    risks = expit(design @ [update["intercept"], update["slope"]])
    bread = np.linalg.inv(design.T * (weights * risks * (1 - risks)) @ design)
    errors = np.sqrt(np.diag(bread @ (design.T * (weights * (event - risks)) ** 2) @ design @ bread))
    assert np.diff([update["intercept_ci"], update["slope_ci"]]).ravel() == pytest.approx(3.92 * errors, rel=0.05)
    assert (errors > 1.2 * np.sqrt(bread.diagonal())).all()


def test_the_closed_test_is_refused_where_it_has_no_meaning(tmp_path):
    lkb = f'[models.m]\nkind = "published"\nmodel = "quantec-2010-lkb-rectum"\n{CLOSED}'
    assert "needs a logistic model" in refusal(tmp_path, lkb)
    assert "is for a published model" in refusal(tmp_path, logistic("m", ["age"], CLOSED))
    assert "yes/no or ordinal" in refusal(tmp_path, fixed(tmp_path, "m", 0, 1, extra=CLOSED), timed())
