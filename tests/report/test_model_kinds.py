"""A kind is one definition, one trainer and one entry in the list. Nothing stands in for a part that it lacks."""

import json
from typing import get_args

import pytest

from fedntcp_common.io.errors import InputError
from fedntcp_common.models.base import Equation, ModelSpec
from fedntcp_common.models.kinds import Equations, Specs
from fedntcp_common.models.published import PublishedSpec
from fedntcp_server.outputs.results_folder import read_results
from fedntcp_server.training import trainer_for
from report.reports import Report


@pytest.mark.parametrize("spec", [*get_args(Specs), PublishedSpec])
def test_every_kind_has_a_trainer_and_words_for_its_method(spec):
    assert trainer_for.dispatch(spec) is not trainer_for.dispatch(ModelSpec)
    assert spec.method is not ModelSpec.method


@pytest.mark.parametrize("equation", get_args(Equations))
def test_every_equation_has_a_formula(equation):
    assert equation.formula is not Equation.formula


def edited(report, folder, edit):
    results = json.loads((report.out / "results.json").read_text())
    edit(results)
    (folder / "results.json").write_text(json.dumps(results))
    return folder


@pytest.mark.parametrize(
    "edit",
    [
        lambda results: results["study"]["models"]["full"].update(kind="later"),
        lambda results: results["models"]["full"]["definition"]["equation"].update(kind="later"),
        lambda results: results["study"].pop("threshold"),
    ],
)
def test_results_that_this_version_cannot_word_are_refused(two_sites, tmp_path, edit):
    with pytest.raises(InputError, match="from a later version"):
        read_results(edited(two_sites, tmp_path, edit))


def test_a_model_with_other_feature_definitions_is_still_described(two_sites, tmp_path):
    edited(two_sites, tmp_path, lambda results: results["models"]["full"]["definition"].update(feature_version=0))
    rebuilt = Report.of_results(read_results(tmp_path), tmp_path)
    assert next(rebuilt.model("full").all("pre")).raw == next(two_sites.model("full").all("pre")).raw
