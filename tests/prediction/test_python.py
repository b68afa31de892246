"""The functions that `import fedntcp` offers."""

import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedntcp
from federations import logistic, made_up_cohort, write_sites, write_study
from prediction.plans import write_plans

FUNCTIONS = [name for name in fedntcp.__all__ if inspect.isfunction(getattr(fedntcp, name))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    write_plans(folder / "exports")
    sites = write_sites(folder, made_up_cohort({"north": 300, "west": 200}))
    study = write_study(folder, 'external_sites = ["west"]\n' + logistic("dvh", ["dose", "age"]))
    fedntcp.simulate(study, sites.values(), folder / "results")
    return folder


def run_examples(text):
    examples = doctest.DocTestParser().get_doctest(text, {"fedntcp": fedntcp}, "examples", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples)
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_gives_every_argument_and_an_example_that_runs(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    function = getattr(fedntcp, name)
    assert re.findall(r"^    (\w+): ", inspect.getdoc(function), re.MULTILINE) == list(
        inspect.signature(function).parameters
    )
    run_examples(function.__doc__)


def test_the_manuals_examples_run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    run_examples((Path(__file__).parents[2] / "docs/python.md").read_text().replace("```", ""))


def test_a_dict_is_the_same_study_as_its_file(folder):
    model = {"kind": "logistic", "predictors": np.array(["dose", "age"])}
    study = {"name": "test", "outcome": "outcome", "external_sites": ("west",), "models": {"dvh": model}}
    results, of_file = (
        fedntcp.simulate(study, folder.glob("*/site.toml"), folder / "again"),
        fedntcp.load_results(folder / "results"),
    )
    assert (results.fingerprint, results.models) == (of_file.fingerprint, of_file.models)
    saved = {"kind": "published", "model": folder / "results/models/dvh"}
    assert fedntcp.simulate(study | {"models": {"m": saved}}, folder.glob("*/site.toml"), folder / "saved").models["m"]
    with pytest.raises(fedntcp.InputError, match=r"study: .*Did you mean 'predictors'"):
        fedntcp.simulate(study | {"models": {"m": {"kind": "logistic", "predictor": ["age"]}}}, [], folder / "none")


def test_the_tables_are_the_reports(folder):
    tables = fedntcp.load_results(folder / "results/results.json").tables
    assert set(tables) == {path.stem for path in (folder / "results/tables").glob("*.csv")}
    for name in ("performance", "coefficients"):
        written = pd.read_csv(folder / f"results/tables/{name}.csv").select_dtypes("number").dropna(axis=1, how="all")
        pd.testing.assert_frame_equal(tables[name][written.columns], written)
    first, second = (fedntcp.load_results(folder / "results") for _ in range(2))
    assert first.tables.keys() == second.tables.keys()
    assert first == second
    with pytest.raises(KeyError, match="Did you mean 'performance'"):
        tables["performace"]
    with pytest.raises(fedntcp.InputError, match="Check the path"):
        fedntcp.load_results(folder / "absent")


def test_results_print_briefly_at_every_depth(folder):
    results = fedntcp.load_results(folder / "results")
    model = results.models["dvh"]
    assert "dvh" in repr(results)
    assert len(repr(results)) == pytest.approx(len(str(results)), abs=40)
    assert len(repr(results)) < 500
    assert max(len(repr(own)) for own in (model, model.external, model.external.pooled, results.cohort)) < 2000
    assert f"auc={model.external.pooled.auc}" in repr(model.external.pooled)


def test_importing_loads_no_heavy_library():
    code = "import sys, fedntcp; print({'numpy', 'pandas', 'pydantic', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
