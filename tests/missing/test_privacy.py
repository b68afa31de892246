"""What leaves a site about its incomplete patients."""

import json
from unittest.mock import patch

import numpy as np
import pytest

from federations import logistic, made_up_cohort, model, run
from fedntcp_client.study.imputer import Imputer
from fedntcp_common.protocol.requests.base import Part
from protocol.dishonest import Sites, changed, on_request

BODY = 'missing = "impute"\nleave_one_site_out = true' + logistic("m", ["age", "smoker", "male"])
TERMS = 3


def whole_numbers(seed, incomplete):
    table = made_up_cohort({"a": 120, "b": 100, "c": 80}, seed)
    table = table.assign(age=table.age.round(), male=np.random.default_rng(seed).integers(0, 2, len(table)))
    return table.assign(smoker=table.smoker.mask(table.index.isin(incomplete)))


def sums_of_products(link):
    """Of the terms as they are, from the moments and the first information matrix."""
    answers = list(link.answers())
    moments = next(reply for request, reply in answers if request.kind == "moments")
    first = next(reply for request, reply in answers if request.kind == "likelihood")
    means = moments.sums / moments.patients
    back = np.diag(np.r_[1, np.sqrt(moments.squares / moments.patients - means**2)])
    back[1:, 0] = means
    return back @ (4 * first.sums[TERMS + 2 : -1].reshape(TERMS + 1, -1)) @ back.T, moments


def decoded_sex(folder, seed):
    """The mean of the imputed 0 and 1 is a fraction, and shows in the sum of smoker times male only for a man."""
    table = whole_numbers(seed, [7])
    products, _ = sums_of_products(run(folder / str(seed), table, BODY)[1])
    fraction = np.abs(products - products.round()) > 1e-6
    return (fraction[2, 3] if fraction[0, 2] else None), table.male[7]


def test_the_sums_do_not_show_the_row_of_a_lone_incomplete_patient(tmp_path):
    with patch.object(Imputer, "_with_few_held", lambda self, imputations, run: imputations):
        unprotected = [decoded_sex(tmp_path / "open", seed) for seed in range(3)]
    assert all(found == true for found, true in unprotected)
    assert [decoded_sex(tmp_path, seed)[0] for seed in range(3)] == [None] * 3


def test_no_two_sums_differ_in_a_lone_incomplete_patient(tmp_path):
    for seed in range(3):
        results, link = run(
            tmp_path / str(seed), whole_numbers(seed, [7]), BODY + model("b", "naive_bayes", ["smoker"])
        )
        products, moments = sums_of_products(link)
        assert products[0, 1:] == pytest.approx(moments.sums, abs=1e-6)
        assert not any(reply.covariance.any() for request, reply in link.answers() if request.kind == "score_spread")
        assert results["sites"]["a"]["missing"]["smoker"] is None
        assert results["sites"]["a"]["n"] == 120
        assert ": 119," not in json.dumps(results) and ": 299," not in json.dumps(results)


def test_a_lone_incomplete_patient_of_a_site_adds_nothing_to_the_spread(tmp_path):
    def spread(name, incomplete):
        _, link = run(tmp_path / name, whole_numbers(0, incomplete), BODY)
        return next(reply.covariance for request, reply in link.answers() if request.kind == "score_spread")

    assert not spread("scattered", [7, 130, 131, 230, 231, 232]).any()
    assert spread("together", range(130, 136)).any()


def test_the_pooled_model_leaves_out_a_rare_term_and_gives_no_exact_count(tmp_path):
    table = whole_numbers(0, range(220, 300))
    table["male"] = table.male.where(table.site != "a", table.index < 2).astype(int)
    _, link = run(tmp_path, table, BODY)
    sums = next(reply for request, reply in link.answers() if request.kind == "imputation_moments")
    assert sums.weights.diagonal()[:3].tolist() == [128 + 128 + 64, 128 + 128, 128 + 64]


def test_requests_that_the_study_does_not_need_are_refused(tmp_path):
    sites = Sites(tmp_path, whole_numbers(0, range(210, 300)), BODY)
    alone, fold = Part(sites=("a",)), Part(sites=("a", "b", "c")).split(5)[0][1]
    attempts = sites.attacked(
        {
            "one site's moments": on_request("imputation_moments", lambda own: changed(own, part=alone)),
            "a held-out fold's moments": on_request("imputation_moments", lambda own: changed(own, part=fold)),
            "more terms": on_request("imputation_moments", lambda own: changed(own, terms=own.terms + 1)),
            "one site's gaps": on_request("few_are_missing", lambda own: changed(own, part=alone)),
            "one site's spread": on_request("score_spread", lambda own: changed(own, part=alone)),
            "two sites' spread": on_request("score_spread", lambda own: changed(own, part=Part(sites=("b", "c")))),
        }
    )
    for name, attempt in attempts.items():
        [reason] = attempt.reasons
        assert "does not need" in reason, name
