"""Separation is found where it is and nowhere else, and costs only the model that has it."""

from collections import Counter

import numpy as np
import pytest
from scipy.optimize import brentq, linprog
from scipy.special import expit, logit

from federations import command, logistic, made_up_cohort, write_sites, write_study
from fedntcp_common.statistics.newton import Likelihood, Newton, SeparationError, fit_locally, likelihood
from report.reports import Report


def is_separated(design, outcome):
    """By linear programming: some direction worsens no patient's fit and improves another's."""
    signed = design * np.where(outcome, 1, -1)[:, None]
    return -linprog(-signed.sum(axis=0), A_ub=-signed, b_ub=np.zeros(len(outcome)), bounds=(-1, 1)).fun > 1e-6


def small_correlated_cohorts(count):
    rng = np.random.default_rng(0)
    for index in range(count):
        patients, terms, shared = rng.choice([40, 80, 200]), rng.integers(1, 11), rng.choice([0, 0.99, 0.999999])
        x = shared**0.5 * rng.normal(size=(patients, 1)) + (1 - shared) ** 0.5 * rng.normal(size=(patients, terms))
        if index % 2:
            x[:, 0] = np.arange(patients) < 6
        x = (x - x.mean(axis=0)) / x.std(axis=0)
        outcome = rng.random(patients) < expit(-1.2 + x @ rng.normal(size=terms) / terms**0.5)
        if outcome.sum() >= 5:
            yield np.c_[np.ones(patients), x], outcome


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("with_information", [True, False])
def test_separation_is_found_exactly_where_a_linear_program_finds_it(with_information):
    found = Counter()
    for design, outcome in small_correlated_cohorts(300):
        rate = outcome.mean()
        newton = Newton(np.r_[logit(rate), np.zeros(design.shape[1] - 1)], design.T @ design * rate * (1 - rate))
        try:
            while not newton.converged:
                at = likelihood(design, design @ newton.coefficients, outcome)
                newton.update(at if with_information else Likelihood(at.value, at.score, None))
        except SeparationError:
            pass
        found[is_separated(design, outcome), not newton.converged] += 1
    assert found.keys() == {(True, True), (False, False)}
    assert min(found.values()) > 20


def test_one_models_separation_leaves_the_others_reported(tmp_path):
    table = made_up_cohort({"a": 150, "b": 150})
    table["surgery"] = ((table.outcome == 0) & (table.index % 9 == 0)).astype(int)
    study = write_study(tmp_path, logistic("separated", ["dose", "surgery"]) + logistic("plain", ["dose"]))
    done = command("simulate", study, *write_sites(tmp_path, table).values(), "--out", tmp_path / "out")
    report = Report(tmp_path / "out")
    assert done.returncode == 0 and "separated: This model could not be fitted" in done.stdout
    assert report.results.models["plain"].cross_validated.pooled.auc > 0.65
    assert "follows exactly from 'surgery'" in report.results.failed_models["separated"]
    assert "follows exactly from 'surgery'" in report.page.text
    assert "ridge" not in done.stdout + report.page.text
    assert [path.name for path in (tmp_path / "out" / "models").iterdir()] == ["plain"]


@pytest.mark.parametrize("seed", range(5))
def test_an_intercept_has_a_maximum_however_extreme_the_logits(seed):
    rng = np.random.default_rng(seed)
    outcome = rng.random(150) < 0.4
    logits = np.where(outcome & (rng.random(150) < 0.7), 400, rng.normal(-120, 5, 150))
    [shift] = fit_locally(np.ones((150, 1)), outcome, logits).coefficients
    assert shift == pytest.approx(brentq(lambda own: np.sum(outcome - expit(logits + own)), -700, 700))
