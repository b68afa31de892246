"""Simulated studies with a quarter of the values missing at random."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from federations import logistic, recording_link, run, write_sites, write_study
from fedntcp_common.study.study_file import read_study
from fedntcp_server.federation.federation import Federation
from fedntcp_server.federation.joining import convene
from fedntcp_server.training import trainer_for
from fedntcp_server.training.imputation import pooled_imputation

TRUTH = {"intercept": -0.7, "dose": 0.7, "age": 0.5, "smoker": 0.8}
TERMS = ["dose", "age", "smoker"]


def cohort(seed, sizes, effect=1.0, never_recorded=False):
    """Gaps are more likely with a high dose and with the outcome, so dropping patients would bias the fit."""
    rng, site = np.random.default_rng(seed), np.repeat(list(sizes), list(sizes.values()))
    dose = rng.normal(size=len(site))
    age, smoker = 0.4 * dose + rng.normal(size=len(site)), rng.random(len(site)) < expit(0.5 * dose - 0.4)
    outcome = rng.random(len(site)) < expit(-0.7 + effect * (0.7 * dose + 0.5 * age + 0.8 * smoker))
    table = pd.DataFrame({"site": site, "dose": dose, "age": age, "smoker": smoker * 1.0, "outcome": outcome * 1})
    for name in ("age", "smoker"):
        table[name] = table[name].mask(
            rng.random(len(site)) < expit(-1.2 + effect * (0.5 * dose + 0.6 * outcome - 0.3))
        )
    table["smoker"] = table.smoker.mask((site == site[-1]) & never_recorded)
    return table.assign(patient_id=[f"P{number}" for number in range(len(site))])


def final_fit(folder, table, seed):
    sites = write_sites(folder, table)
    study = read_study(write_study(folder, f'missing = "impute"\nseed = {seed}' + logistic("a", TERMS)))
    federation = Federation(recording_link(study, sites, folder / "out"), study.fingerprint)
    consortium = federation.run(convene(study, federation, list(sites)))
    consortium = replace(consortium, imputation=federation.run(pooled_imputation(consortium)))
    trained = federation.run(federation.run(trainer_for(study.models["a"], consortium))(consortium.all_training))
    return trained.model.equation.reported_coefficients(), trained.details.standard_errors


def errors_in_se(folder, studies, never_recorded):
    sizes = {"a": 300, "b": 200}
    fits = (final_fit(folder, cohort(seed, sizes, never_recorded=never_recorded), seed) for seed in range(studies))
    return np.array([[(own[name] - value) / se[name] for name, value in TRUTH.items()] for own, se in fits])


@pytest.mark.slow
@pytest.mark.parametrize("never_recorded", [False, True])
def test_intervals_cover_the_truth(tmp_path, never_recorded):
    errors = errors_in_se(tmp_path, 200, never_recorded)
    assert 0.93 <= (np.abs(errors) < 1.96).mean() <= 0.97
    assert np.abs(errors.mean(axis=0)).max() < 0.35


def noise_auc(folder, seed):
    table = cohort(seed, {"a": 150, "b": 150}, effect=0)
    body = f'missing = "impute"\nimputations = 5\nseed = {seed}' + logistic("a", TERMS)
    return run(folder, table, body, out=f"out{seed}")[0]["models"]["a"]["cross_validated"]["pooled"]["auc"]


@pytest.mark.slow
def test_noise_predictors_get_no_cross_validated_auc(tmp_path):
    assert 0.48 <= np.mean([noise_auc(tmp_path, seed) for seed in range(50)]) <= 0.52
