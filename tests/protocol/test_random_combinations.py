"""No site refuses an honest study that mixes outcome families, imputation, groups of sites and kinds of model."""

import re

import numpy as np
import pytest
from scipy.special import expit

from federations import made_up_cohort, model, run, timed
from fedntcp_common.io.errors import InputError
from fedntcp_server.federation.federation import SiteRefusedError

LACKS = "it has no values|no patient meets|cannot be imputed|two or more training sites"
PLAIN = ["dose", "age", "smoker", "stage", "weight", "male", "log(weight)", "age>=65"]
DERIVED = ["rcs(age, 3)", "rcs(weight, 4)", "rcs(dose, 20, 30, 40)", "dose:smoker", "weight:male", "age:stage"]
EQUATIONS = {
    "cox": 'kind = "cox"\nhorizon = 3\ntime_unit = "years"\nbaseline_survival = 0.7\nintercept = -2',
    "weibull": 'kind = "weibull"\nhorizon = 3\ntime_unit = "years"\nlog_shape = 0.1\nintercept = 0.3',
    "ordinal": 'kind = "ordinal"\ngrades = [1, 2, 3]\nthresholds = [1, 2, 3]\nmin_grade = 2',
    "logistic": 'kind = "logistic"\nintercept = -2.5',
}
FAMILIES = {
    "binary": ('"outcome"', ["logistic"]),
    "time": (timed(), ["cox", "weibull"]),
    "grade": ('{ column = "grade", ordinal = true, min_grade = 2 }', ["ordinal", "ordinal", "logistic"]),
}


def random_cohort(rng):
    sizes = {name: rng.choice([3, 12, 40, 90, 150, 200]) for name in "abcdef"[: rng.integers(2, 7)]}
    table = made_up_cohort(sizes | {"a": rng.choice([60, 200])}, rng.integers(10**6)).round({"age": 0})
    size = len(table)
    table["stage"] = rng.choice(["I", "II", "III"], size, p=[0.08, 0.32, 0.6])
    for name, values in (("weight", rng.normal(75, 9, size)), ("male", rng.integers(0, 2, size))):
        table[name] = np.where(rng.random(size) < rng.choice([0, 0.01, 0.1, 0.3]), np.nan, values)
        if rng.random() < 0.2:
            table.loc[table.site == rng.choice(list(sizes)), name] = np.nan
    table["stage"] = table.stage.mask(rng.random(size) < rng.choice([0, 0.1]))
    for gy in range(5, 105, 5):
        table[f"Glnd_Thyroid.V{gy}"] = (100 * expit((table.dose - gy) / (table.age / 15))).round(1)
    linear = (0.08 * (table.dose - 30) + 0.5 * table.smoker).to_numpy()
    death = rng.exponential(rng.choice([1e9, 100, 8]), size)
    lost = np.minimum(rng.exponential(8, size), table.site.map({name: rng.choice([2.5, 9, 9, 9]) for name in sizes}))
    times = np.array([lost, rng.exponential(6, size) / np.exp(linear), death])
    return table.assign(
        years=times.min(axis=0).round(rng.choice([1, 4])) + 0.01,
        status=times.argmin(axis=0),
        grade=np.searchsorted([-0.8, 0.4, rng.choice([1.5, 3.5])], linear + rng.logistic(size=size)),
    )


def published(folder, name, kind):
    (folder / f"{name}.model").write_text(
        f'title = "By hand"\nendpoint = "event"\nsource = "a test"\ndose = "physical"\n[equation]\n{EQUATIONS[kind]}\n'
        "coefficients = { dose = 0.05, weight = 0.005 }\n"
    )
    return f'"{name}.model"'


def random_model(rng, folder, name, family):
    def some(names, least, most):
        return rng.choice(names, rng.integers(least, most + 1), replace=False).tolist()

    if (draw := rng.random()) < 0.25:
        kind = rng.choice(list(EQUATIONS))
        closed = ["closed test"] * 2 if kind == "logistic" and family != "time" else []
        update = rng.choice(["", "intercept", "platt", "isotonic", *closed])
        extra = update and f'recalibrate = "{update}"'
        return f'[models.{name}]\nkind = "published"\nmodel = {published(folder, name, kind)}\n{extra}\n'
    if draw < 0.35 and family != "time":
        given = rng.choice(["", "n = 1"])
        return f'[models.{name}]\nkind = "lkb"\nstructure = "Glnd_Thyroid"\ndose = "physical"\n{given}\n'
    if draw < 0.42 and family != "time":
        return model(name, rng.choice(["naive_bayes", "svm"]), some(PLAIN, 1, 3))
    kind = rng.choice(FAMILIES[family][1])
    derived = some(DERIVED, 0, 2)
    predictors = [own for own in some(PLAIN, 1, 3) if f"rcs({own}," not in str(derived)] + derived
    options = ["", "", "ridge = [0, 5]", "lasso = 0.02", "lasso = [0.01, 0.5]", 'stepwise = "aic"', 'stepwise = "p"']
    extra = [option := rng.choice(options + ["firth = true"] * 2 * (kind == "logistic"))]
    if option.startswith(("lasso", "stepwise")):
        extra += [f"keep = {[own for own in predictors if own.startswith('rcs') or rng.random() < 0.2]}"]
    if rng.random() < 0.25:
        offset = rng.choice(["cox", "weibull"] if family == "time" else ["logistic", "ordinal"])
        extra += [f"offset = {published(folder, name, offset)}"]
    more = ["univariable = true", "max_correlation = 0.7", f'recalibrate = "{rng.choice(["platt", "intercept"])}"']
    return model(name, kind, predictors, "\n".join(extra + [own for own in more if rng.random() < 0.2]))


def random_study(rng, folder, sites, family):
    body = "inner_folds = 2\n"
    if len(sites) > 2 and rng.random() < 0.5:
        first = rng.integers(0, len(sites) - 1)
        body += f"site_groups = {{ small = {sites[first:]} }}\n"
        sites = [*sites[:first], "small"]
    external = [site for site in sites[1:] if rng.random() < 0.25]
    body += f"external_sites = {external}\ndescribe = ['stage', 'weight']\n"
    for chance, line in (
        (0.5, 'missing = "impute"\nimputations = 5'),
        (0.3, f"include = ['{rng.choice(['age>=52', 'stage>=II', 'weight<90'])}']"),
        (0.4, f"subgroups = ['{rng.choice(['male', 'smoker', 'stage', 'weight>=75'])}']"),
        (0.5 * (len(sites) - len(external) > 1), "leave_one_site_out = true"),
        (0.4, f"[cross_validation]\nfolds = 3\nrepeats = {rng.integers(1, 3)}"),
    ):
        if rng.random() < chance:
            body += line + "\n"
    body += '[variables]\nstage = { levels = ["I", "II", "III"] }\nweight = { label = "Weight", per = 10 }\n'
    body += {"time": 'years = { unit = "years" }\n', "grade": "grade = { range = [0, 3] }\n"}.get(family, "")
    return body + "".join(random_model(rng, folder, f"m{i}", family) for i in range(rng.choice([0, 1, 1, 2, 2, 2, 3])))


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(own, marks=pytest.mark.slow) for own in range(6, 40))])
def test_a_random_study_runs_or_says_what_it_lacks(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table, family = random_cohort(rng), rng.choice(list(FAMILIES))
    body = random_study(rng, tmp_path, sorted(set(table.site)), family)
    try:
        results, _ = run(tmp_path, table, body, "[table]\ndose = 'physical'\n", outcome=FAMILIES[family][0])
    except InputError as error:
        assert not isinstance(error, SiteRefusedError) and re.search(LACKS, str(error)), error
    else:
        assert not any("collinear" in why for why in results.get("failed_models", {}).values())
        assert len(results["models"]) + len(results.get("failed_models", ())) == body.count("[models.")
