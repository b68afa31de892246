"""Damaged model files and made-up predictor names give a clear error or a valid result, never a traceback."""

import copy
import shutil
import tomllib

import numpy as np
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from federations import made_up_cohort, model, run
from fedntcp_client.prediction import predict_site
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.settings import validate_settings
from fedntcp_common.study.toxicity import ToxicityStudy

KINDS = ("logistic", "svm", "knn", "naive_bayes", "random_forest")
VALUES = [0, -1, 1e308, -1e308, 1e-320, float("nan"), 2**62, True, "", "x", "age", [], [1], [[]], {}, {"array": "0"}]
ARRAY_FAULTS = [
    lambda array: array[:-1],
    lambda array: array[:0],
    lambda array: array.ravel()[:1].reshape(()),
    lambda array: array * np.nan,
    lambda array: array * 0,
    lambda array: array + 10**6,
    lambda array: -array,
    lambda array: array.astype(bool),
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    body = "".join(model(kind, kind, ["dose", "age"], 'recalibrate = "platt"') for kind in KINDS)
    run(folder, made_up_cohort({"a": 80, "b": 80, "c": 30}), 'external_sites = ["c"]\n' + body)
    return folder


def places(table):
    for key, value in table.items() if isinstance(table, dict) else enumerate(table):
        yield table, key
        if isinstance(value, dict | list):
            yield from places(value)


@settings(max_examples=250)
@given(st.sampled_from(KINDS), st.data())
def test_a_damaged_model(saved, kind, data):
    folder = shutil.copytree(saved / "out/models" / kind, saved / "damaged" / kind, dirs_exist_ok=True)
    if (folder / "parameters.safetensors").exists() and data.draw(st.booleans()):
        arrays = load_file(folder / "parameters.safetensors")
        name = data.draw(st.sampled_from(sorted(arrays)))
        damaged = np.array(data.draw(st.sampled_from(ARRAY_FAULTS))(arrays[name]))
        save_file(arrays | {name: damaged}, folder / "parameters.safetensors")
    else:
        table = tomllib.loads((folder / "model.toml").read_text())
        holder, key = data.draw(st.sampled_from(list(places(table))))
        holder[key] = copy.deepcopy(data.draw(st.sampled_from(VALUES)))
        (folder / "model.toml").write_text(tomli_w.dumps(table))
    try:
        risks = predict_site(str(folder), saved / "c/site.toml").risks
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert all(0 <= risk <= 1 for risk in risks.values())


PIECES = ["Parotid_L", "Parotid_Each", "age", "sex", ".", "D", "V", "cluster", "1", "_", "*", "cc", "%", "9" * 30]
PIECES += ["log(", "sqrt(", ")", ">=", "=", "M", "-", " ", "\n", "٣", "mean", "1e999", "outcome"]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join), st.sampled_from(["predictors", "subgroups"]))
def test_a_made_up_predictor(saved, name, key):
    table = {"name": "s", "outcome": "outcome", "variables": {"sex": {"levels": ["F", "M"]}}}
    table |= {"models": {"m": {"kind": "logistic", "predictors": ["sex", *([name] if key == "predictors" else [])]}}}
    try:
        study = validate_settings(
            table | {"subgroups": [name] if key == "subgroups" else []}, ToxicityStudy, saved / "study.toml"
        )
    except InputError as error:
        assert str(error).startswith(str(saved))
    else:
        assert all(predictor.name for predictor in study.needs.predictors)
