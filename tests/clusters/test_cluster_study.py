"""The cluster study on simulated glands in which only the connection of the hot spots matters."""

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load, load_file

import fedntcp
from federations import made_up_cohort, model, run
from fedntcp_client.cohort.shards import random_shards, similar_blocks
from fedntcp_common.dosimetry.features import cluster_metrics

KINDS = ("svm", "knn", "naive_bayes", "random_forest")
DVH = [f"V{dose}" for dose in (10, 20, 30, 40, 50)]
PLANTED_GY = range(22, 38)
CLUSTER_MODELS = "".join(
    model(
        kind,
        kind,
        ["Parotid_Each.cluster1_*"],
        'dose = "physical"\nnca = true' + ("\ntrees = 20" if kind == "random_forest" else ""),
    )
    for kind in KINDS
)
BODY = "inner_folds = 3\n[cross_validation]\nrepeats = 3\n" + CLUSTER_MODELS
BODY += model("dvh", "logistic", [f"Parotid_Each.{name}" for name in ("Dmean", *DVH)], 'dose = "physical"\nridge = 1')


def gland(rng, joined):
    """Warm bars and a hot spot in a cool gland. The bars' links are whole or broken, with the same voxels."""
    dose = rng.uniform(0, rng.uniform(18, 24), (14, 14, 14))
    warm, length = rng.uniform(35, 38), rng.integers(5, 13)
    for x in (1, 5, 9):
        dose[1 : 1 + length, 1:3, x : x + 2] = warm
    for x in (3, 7):
        dose[2, 1, x] = dose[2 if joined else 4, 1, x + 1] = warm
    dose[8 : 8 + rng.integers(1, 5), 8:10, 8:10] = rng.uniform(40, 65)
    return dose


@pytest.fixture(scope="module")
def glands(tmp_path_factory):
    """The features of 160 patients, extracted from their images."""
    folder, rng = tmp_path_factory.mktemp("glands"), np.random.default_rng(0)
    table = made_up_cohort({"a": 65, "b": 63, "c": 32})[["patient_id", "site"]]
    joined = rng.random(len(table)) < 0.5
    table["outcome"] = (rng.random(len(table)) < np.where(joined, 0.9, 0.1)).astype(int)
    right = np.zeros((14, 14, 28), np.uint8)
    right[..., :14] = 1
    for patient, own in zip(table.patient_id, joined, strict=True):
        (folder / patient).mkdir()
        volumes = {
            "dose": np.concatenate([gland(rng, own), gland(rng, own)], axis=2),
            "Parotid_R": right,
            "Parotid_L": 1 - right,
        }
        for name, volume in volumes.items():
            image = sitk.GetImageFromArray(np.pad(volume, 2))
            image.SetSpacing((2, 2, 2))
            sitk.WriteImage(image, folder / patient / f"{name}.nii")
    features = fedntcp.extract(
        [folder], ["Parotid_L", "Parotid_R"], ["Dmean", *DVH, *cluster_metrics(1)], physical=True
    )
    assert not features.pop("problems").any()
    return table.merge(features)


def declared(table):
    units = "".join(f'[columns."{name}"]\nunit = "%"\n' for name in table if ".V" in name)
    return f'[table]\ndose = "physical"\n{units}'


@pytest.fixture(scope="module")
def study(glands, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, *run(folder, glands, BODY, declared(glands))


def test_nca_picks_the_planted_thresholds_and_clusters_beat_the_dvh(study):
    _, results, _ = study
    shares = {int(term.rpartition("_")[2]): share for term, share in results["models"]["knn"]["selected_share"].items()}
    assert sum(share for dose, share in shares.items() if dose in PLANTED_GY) > 0.9 * sum(shares.values())
    assert results["models"]["dvh"]["cross_validated"]["pooled"]["auc"] < 0.65
    tests = [test for test in results["comparisons"] if (test["stage"], test["second"]) == ("cross_validated", "dvh")]
    assert [test["first"] for test in tests] == list(KINDS)
    assert all(test["pooled"]["difference"] > 0.2 and test["pooled"]["p_value"] < 0.001 for test in tests)
    repeats = results["models"]["svm"]["cross_validated"]["repeats"]
    assert 0.7 < repeats["accuracy"]["minimum"] <= repeats["accuracy"]["maximum"] < 0.95


def test_no_model_or_message_holds_a_patients_row(glands, study):
    folder, results, link = study
    payloads = [*link.sent, *(reply for replies in link.received for reply in replies.values())]
    arrays = [array for payload in payloads for array in load(payload).values()]
    arrays += [array for path in folder.glob("out/models/*/*.safetensors") for array in load_file(path).values()]
    numbers = np.unique(np.concatenate([array.ravel() for array in arrays if array.dtype.kind == "f"]))
    assert len(numbers) > 10_000
    for side in "LR":
        rows = glands[[f"Parotid_{side}.{name}" for name in cluster_metrics(1)]].to_numpy()
        # Cluster sizes are counts of voxels, so single values recur by chance. A row has dozens of different ones.
        near = np.abs(numbers[np.searchsorted(numbers, rows - 1e-12).clip(max=len(numbers) - 1)] - rows) < 1e-12
        assert not near.all(axis=1).any()
    knn = results["models"]["knn"]["definition"]["equation"]
    saved = next(
        array for array in load_file(folder / "out/models/knn/parameters.safetensors").values() if array.ndim == 2
    )
    rows = np.vstack([glands[[term.replace("Each", side) for term in knn["predictors"]]] for side in "LR"])
    assert not np.isclose((saved * knn["scales"] + knn["centres"])[:, None], rows, atol=1e-9).all(axis=2).any()


def test_centroids_leave_once_and_share_no_patient(glands, study):
    [(request, replies)] = [(request, reply) for request, reply in study[2].answers() if request.kind == "centroids"]
    for site, reply in replies.items():
        rows = glands[glands.site == site].filter(like="cluster")
        assert reply.sizes.min() >= 5
        assert reply.sizes.sum() == len(rows)
        own = rows[[term for inputs in request.inputs for term in inputs.terms]]
        untied = own.apply(lambda column: column.value_counts().max() <= len(column) / 8)
        assert untied.sum() >= 20
        assert (np.abs(reply.sizes @ reply.means / len(own) - own.mean()) <= own.std() / 8)[untied].all()


@given(st.integers(0, 2**32 - 1), st.integers(0, 90), st.integers(5, 90), st.booleans())
def test_blocks_are_disjoint_large_enough_of_one_outcome_and_no_patients_row(seed, events, others, binary):
    rng = np.random.default_rng(seed)
    outcome = np.arange(events + others) < events
    values = rng.integers(0, 2, (len(outcome), 2)).astype(float) if binary else rng.normal(size=(len(outcome), 3))
    shards = random_shards([str(index) for index in range(len(outcome))], outcome, 5, 5, b"secret")
    blocks = similar_blocks(values, shards, 5)
    members = [patient for block in blocks for patient in block]
    assert len(members) == len(set(members))
    assert binary or len(members) == others + (events if events >= 5 else 0)
    for block in blocks:
        assert len(block) >= 5
        assert len(set(outcome[block])) == len(set(shards[block])) == 1
        assert not np.isclose(values, values[block].mean(axis=0)).all(axis=1).any()


@pytest.mark.slow
def test_with_shuffled_outcomes_the_cross_validated_auc_stays_near_a_half(glands, tmp_path):
    aucs = []
    for seed in range(8):
        shuffled = glands.assign(outcome=np.random.default_rng(seed).permutation(glands.outcome))
        results, _ = run(tmp_path, shuffled, BODY, declared(glands), out=f"out{seed}")
        aucs.append([own["cross_validated"]["pooled"]["auc"] for own in results["models"].values()])
    print(pd.DataFrame(aucs, columns=list(results["models"])).describe().round(3))
    assert np.mean(aucs, axis=0) == pytest.approx(0.5, abs=0.06)
    assert np.max(aucs) < 0.68


def test_the_papers_sites_train_every_kind_and_are_flagged(glands, tmp_path):
    table = glands[:155].assign(outcome=[0] * 65 + [1] * 60 + [0] * 3 + [1] * 9 + [0] * 18)
    body = 'external_sites = ["c"]\n' + BODY.replace("repeats = 3", "repeats = 1")
    results, link = run(tmp_path, table, body, declared(glands) + "[privacy]\nallow_inferable_counts = true\n")
    assert [site["status"] for site in results["sites"].values()] == ["withheld", "withheld", "full"]
    for own in results["models"].values():
        assert (own["n"], own["cross_validated"]["pooled"]["n"], own["external"]["pooled"]["n"]) == (128, 128, 27)
    [replies] = [reply for request, reply in link.answers() if request.kind == "centroids"]
    assert {site: (reply.sizes.sum(), reply.sizes.min() >= 5) for site, reply in replies.items()} == {
        "a": (65, True),
        "b": (60, True),
    }
    assert "Site alone predicts the outcome" in (tmp_path / "out/report.html").read_text()
