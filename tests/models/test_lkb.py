"""Fitting the Lyman-Kutcher-Burman model."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtr

from federations import run
from fedntcp_common.dosimetry.differential_dvh import DifferentialDvh
from fedntcp_common.io.errors import InputError
from fedntcp_common.models.model_file import read_model
from fedntcp_common.models.parametric import LkbSpec
from fedntcp_common.outcomes.likelihoods import lkb_likelihood
from fedntcp_common.procedures.fit import packed
from fedntcp_common.procedures.lkb import LkbSearch
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import LkbStart
from fedntcp_server.training.lkb import risk_covariance
from models.pooled import refusal

PHYSICAL = '[table]\ndose = "physical"\n'
COLUMNS = [f"Glnd_Thyroid.V{dose}" for dose in range(1, 81)]


def lkb(name, structure="Glnd_Thyroid", extra=""):
    return f'\n[models.{name}]\nkind = "lkb"\nstructure = "{structure}"\ndose = "physical"\n{extra}\n'


@pytest.fixture(scope="module")
def thyroid(cohort):
    table = cohort("thyroid_riht.csv").rename(columns=lambda name: name.replace("thyroid_V", "Glnd_Thyroid.V"))
    return table[["patient_id", "site", *COLUMNS]].assign(outcome=table.g1_event)


def dvhs_of(table):
    cumulative = np.pad(table[COLUMNS].values / 100, ((0, 0), (1, 1)), constant_values=((0, 0), (1, 0)))
    return DifferentialDvh(np.tile(np.arange(81) + 0.5, (len(table), 1)), -np.diff(cumulative))


def geud(dvhs, n):
    return 100 * (dvhs.shares * (dvhs.dose_gy / 100) ** (1 / n)).sum(axis=1) ** n


def simulated(dvhs, rng, td50_gy, m, n):
    return rng.random(len(dvhs.shares)) < ndtr((geud(dvhs, n) / td50_gy - 1) / m)


def test_the_fit_equals_r_and_says_that_n_is_not_determined(tmp_path, thyroid, reference):
    known = reference["lkb"]["thyroid_any_event"]
    given = {f"given{at}": own for at, own in enumerate(known["at_fixed_n"])}
    body = lkb("m") + "".join(lkb(name, extra=f"n = {own['n']}") for name, own in given.items())
    models = run(tmp_path, thyroid, body, PHYSICAL)[0]["models"]
    for name, own in (given | {"m": known["best"]}).items():
        expected = {"td50_gy": own["td50"], "m": own["m"], "n": own["n"]}
        assert models[name]["coefficients"] == pytest.approx(expected, abs=1e-4)
        assert models[name]["log_likelihood"] == pytest.approx(own["loglik"], abs=1e-6)
    fit = models["m"]
    assert fit["lkb"]["intervals"]["n"] == [pytest.approx(known["n_profile_95"]["lower"], abs=1e-4), None]
    assert fit["lkb"]["n_is"] == "not determined" and "do not determine n" in fit["reasons"]["n"]
    assert fit["validation_fits"]["failed"] == 0 and fit["cross_validated"]["pooled"]["auc"] > 0.5


def test_the_rectum_cohort_has_no_dose_response(tmp_path, cohort):
    table = cohort("rectum_dvh.csv").rename(columns={"toxicity": "outcome"})
    volumes = table.filter(like="cc_")
    volumes = (100 * volumes.div(volumes.iloc[:, 0], axis=0)).rename(columns=lambda name: f"Rectum.V{name[3:]}")
    table = table[["patient_id", "outcome"]].join(volumes).assign(site=np.where(table.index % 2, "a", "b"))
    with pytest.raises(InputError, match=r"models.m: there is no dose response.*models.given: there is no dose resp"):
        run(tmp_path, table, lkb("m", "Rectum") + lkb("given", "Rectum", "n = 0.09"), PHYSICAL)


def test_each_end_of_an_interval_costs_the_likelihood_that_it_should_and_every_stage_runs(tmp_path, thyroid):
    table = thyroid.assign(site=np.array(["a", "b", "c", "ext"])[thyroid.index % 4])
    table["outcome"] = simulated(dvhs_of(table), np.random.default_rng(1), 58, 0.12, 0.3) * 1
    body = 'external_sites = ["ext"]\nleave_one_site_out = true\ninner_folds = 2\n[cross_validation]\nfolds = 2\n'
    models = run(tmp_path, table, body + lkb("m") + lkb("scaled", extra='recalibrate = "platt"'), PHYSICAL)[0]["models"]
    fit, rows = models["m"], table[table.site != "ext"]
    dvhs, signs = dvhs_of(rows), 2 * rows.outcome.values - 1

    def loss(logs, at, value):
        td50_gy, m, n = np.insert(np.exp(logs), at, value)
        return -log_ndtr(signs * (geud(dvhs, n) / td50_gy - 1) / m).sum()

    for at, ends in enumerate(fit["lkb"]["intervals"].values()):
        start = np.delete(np.log(list(fit["coefficients"].values())), at)
        for end in ends:
            assert minimize(loss, start, (at, end)).fun + fit["log_likelihood"] == pytest.approx(1.92073, abs=1e-3)
    assert fit["lkb"]["n_is"] == "determined"
    for own in models.values():
        assert all(own[stage]["pooled"]["auc"] > 0.75 for stage in ("external", "held_out", "cross_validated"))
    saved = read_model(tmp_path / "out/models/m")
    low, high = fit["lkb"]["intervals"]["m"]
    assert saved.covariance.matrix[1][1] ** 0.5 == pytest.approx((high - low) / 3.92, rel=0.25)


@pytest.mark.slow
def test_the_intervals_cover_the_truth(thyroid):
    dvhs, rng, spec = dvhs_of(thyroid), np.random.default_rng(0), LkbSpec(kind="lkb", structure="Glnd_Thyroid")
    truth, mean_gy, covered = {"td50_gy": 58, "m": 0.25, "n": 0.5}, geud(dvhs, 1), []

    def search(outcome, final=None, limit=None):
        scaling = Scaling(spec.inputs({}), len(outcome), outcome.sum(), mean_gy.mean()[None], mean_gy.std()[None])
        own = LkbSearch.of(LkbStart(model="m", part=Part(sites=("a",)), limit=limit), spec, scaling, final)
        while not own.finished:
            own.after(packed(lkb_likelihood(own.coefficients, dvhs, outcome)[0], False))
        assert own.converged
        return own.found

    def covers(outcome, final, name):
        """Only the end on the side of the truth can miss it."""
        above = truth[name] > final.parameters[name]
        end = search(outcome, final, (name, "upper" if above else "lower"))
        return end is None or (end.parameters[name] > truth[name]) == above

    def share_of_risks_covered(final):
        td50_gy, m, n = final.parameters.values()
        probits = ((geud_gy := geud(dvhs, n)) / td50_gy - 1) / m
        errors = risk_covariance(spec, final).standard_errors(np.c_[geud_gy / (m * td50_gy**2), probits / m])
        return np.mean(np.abs(probits - true_probits) < 1.96 * errors)

    true_probits = (geud(dvhs, truth["n"]) / truth["td50_gy"] - 1) / truth["m"]
    for _ in range(400):
        final = search(outcome := simulated(dvhs, rng, **truth))
        covered.append([*(covers(outcome, final, name) for name in truth), share_of_risks_covered(final)])
    print(np.mean(covered, axis=0))
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 4, abs=0.03)


@pytest.mark.parametrize("body", [lkb("m", "Parotid_Each"), lkb("m", "Rectum.Dmean")])
def test_the_structure_must_be_one_structure(tmp_path, body):
    assert "one structure and no metric" in refusal(tmp_path, body)
