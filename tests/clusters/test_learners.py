"""The federated forms of SVM, kNN, naive Bayes and random forest against scikit-learn on the pooled rows."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from federations import made_up_cohort, model, run
from fedntcp_client.prediction import predict_site
from fedntcp_common.models.forest import ForestSpec
from fedntcp_common.models.knn import KnnEquation, KnnSpec
from fedntcp_common.models.model_file import read_model
from fedntcp_common.models.nca import NcaSettings
from fedntcp_common.models.svm import SvmBasis, SvmSpec
from fedntcp_server.federation.centroids import Points
from fedntcp_server.training.forest import grow
from fedntcp_server.training.nca import Objective, weigh

PREDICTORS = ["dose", "age", "smoker"]


class Matrix:
    def __init__(self, values):
        self.values = values

    def matrix(self, inputs):
        return self.values


def points(values, outcome, glands=1):
    terms = tuple(f"x{index}" for index in range(values.shape[1]))
    return Points(terms, values, outcome, np.full(len(outcome), 5), np.arange(len(outcome)) % (len(outcome) // glands))


def predicted(folder, name, site):
    return np.array(list(predict_site(str(folder / "out/models" / name), folder / site / "site.toml").risks.values()))


@pytest.mark.parametrize("name", ["heart_uci", "hn_quebec", "ist_stroke"])
def test_naive_bayes_equals_scikit_learn(shared_data, tmp_path, name):
    table = pd.read_csv(shared_data / "outcomes" / name / "cohort.csv").sort_values("patient_id")
    names = list(table.columns[3:])
    run(tmp_path, table, model("m", "naive_bayes", names))
    theirs = GaussianNB().fit(table[names], table.outcome)
    for site, rows in table.groupby("site"):
        assert predicted(tmp_path, "m", site) == pytest.approx(theirs.predict_proba(rows[names])[:, 1], abs=1e-8)


def test_one_row_a_gland_equals_a_fit_to_the_stacked_glands(tmp_path):
    table = made_up_cohort({"a": 80, "b": 80})
    table["Parotid_L.Dmean"] = table.dose + 20
    table["Parotid_R.Dmean"] = table.dose + np.random.default_rng(1).uniform(15, 30, len(table))
    declared = "".join(f'[columns."Parotid_{side}.Dmean"]\ndose = "physical"\n' for side in "LR")
    body = "".join(
        model(kind, kind, ["Parotid_Each.Dmean", "age"], 'dose = "physical"') for kind in ("naive_bayes", "logistic")
    )
    results, _ = run(tmp_path, table, body, declared)
    glands = np.vstack([table[[f"Parotid_{side}.Dmean", "age"]] for side in "LR"])
    peers = {"naive_bayes": GaussianNB(), "logistic": LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)}
    for name, peer in peers.items():
        logits = (
            np.diff(peer.fit(glands, np.tile(table.outcome, 2)).predict_log_proba(glands)).reshape(2, -1).mean(axis=0)
        )
        [platt] = read_model(tmp_path / "out/models" / name).recalibration
        assert predicted(tmp_path, name, "a") == pytest.approx(expit(platt.apply(logits[:80])), abs=1e-8)
        assert results["models"][name]["cross_validated"]["pooled"]["n"] == results["models"][name]["n"] == 160
    assert set(results["models"]["logistic"]["standard_errors"].values()) == {None}


def test_one_row_a_gland_is_calibrated_when_one_side_gets_the_dose(tmp_path):
    table = made_up_cohort({"a": 600, "b": 600}, slopes=(1.5, 0, 0))
    lateral = np.random.default_rng(1).choice([-14, 14], len(table))
    table["Parotid_L.Dmean"], table["Parotid_R.Dmean"] = (table.dose + 25 + side * lateral for side in (1, -1))
    body = model("m", "logistic", ["Parotid_Each.Dmean"], 'dose = "physical"')
    results, _ = run(tmp_path, table, body, '[table]\ndose = "physical"\n')
    assert results["models"]["m"]["cross_validated"]["pooled"]["slope"] == pytest.approx(1, abs=0.1)


def test_the_linear_svm_is_liblinears(tmp_path):
    table = made_up_cohort({"a": 150, "b": 150})
    run(tmp_path, table, model("m", "svm", PREDICTORS, 'kernel = "linear"\nc = 0.01'))
    theirs = LinearSVC(C=0.01, tol=1e-10, intercept_scaling=1000).fit(
        StandardScaler().fit_transform(table[PREDICTORS]), table.outcome
    )
    ours = read_model(tmp_path / "out/models/m").equation.weights
    assert ours == pytest.approx(np.r_[theirs.intercept_, theirs.coef_[0]], abs=0.02)


def test_random_features_approach_the_rbf_kernel():
    values = np.random.default_rng(0).normal(size=(30, 4))
    basis = SvmBasis(
        predictors=tuple("abcd"), centres=(0,) * 4, scales=(1,) * 4, kernel="rbf", gamma=2, random_features=4096, seed=0
    )
    features = basis.features(Matrix(values), "eqd2")[:, 1:]
    kernel = np.exp(-2 / 4 * np.square(values[:, None] - values).sum(axis=2))
    assert np.abs(features @ features.T - kernel).max() < 0.06


@given(st.integers(0, 2**32 - 1), st.integers(1, 12))
def test_knn_votes_as_scikit_learn_does(seed, neighbours):
    rng = np.random.default_rng(seed)
    centroids, queries, outcome = rng.normal(size=(12, 3)), rng.normal(size=(9, 3)), np.arange(12) % 2
    ours = KnnEquation(
        predictors=tuple("abc"),
        centres=(0,) * 3,
        scales=(1,) * 3,
        neighbours=neighbours,
        centroids=centroids,
        votes=10 * outcome - 5,
    )
    theirs = KNeighborsClassifier(neighbours, weights="distance").fit(centroids, outcome).predict_proba(queries)[:, 1]
    assert ours.logit(Matrix(queries), "eqd2") == pytest.approx(2 * theirs - 1, abs=1e-4)


@pytest.mark.parametrize("depth", [1, 3, 8])
def test_a_forest_cut_short_predicts_as_scikit_learns_of_that_depth(depth):
    rng = np.random.default_rng(0)
    values, queries = rng.normal(size=(2, 80, 4))
    outcome = values[:, 0] * values[:, 1] + values[:, 2] > 0
    ours = grow(points(values, outcome), np.zeros(4), 1000, 8, seed=0).model_copy(update={"max_depth": depth})
    theirs = RandomForestClassifier(1000, max_depth=depth, random_state=0).fit(values, outcome)
    assert ours.logit(Matrix(queries), "eqd2") == pytest.approx(theirs.predict_proba(queries)[:, 1], abs=0.06)


@given(st.integers(0, 2**32 - 1))
def test_the_nca_gradient_is_that_of_the_published_objective(seed):
    rng = np.random.default_rng(seed)
    own = points(rng.normal(size=(12, 3)), np.arange(12) % 2 == 0, glands=2)
    training, values = own.block != 0, own.standardised()

    def objective(weights):
        right = []
        for row in np.flatnonzero(training):
            others = training & (own.block != own.block[row])
            kernel = np.exp(-np.abs(values[others] - values[row]) @ weights**2)
            right.append(kernel[own.outcome[others] == own.outcome[row]].sum() / kernel.sum())
        return np.mean(right) - 0.1 * weights @ weights

    weights = rng.uniform(0.2, 1.5, 3)
    numeric = [(objective(weights + step) - objective(weights - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    _, gradient = Objective(own, training[None], np.array([0.1]), np.float64).at(weights[None, None])
    assert gradient.ravel() == pytest.approx(numeric, abs=1e-6)


def test_nca_finds_an_interaction_among_noise_and_constants():
    values = np.random.default_rng(0).normal(size=(400, 12))
    values[:, 11] = 3
    chosen = weigh(points(values, values[:, 2] * values[:, 7] > 0), NcaSettings(), seed=0)
    assert set(sorted(chosen.weights, key=chosen.weights.get)[-2:]) == {"x2", "x7"}
    assert len(chosen.selected) <= 3
    assert chosen.weights["x11"] == 0


def test_every_kind_learns_a_ring_and_is_calibrated_on_new_patients(tmp_path, exact):
    table = made_up_cohort({"a": 500, "b": 500, "new": 3000})
    risk = expit(1.5 * (((table.dose - 30) / 10) ** 2 + ((table.age - 60) / 8) ** 2 - 1.6))
    table["outcome"] = (np.random.default_rng(1).random(len(table)) < risk).astype(int)
    kinds = ("svm", "knn", "random_forest", "naive_bayes")
    results, _ = run(
        tmp_path, table, 'external_sites = ["new"]\n' + "".join(model(kind, kind, ["dose", "age"]) for kind in kinds)
    )
    new = table[table.site == "new"]
    for kind in kinds:
        external = results["models"][kind]["external"]["pooled"]
        assert external["auc"] > roc_auc_score(new.outcome, risk[new.index]) - 0.04, kind
        assert external["auc"] == pytest.approx(roc_auc_score(new.outcome, predicted(tmp_path, kind, "new")), abs=1e-6)
        assert external["oe_ratio"] == pytest.approx(1, abs=0.1), kind
        assert kind == "naive_bayes" or external["slope"] == pytest.approx(1, abs=0.2), kind


def default(spec, field):
    return list(spec.model_fields[field].default)


PEERS = {
    "linear": ("svm", 'kernel = "linear"', SVC(kernel="linear"), {"C": default(SvmSpec, "c")}),
    "rbf": ("svm", "", SVC(), {"C": default(SvmSpec, "c")}),
    "knn": ("knn", "", KNeighborsClassifier(), {"n_neighbors": default(KnnSpec, "neighbours")}),
    "forest": (
        "random_forest",
        "",
        RandomForestClassifier(random_state=0),
        {"max_depth": default(ForestSpec, "max_depth")},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["heart_uci", "hn_quebec", "ist_stroke"])
def test_leave_one_site_out_auc_is_within_two_points_of_pooled_scikit_learn(shared_data, tmp_path, name):
    table = pd.read_csv(shared_data / "outcomes" / name / "cohort.csv")
    names = list(table.columns[3:])
    body = "".join(model(own, kind, names, extra) for own, (kind, extra, _, _) in PEERS.items())
    results, _ = run(tmp_path, table, "leave_one_site_out = true\n" + body)
    aucs = {}
    for own, (_, _, peer, grid) in PEERS.items():
        search = GridSearchCV(
            Pipeline([("scale", StandardScaler()), ("model", peer)]),
            {f"model__{key}": values for key, values in grid.items()},
            scoring="roc_auc",
            cv=StratifiedKFold(5, shuffle=True, random_state=0),
        )
        theirs = [
            search.fit(table[table.site != site][names], table.outcome[table.site != site]).score(
                rows[names], rows.outcome
            )
            for site, rows in table.groupby("site")
        ]
        aucs[own] = (
            np.mean([site["auc"] for site in results["models"][own]["held_out"]["sites"].values()]),
            np.mean(theirs),
        )
    print(name, json.dumps({own: np.round(pair, 3).tolist() for own, pair in aucs.items()}))
    assert {own: pair for own, pair in aucs.items() if pair[0] < pair[1] - 0.02} == {}
