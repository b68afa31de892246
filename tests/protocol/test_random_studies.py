"""No site refuses an honest study, whatever its options, and however small or odd its cohorts are."""

import numpy as np
import pytest
from scipy.special import expit

from federations import fixed, logistic, made_up_cohort, model, run
from fedntcp_common.io.errors import InputError
from fedntcp_server.federation.federation import SiteRefusedError

PREDICTORS = ["dose", "age", "smoker", "stage", "v70", "rare", "age>=65", "square(dose)"]
OPTIONS = [
    "",
    "ridge = 2",
    "ridge = [0, 5]",
    'stepwise = "aic"',
    'stepwise = "p"\nmax_correlation = 0.7',
    'recalibrate = "platt"',
    'ridge = [1, 9]\nrecalibrate = "intercept"',
]


def random_cohort(rng):
    sizes = {name: rng.choice([14, 30, 60, 120, 250]) for name in "abcde"[: rng.integers(1, 6)]}
    table = made_up_cohort(sizes, rng.integers(10**6)).round({"age": 0})
    size = len(table)
    table["stage"] = rng.choice(["I", "II", "III"], size, p=[0.06, 0.34, 0.6])
    table["v70"] = np.where(rng.random(size) < 0.7, 0, rng.uniform(0, 9, size))
    table["rare"] = (rng.random(size) < rng.choice([0.02, 0.08])).astype(int)
    for name, values in (
        ("weight", rng.normal(75, 9, size)),
        ("male", rng.integers(0, 2, size)),
        ("bmi", table.age / 3),
    ):
        table[name] = np.where(rng.random(size) < rng.choice([0, 0.01, 0.1, 0.5]), np.nan, values)
        if rng.random() < 0.25:
            table.loc[table.site == rng.choice(list(sizes)), name] = np.nan
    logits = rng.choice([-2, -0.5]) + rng.choice([0, 0.1, 0.4]) * (table.dose - 30) + table.smoker
    return table.assign(outcome=(rng.random(size) < expit(logits)).astype(int))


def random_study(rng, folder, sites):
    def some(names, least=0):
        return rng.choice(names, rng.integers(least, 4), replace=False).tolist()

    external = [site for site in sites[1:] if rng.random() < 0.3]
    body = f"external_sites = {external}\ninner_folds = 2\nthreshold = {rng.choice([0.2, 0.5])}\n"
    body += f"subgroups = {some(['male', 'smoker', 'stage', 'weight>=75'])}\n"
    body += f"describe = {['stage', *some(['weight', 'bmi', 'male', 'v70'])]}\n"
    if len(sites) - len(external) > 1 and rng.random() < 0.5:
        body += "leave_one_site_out = true\n"
    if rng.random() < 0.2:
        body += 'design = "case-control"\nprevalence = 0.1\n'
    if rng.random() < 0.5:
        body += f"[cross_validation]\nfolds = 3\nrepeats = {rng.integers(1, 3)}\n"
    body += '[variables.stage]\nlevels = ["I", "II", "III"]\n'
    for index in range(rng.integers(1, 4)):
        if (kind := rng.random()) < 0.3:
            update = rng.choice(["", "", "intercept", "platt", "isotonic"])
            body += fixed(
                folder, f"m{index}", -4, rng.choice([0, 0.1, 2]), extra=update and f'recalibrate = "{update}"'
            )
        elif kind < 0.4:
            body += model(f"m{index}", "naive_bayes", some(PREDICTORS, 1))
        else:
            body += logistic(f"m{index}", some(PREDICTORS, 1), rng.choice(OPTIONS))
    return body


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 80))])
def test_an_honest_study_is_never_refused(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = random_cohort(rng)
    body = random_study(rng, tmp_path, sorted(set(table.site)))
    try:
        results, _ = run(tmp_path, table, body, f"[privacy]\nallow_inferable_counts = {str(seed % 2 == 0).lower()}\n")
    except InputError as error:
        assert not isinstance(error, SiteRefusedError) and str(error).startswith("Study 'test': "), body
    else:
        assert results["models"] and (tmp_path / "out" / "report.html").exists()
