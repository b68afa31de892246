"""The full cluster study on openkbp, beside a plain pooled numpy and scikit-learn script of the same analysis.

    python benchmarks/cluster_study.py [pooled] [deployed] [--give-up 3] [--data ../shared/data/openkbp]

pooled    The script gets the features for nothing, and every core. fedntcp is timed from the images to the report.
          --give-up stops the script once it has taken so many times as long.
deployed  The same study with real processes and TLS on loopback, which must give the simulation's results.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, RepeatedStratifiedKFold, StratifiedGroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import fedntcp
from deployment import Deployment
from fedntcp_common.study.study_file import read_study
from openkbp_sites import DATA, write_site

STUDY = Path(__file__).parents[1] / "site_configs" / "parotid-clusters.toml"
SITES = ("north", "south", "west")


def nca_weights(gaps, same, barred, penalty):
    def negative(weights):
        chances = softmax(-(gaps @ weights**2) - barred, axis=1)
        right = (chances * same).sum(axis=1)
        pull = np.tensordot(chances * (right[:, None] - same), gaps) / len(same)
        return penalty * weights @ weights - right.mean(), 2 * weights * (penalty - pull)

    start = np.full(gaps.shape[2], gaps.shape[2] ** -0.5)
    return np.abs(minimize(negative, start, jac=True, method="L-BFGS-B", options={"maxiter": 40, "ftol": 1e-4}).x)


def nca_select(x, y, patient, settings):
    gaps, same, barred = np.abs(x[:, None] - x), y[:, None] == y, 1e9 * (patient[:, None] == patient)
    loss = np.zeros(len(settings.penalty))
    for train, test in GroupKFold(settings.folds).split(x, y, patient):
        inside, across = np.ix_(train, train), np.ix_(test, train)
        fold = gaps[inside], same[inside], barred[inside]
        for index, penalty in enumerate(settings.penalty):
            chances = softmax(-(gaps[across] @ nca_weights(*fold, penalty) ** 2), axis=1)
            loss[index] += np.square(1 - (chances * same[across]).sum(axis=1)).sum()
    weights = nca_weights(gaps, same, barred, settings.penalty[loss.argmin()])
    return weights >= settings.tolerance * weights.max()


def pooled_model(spec, x, y, inner):
    if spec.kind == "logistic":
        return LogisticRegression(C=1 / spec.ridge[0] if spec.ridge[0] else np.inf).fit(x, y)
    model, grid = {
        "svm": lambda: (SVC(), {"C": spec.c}),
        "knn": lambda: (KNeighborsClassifier(weights="distance"), {"n_neighbors": spec.neighbours}),
        "naive_bayes": lambda: (GaussianNB(), None),
        "random_forest": lambda: (RandomForestClassifier(spec.trees, random_state=0), {"max_depth": spec.max_depth}),
    }[spec.kind]()
    if grid:
        model.set_params(**GridSearchCV(model, grid, scoring="roc_auc", cv=inner, refit=False).fit(x, y).best_params_)
    return CalibratedClassifierCV(model, cv=inner, ensemble=False).fit(x, y)


def pooled_fold(study, train, test):
    """Each model's risks for the test patients."""
    y, patient = np.tile(train.xerostomia, 2), np.tile(np.arange(len(train)), 2)
    inner = list(StratifiedGroupKFold(study.inner_folds).split(y, y, patient))
    selected, risks = {}, {}
    for name, spec in study.models.items():
        inputs = spec.inputs({})
        x, new = (np.vstack([rows[list(side.terms)] for side in inputs.sides()]) for rows in (train, test))
        scaler = StandardScaler().fit(x)
        x, new = scaler.transform(x), scaler.transform(new)
        if spec.nca:
            if inputs not in selected:
                selected[inputs] = nca_select(x, y, patient, spec.nca)
            x, new = x[:, selected[inputs]], new[:, selected[inputs]]
        risks[name] = pooled_model(spec, x, y, inner).predict_proba(new)[:, 1].reshape(2, -1).mean(axis=0)
    return pd.DataFrame(risks, index=test.index)


def pooled_study(study, table, limit_s):
    """The out-of-fold AUCs, and the share of the fits that were done in time."""
    train, external = table[table.site != "west"], table[table.site == "west"]
    folds = RepeatedStratifiedKFold(n_splits=study.folding.folds, n_repeats=study.folding.repeats, random_state=0)
    splits = [(train.iloc[a], train.iloc[b]) for a, b in folds.split(train, train.xerostomia)] + [(train, external)]
    deadline, done = time.perf_counter() + limit_s, []
    for risks in Parallel(-1, return_as="generator")(delayed(pooled_fold)(study, *split) for split in splits):
        done.append(risks)
        if time.perf_counter() > deadline:
            break
    risks = pd.concat(done).groupby(level=0).mean().loc[train.index]
    return {name: roc_auc_score(train.xerostomia, risks[name]) for name in risks}, len(done) / len(splits)


def features(data, study):
    names = [predictor.name.split(".", 1) for predictor in study.needs.predictors]
    structures, metrics = (list(dict.fromkeys(column)) for column in zip(*names, strict=True))
    tables = [
        fedntcp.extract([data / site], structures, metrics, physical=True)
        .merge(pd.read_csv(data / site / "clinical.csv"))
        .assign(site=site)
        for site in SITES
    ]
    return pd.concat(tables, ignore_index=True)


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def beside_pooled_script(data, results, ours_s, give_up):
    study = read_study(STUDY)
    (aucs, share), theirs_s = timed(pooled_study, study, features(data, study), give_up * ours_s)
    print(f"pooled script: {share:.0%} of its fits in {theirs_s:.0f} s, {theirs_s / ours_s:.1f} times as long")
    for name, auc in aucs.items():
        ours = results["models"][name]["cross_validated"]["pooled"]["auc"]
        print(f"  {name:<12} cross-validated AUC {ours:.3f}, pooled {auc:.3f}")
    return theirs_s > 2 * ours_s


def over_deployment(deployment, results):
    deployment.enrol()
    for site in SITES:
        deployment.command(site, "site", "approve", "site.toml", "../coordinator/parotid-clusters.proposal")
        deployment.start_site(site)
    study = deployment.start_study()
    failed, seconds = timed(study.wait)
    if failed:
        sys.exit(study.log.read_text())
    same = json.loads((deployment.out / "results.json").read_text())["models"] == results["models"]
    sent_mb = max(sum(event["bytes"] for event in deployment.events(site, "replied")) for site in SITES) / 1e6
    print(f"deployed: {seconds:.0f} s, at most {sent_mb:.0f} MB from a site; equal to the simulation: {same}")
    return same


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["pooled", "deployed"])
    parser.add_argument("--give-up", type=float, default=np.inf)
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder)) as deployment:
        sites = [write_site(deployment.folder / site, arguments.data, [site]) for site in SITES]
        shutil.copyfile(STUDY, deployment.folder / "coordinator" / "study.toml")
        out = deployment.folder / "simulated"
        _, ours_s = timed(
            subprocess.check_output, [sys.executable, "-m", "fedntcp", "simulate", STUDY, *sites, "--out", out]
        )
        results = json.loads((out / "results.json").read_text())
        print(f"fedntcp: {ours_s:.0f} s (target 180), {results['rounds']} rounds (target 500)", flush=True)
        met = [ours_s < 180, results["rounds"] < 500]
        if "deployed" in arguments.parts:
            met.append(over_deployment(deployment, results))
        if "pooled" in arguments.parts:
            met.append(beside_pooled_script(arguments.data, results, ours_s, arguments.give_up))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
