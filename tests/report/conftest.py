"""Reports of real runs on simulated patients."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from federations import fixed, logistic, made_up_cohort, model
from report.reports import MARKUP, ODD_LABEL, Report

PREDICTORS = ["dose", "age", "smoker"]


@pytest.fixture(scope="session")
def one_site(tmp_path_factory):
    body = 'design = "case-control"\n' + logistic("ridge", PREDICTORS, "ridge = [0.1, 10]")
    return Report.of_study(tmp_path_factory.mktemp("one"), made_up_cohort({"only": 150}), body)


@pytest.fixture(scope="session")
def two_sites(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("two"), made_up_cohort({"north": 400, "west": 400})
    table.loc[::50, "age"] = np.nan
    body = 'external_sites = ["west"]\n[variables.dose]\nlabel = "Mean heart dose"\nunit = "Gy"\nper = 5\n'
    body += logistic("full", PREDICTORS) + fixed(folder, "too_high", -1.5, 0.1)
    return Report.of_study(folder, table, body, "synthetic = true\n")


@pytest.fixture(scope="session")
def twenty_sites(tmp_path_factory):
    """One site declines, one withholds its own results, and one has the longest name allowed."""
    sizes = {f"University Hospital {number:02}": 60 + 12 * number for number in range(17)}
    table = made_up_cohort(sizes | {"tiny": 4, "rare": 30, "W" * 64: 200})
    table.loc[table.site == "rare", "outcome"] = [1, 1] + [0] * 28
    body = 'leave_one_site_out = true\nsubgroups = ["smoker"]\n'
    body += logistic("full", PREDICTORS) + logistic("small", ["dose"])
    return Report.of_study(tmp_path_factory.mktemp("twenty"), table, body, "[privacy]\nallow_inferable_counts = true\n")


@pytest.fixture(scope="session")
def varied_table():
    table, rng = made_up_cohort({"a": 200, "b": 180, "c": 160}), np.random.default_rng(1)
    table["Parotid_L.Dmean"] = table.dose.clip(1)
    table["Parotid_R.Dmean"] = table["Bone_Mandible.D25"] = (table.dose + rng.normal(10, 8, len(table))).clip(1)
    table[["male", "extractions"]] = rng.integers(0, 2, (len(table), 2))
    table["stage"] = rng.choice(MARKUP, len(table))
    return table


@pytest.fixture(scope="session")
def many_models(tmp_path_factory, varied_table):
    """Every kind of equation, and markup wherever a user can type it."""

    def shipped(name, source, extra=""):
        return f'[models.{name}]\nkind = "published"\nmodel = "{source}"\n{extra}\n'

    folder = tmp_path_factory.mktemp("many")
    body = f'external_sites = ["c"]\nsubgroups = ["stage"]\n[variables.stage]\nlevels = {MARKUP!r}\n'
    body += f"[variables.age]\nunit = {MARKUP[0]!r}\nlabel = {json.dumps(ODD_LABEL)}\n"
    body += shipped("lkb", "dijkema-2010-lkb-left") + shipped("weibull", "humbert-vidan-2025-orn")
    body += shipped("platt", "dijkema-2010-lkb-left", 'recalibrate = "platt"')
    body += shipped("isotonic", "humbert-vidan-2025-orn", 'recalibrate = "isotonic"')
    body += logistic("stepwise", [*PREDICTORS, "male"], 'stepwise = "p"\nmax_correlation = 0.8')
    body += logistic("empty", ["male"], 'stepwise = "p"\np_enter = 1e-9')
    terms = ["sqrt(Parotid_L.Dmean)", "log(age)", "square(dose)", "age>=65", "stage"]
    body += logistic("terms", terms, 'dose = "physical"')
    body += logistic("glands", ["Parotid_Each.Dmean"], 'dose = "physical"')
    body += model("bayes", "naive_bayes", PREDICTORS, 'recalibrate = "platt"')
    body += fixed(folder, "a-b", -3, 0.1) + shipped('"a b"', "a-b.model")
    own = folder / "a-b.model"
    own.write_text(own.read_text().replace('"Made up"', repr(MARKUP[0])).replace('"a test"', repr(MARKUP[2])))
    return Report.of_study(folder, varied_table, body, '[table]\ndose = "physical"\n')


@pytest.fixture(scope="session")
def clusters(tmp_path_factory):
    table, rng = made_up_cohort({"a": 130, "b": 130}, slopes=(2, 0, 0)), np.random.default_rng(2)
    sizes = {
        f"Parotid_L.cluster{connectivity}_{gy}": expit((table.dose - gy + rng.normal(0, 4, len(table))) / 6)
        for connectivity in (1, 2)
        for gy in range(5, 61, 5)
    }
    body = "inner_folds = 2\n[cross_validation]\nfolds = 3\nrepeats = 2\n" + logistic("baseline", ["dose"])
    for connectivity, kinds in ((1, ("svm", "knn")), (2, ("random_forest",))):
        terms = [name for name in sizes if f"cluster{connectivity}" in name]
        for kind in kinds:
            extra = 'dose = "physical"\nnca = { penalty = [0.01, 0.1], folds = 2 }\n'
            body += model(kind, kind, terms, extra + ("trees = 10" if kind == "random_forest" else ""))
    body += logistic("age", ["age"]) + logistic("both", ["dose", "age"])
    body += model("clinical", "naive_bayes", PREDICTORS, "nca = { penalty = 0.01 }")
    table = pd.concat([table, pd.DataFrame(sizes)], axis=1)
    return Report.of_study(tmp_path_factory.mktemp("clusters"), table, body, '[table]\ndose = "physical"\n')


@pytest.fixture(scope="session")
def timed_table():
    """Smoking matters only in the first year, against the assumption of proportional hazards."""
    table, rng = made_up_cohort({"a": 400, "b": 300, "c": 300, "west": 350}), np.random.default_rng(3)
    event = rng.exponential(6 * np.exp(-0.07 * (table.dose - 30)))
    early = rng.exponential(1.5, len(table))
    event = np.where((table.smoker == 1) & (early < 1), np.minimum(event, early), event)
    times = np.array([rng.uniform(0.5, 8, len(table)), event, rng.exponential(10 * np.exp(-0.05 * (table.age - 60)))])
    return table.drop(columns="outcome").assign(years=times.min(axis=0).round(3) + 0.001, status=times.argmin(axis=0))


@pytest.fixture(scope="session")
def time_to_event(tmp_path_factory, timed_table):
    folder = tmp_path_factory.mktemp("timed")
    body = 'external_sites = ["west"]\nleave_one_site_out = true\n[variables.years]\nunit = "years"\n'
    body += model("cox", "cox", PREDICTORS) + model("weibull", "weibull", ["dose"]) + fixed(folder, "paper", -2, 0.06)
    outcome = '{ time = "years", event = "status", horizon = 3, label = "osteoradionecrosis" }'
    return Report.of_study(folder, timed_table, body, outcome=outcome)


@pytest.fixture(scope="session")
def graded(tmp_path_factory):
    table = made_up_cohort({"a": 300, "b": 300})
    severity = 0.1 * (table.dose - 30) + 0.7 * table.smoker + np.random.default_rng(4).logistic(size=len(table))
    table["grade"] = np.digitize(severity, [-1, 0.5, 2])
    body = "[variables.grade]\nrange = [0, 3]\n" + model("grades", "ordinal", PREDICTORS) + logistic("binary", ["dose"])
    outcome = '{ column = "grade", ordinal = true, min_grade = 2, label = "dysphagia" }'
    return Report.of_study(tmp_path_factory.mktemp("graded"), table, body, outcome=outcome)


@pytest.fixture(scope="session")
def dose_models(tmp_path_factory):
    """Each patient's DVH falls from 100% to nothing around its own dose."""
    folder, table = tmp_path_factory.mktemp("dose"), made_up_cohort({"a": 300, "b": 300})
    width = np.random.default_rng(5).uniform(1, 5, len(table))
    dvh = {f"Rectum.V{gy}": (100 * expit((table.dose + 20 - gy) / width)).round(2) for gy in range(2, 121, 2)}
    body = fixed(folder, "old", -1, 0.02, -0.005, 'recalibrate = "closed test"')
    body += fixed(folder, "shifted", -2, 0.1, extra='recalibrate = "platt"')
    body += logistic("spline", ["rcs(dose, 4)", "age", "smoker", "age:smoker"], "univariable = true")
    body += logistic("extended", ["smoker"], 'offset = "shifted.model"') + logistic("lasso", PREDICTORS, "lasso = 0.06")
    body += '[models.lkb]\nkind = "lkb"\nstructure = "Rectum"\ndose = "physical"\n'
    return Report.of_study(folder, pd.concat([table, pd.DataFrame(dvh)], axis=1), body, '[table]\ndose = "physical"\n')


@pytest.fixture(
    params=[
        "dose_models",
        "one_site",
        "two_sites",
        "twenty_sites",
        "many_models",
        "clusters",
        "time_to_event",
        "graded",
    ]
)
def any_report(request):
    return request.getfixturevalue(request.param)
