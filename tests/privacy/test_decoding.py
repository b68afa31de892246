"""Real decoders on real results. Each must work on unrounded numbers, and be no better than guessing on rounded ones.

The guess knows the cohort table and the model.
"""

from contextlib import nullcontext
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from federations import Recording, fixed, logistic, made_up_cohort, model, run, unrounded, write_sites, write_study
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.gate.gate import Gate
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.study.study_file import read_study
from fedntcp_server import report
from fedntcp_server.federation.link import in_process_link
from fedntcp_server.run import run_study
from privacy.decoders import whole_numbers

SIZES = {"small": 40, "b": 90, "c": 150}
FACTORS = ["sex", "smoking", "chemotherapy", "stage"]
SEEDS = range(6)
Z = 1.959963984540054


@pytest.fixture(autouse=True)
def without_reports(monkeypatch):
    monkeypatch.setattr(report, "write_report", lambda results, out: None)


def cohort(seed):
    """With values as hospitals record them."""
    table, rng = made_up_cohort(SIZES, seed).round({"dose": 1, "age": 0}), np.random.default_rng(seed)
    table[FACTORS] = (rng.random((len(table), 4)) < [0.4, 0.3, 0.5, 0.35]).astype(int)
    logits = -4 + 0.1 * table.dose + table[FACTORS] @ [0.9, 0.6, 0.45, -0.7]
    return table.assign(outcome=(rng.random(len(table)) < expit(logits)).astype(int))


def in_both_precisions(decode):
    """How often `decode(seed, exact)` found the truth, and its guess did: unrounded, and then as released."""
    found = []
    for exact in (True, False):
        with unrounded() if exact else nullcontext():
            found.append(np.sum([decode(seed, exact) for seed in SEEDS], axis=0))
    (unrounded_hits, _), (released_hits, guessed) = found
    assert unrounded_hits >= 0.8 * len(SEEDS)
    assert released_hits <= guessed


def logits_of(results, name, rows):
    own = results["models"][name]
    if (equation := own["definition"]["equation"])["kind"] == "naive_bayes":

        class Patients:
            def matrix(self, inputs):
                return rows[list(inputs.terms)].to_numpy(float)

        return Fitted(dose="eqd2", equation=equation).logit(Patients())
    weights = dict(own["coefficients"])
    return weights.pop("intercept") + rows[list(weights)].to_numpy() @ list(weights.values())


def loss_equations(metrics, risks, exact):
    """Each loss if an event, and if not, with its released sum and that sum's error."""
    n = metrics["n"]
    for name, losses in (("brier", [(1 - risks) ** 2, risks**2]), ("log_loss", [-np.log(risks), -np.log1p(-risks)])):
        mean, (low, high) = metrics[name], metrics[f"{name}_ci"]
        se = mean * np.log(high / low) / 2 / Z
        yield np.array(losses), n * mean, 1e-10 if exact else n * se / 10
        yield np.square(losses), n * (n - 1) * se**2 + n * mean**2, 1e-10 if exact else n * se / 5


@pytest.mark.parametrize("kind", ["logistic", "naive_bayes"])
def test_a_sites_metrics_do_not_give_its_table_by_pattern_and_outcome(tmp_path, kind):
    patterns = pd.DataFrame(product((0, 1), repeat=4), columns=FACTORS)

    def decode(seed, exact):
        table = cohort(seed)
        results, _ = run(tmp_path / f"{seed}{exact}", table, 'external_sites = ["small"]\n' + model("m", kind, FACTORS))
        metrics, rows = results["models"]["m"]["external"]["sites"]["small"], table[table.site == "small"]
        risks, shares = expit(logits_of(results, "m", patterns)), rows[FACTORS].mean()
        expected = len(rows) * np.where(patterns, shares, 1 - shares).prod(axis=1) * [risks, 1 - risks]
        known = [(np.ones((2, 16)), len(rows), 0.01), (np.eye(2)[0][:, None] * np.ones(16), metrics["events"], 0.01)]
        known += [(np.tile(patterns[name], (2, 1)), rows[name].sum(), 0.01) for name in FACTORS]
        released = [(np.tile(risks, (2, 1)), metrics["expected_events"], 1e-10 if exact else 0.1)]
        released += loss_equations(metrics, risks, exact)
        pattern = rows[FACTORS] @ [8, 4, 2, 1]
        truth = np.bincount(16 * (1 - rows.outcome) + pattern, minlength=32)
        return [np.array_equal(solve(own, expected.ravel()), truth) for own in (known + released, known)]

    in_both_precisions(decode)


def solve(equations, guess, spread=None):
    rows, values, errors = map(np.array, zip(*equations, strict=True))
    spread = np.sqrt(guess + 0.3) if spread is None else np.full(len(guess), spread)
    return whole_numbers(rows.reshape(len(rows), -1), values, errors, guess, spread)


def test_knowing_a_small_sites_predictors_does_not_give_its_outcomes(tmp_path):
    def decode(seed, exact):
        table = cohort(seed)
        body = 'external_sites = ["small"]\n' + logistic("m", ["dose", "age", "sex"])
        results, _ = run(tmp_path / f"{seed}{exact}", table, body)
        metrics, rows = results["models"]["m"]["external"]["sites"]["small"], table[table.site == "small"]
        risks = expit(logits_of(results, "m", rows))
        known = [(np.ones(len(rows)), metrics["events"], 0.01)]
        released = [
            (event - other, total - other.sum(), error)
            for (event, other), total, error in loss_equations(metrics, risks, exact)
        ]
        return [np.array_equal(solve(own, risks, 0.5), rows.outcome) for own in (known + released, known)]

    in_both_precisions(decode)


def test_two_yes_no_predictors_give_no_metrics_where_their_table_has_a_small_cell(tmp_path):
    """Four risks have so few possible tables that even rounded metrics single out the true one."""
    results, _ = run(tmp_path, cohort(0), "leave_one_site_out = true\n" + logistic("m", FACTORS[:2]))
    stage = results["models"]["m"]["held_out"]
    assert "few different risks" in stage["sites"]["small"]["reasons"]["auc"]
    assert stage["pooled"]["auc"] > 0.5


def lone_patients(first, second):
    """The risk and outcome of each patient by whom a set of one study's groups differs from one of the other's."""
    for name, own in first["models"].items():
        for stage in own.keys() & {"external", "apparent", "held_out"}:
            for site in own[stage]["sites"]:
                below = [
                    np.cumsum([(g["n"], g["events"], g["n"] * g["mean_risk"]) for g in groups], axis=0)
                    for results in (first, second)
                    if (groups := results["models"][name][stage]["sites"][site]["groups"])
                ]
                for one, other in product(*below) if len(below) == 2 else ():
                    if abs(one[0] - other[0]) == 1:
                        yield abs(one[2] - other[2]), abs(one[1] - other[1])


def thresholds_around_a_patient(folder, table):
    """Two studies whose thresholds lie on either side of the middle patient of the largest site."""
    rows = table[table.site == "c"].assign(risk=lambda own: expit(-6 + 0.1 * own.dose + 0.0513791 * own.age))
    rows = rows.drop_duplicates("risk", keep=False).sort_values("risk")
    patient = rows.iloc[len(rows) // 2]
    folder.mkdir(exist_ok=True)
    published = fixed(folder, "m", -6, 0.1, 0.0513791)
    return patient, [f"threshold = {patient.risk + side}\n{published}" for side in (-1e-7, 1e-7)]


def test_the_groups_of_two_thresholds_do_not_give_a_row(tmp_path):
    doses, ages = np.meshgrid(np.arange(0, 700) / 10, np.arange(30, 90))

    def decode(seed, exact):
        folder, table = tmp_path / f"{seed}{exact}", cohort(seed)
        patient, studies = thresholds_around_a_patient(folder, table)
        both = [run(folder, table, body, out=f"out{at}")[0] for at, body in enumerate(studies)]
        nearest = [
            np.abs(-6 + 0.1 * doses + 0.0513791 * ages - logit(np.clip(risk, 0.01, 0.99))).argmin()
            for risk, _ in lone_patients(*both)
        ]
        row = (patient.dose, patient.age)
        return row in [(doses.flat[at], ages.flat[at]) for at in nearest], row == (30, 60)

    in_both_precisions(decode)


def deployed(folder, table, body, name):
    """Unlike a simulation, it uses the sites' own records, which remember the earlier studies."""
    study = read_study(write_study(folder, body, name))
    sites = {site: Approvals(path) for site, path in write_sites(folder, table).items()}
    roster = {site: own.keys.mask.public_key().public_bytes_raw() for site, own in sites.items()}
    for own in sites.values():
        own.approve(study, cohort_for(own.site, study), roster)
    link = Recording(in_process_link({site: Gate(own).handle for site, own in sites.items()}))
    return run_study(study, link, list(sites), folder / name).model_dump()


@pytest.mark.parametrize("seed", range(3))
def test_a_site_remembers_its_thresholds_so_that_a_second_study_gives_no_outcome(tmp_path, seed):
    table = cohort(seed)
    patient, studies = thresholds_around_a_patient(tmp_path, table)
    forgetful = [run(tmp_path, table, body, out=f"out{at}")[0] for at, body in enumerate(studies)]
    assert patient.outcome in [outcome for risk, outcome in lone_patients(*forgetful)]
    first, second = (deployed(tmp_path, table, body, f"study{at}") for at, body in enumerate(studies))
    assert list(lone_patients(*({"models": own["models"]} for own in (first, second)))) == []
    tables = [own["models"]["m"]["external"]["pooled"]["confusion"] for own in (first, second)]
    assert tables[0] and tables[1] is None
    again = deployed(tmp_path, table, studies[0], "again")
    assert again["models"]["m"]["external"] == first["models"]["m"]["external"]


@pytest.mark.parametrize("change", ["seed = 1\n[cross_validation]\n", "[cross_validation]\nfolds = 4\n"])
def test_another_seed_or_number_of_folds_moves_no_boundary_of_the_final_model(tmp_path, exact, change):
    table, models = cohort(0), logistic("m", ["dose", "age", "sex"])
    first, second = (
        run(tmp_path, table, f'external_sites = ["c"]\n{own}{models}', out=f"out{at}")[0]
        for at, own in enumerate(("[cross_validation]\n", change))
    )
    assert list(lone_patients(first, second)) == []
    assert first["models"]["m"]["external"]["pooled"]["groups"] == second["models"]["m"]["external"]["pooled"]["groups"]
    apparent = first["models"]["m"]["apparent"]
    assert [own["groups"] for own in (apparent["pooled"], *apparent["sites"].values())] == [None] * 3


def test_the_sums_behind_the_pooled_auc_do_not_give_the_events_in_each_bin(tmp_path):
    def decode(seed, exact):
        folder, table = tmp_path / f"{seed}{exact}", made_up_cohort({"a": 50, "b": 50}, seed)
        table["dose"] = table.dose.rank().sub(1).floordiv(5).astype(int)
        folder.mkdir()
        _, link = run(folder, table, fixed(folder, "m", -2, 0.17))
        request, sums = next(own for own in link.answers() if own[0].kind == "concordance")
        middles, events = (np.arange(20) + 0.5) / 20, table.outcome.sum()
        above, below = (np.interp(middles, np.linspace(0, 1, len(own)), own) for own in request.placements)
        above, below = above * events, below * (100 - events)
        known = [(np.ones(20), events, 0.01)]
        released = [(100 * middles, sums.concordance + 50 * events, 1e-7 if exact else 10)]
        for power, error in ((1, 10), (2, 500)):
            released.append((below**power, sums.events[power - 1], 1e-6 if exact else error))
            others = 5 * np.sum(above**power) - sums.non_events[power - 1]
            released.append((above**power, others, 1e-6 if exact else error))
        guess, truth = 5 * expit(-2 + 0.17 * np.arange(20)), table.groupby("dose").outcome.sum()
        return [np.array_equal(solve(own, guess, 1), truth) for own in (known + released, known)]

    in_both_precisions(decode)


def test_cross_validation_gives_no_metrics_where_one_models_table_has_a_small_cell(tmp_path):
    table = cohort(0)
    table.loc[(table.site == "small") & (table.sex == 1), "outcome"] = 1
    results, link = run(tmp_path, table, logistic("m", ["sex"]) + logistic("n", ["dose"]))
    stage = results["models"]["m"]["cross_validated"]
    assert "few different risks" in stage["sites"]["small"]["reasons"]["auc"]
    assert stage["pooled"]["auc"] > 0.55 and stage["sites"]["c"]["auc"]
    compared = [replies["small"] for request, replies in link.answers() if request.kind == "compare_at_site"]
    assert [reply.difference for reply in compared] == [None, None]


@pytest.mark.parametrize("kind", ["logistic", "naive_bayes"])
def test_a_predictor_that_is_one_site_and_one_more_patient_is_in_no_model(tmp_path, kind):
    """A model implies the predictor's events, and those less the site's are that patient's outcome."""
    table = cohort(0)
    table["proton"] = (table.site == "b").astype(int)
    whole_site, _ = run(tmp_path, table, "leave_one_site_out = true\n" + model("m", kind, ["proton", "dose"]), out="x")
    assert whole_site["models"]["m"]["left_out"] == []
    table.loc[0, "proton"] = 1
    results, _ = run(tmp_path, table, "leave_one_site_out = true\n" + model("m", kind, ["proton", "dose"]))
    assert results["models"]["m"]["left_out"] == ["proton"]
