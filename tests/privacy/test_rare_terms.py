"""Terms that few patients have: in all, in a training set, or in the fold or site that it lacks."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import fedntcp
from federations import followed_fits, logistic, made_up_cohort, model, patients_in, run
from fedntcp_client.study import approval
from fedntcp_common.protocol.requests.base import Part

SIZES = {"a": 90, "b": 90, "c": 90}
EVERYONE = Part(sites=tuple(SIZES))
TERMS = ["dose", "smoker", "lone", "v70", "v60"]
MIN_COUNT = 5


def as_request(step):
    slopes = step.fit.coefficients[1:] / step.scaling.scales
    return SimpleNamespace(kind="step", part=step.start.part, inputs=step.scaling.inputs, slopes=slopes)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One patient has `lone`. Only site a has more than one with a V70, and only site c has just one with a V60."""
    folder, table = tmp_path_factory.mktemp("rare"), made_up_cohort(SIZES)
    table["lone"] = (table.index == 5) * 3.5
    table["v70"] = table.index.isin([*range(20), 100]) * table.age / 4
    table["v60"] = ((table.index < 180) & (table.index % 2 == 0) | (table.index == 200)) * table.age / 3
    body = "leave_one_site_out = true\ninner_folds = 2\n[cross_validation]\nfolds = 3\nrepeats = 2\n"
    body += logistic("plain", TERMS) + logistic("ridge", TERMS, "ridge = [1, 10]")
    body += logistic("stepwise", TERMS, 'stepwise = "aic"') + model("svm", "svm", TERMS, 'kernel = "linear"')
    body += model("forest", "random_forest", TERMS, "trees = 10") + model("bayes", "naive_bayes", TERMS)
    with followed_fits() as steps:
        results, link = run(folder, table, body)
    fits = [as_request(step) for step in steps if step.start.kind == "regression"]
    return (
        results,
        [request for request, _ in link.answers()] + fits,
        cache(patients_in(folder, table, link)),
    )


def terms_of(request):
    if request.kind == "sketch":
        return request.terms
    return request.basis.predictors if request.kind == "margin_step" else request.inputs.terms


def test_no_fit_sums_a_term_that_few_of_its_patients_have(study):
    """The gradient of a lone carrier's term gives that patient's logit, and a few steps give the whole row."""
    results, requests, rows = study
    sums = [request for request in requests if request.kind in ("step", "margin_step", "sketch")]
    carriers = {(rows(part)[term] != 0).sum() for part, term in {(s.part, t) for s in sums for t in terms_of(s)}}
    assert not carriers & set(range(1, MIN_COUNT))
    assert not any("lone" in terms_of(request) for request in requests if request.kind == "moments")
    assert results["models"]["plain"]["left_out"] == results["models"]["svm"]["left_out"] == ["lone"]
    assert results["models"]["plain"]["validation_fits"]["left_out"] == {"v70": 1}


def test_only_all_training_patients_have_moments_of_a_term_with_many_ties(study):
    moments = [request for request in study[1] if request.kind == "moments" and request.outcome is None]
    assert {term for request in moments if request.part != EVERYONE for term in request.inputs.terms} == {"dose"}


def test_the_gradients_of_two_training_sets_cannot_be_subtracted(study):
    parts = {}
    for request in study[1]:
        if request.kind == "step" and request.part != EVERYONE and request.inputs.terms:
            assert request.slopes.any()
            parts.setdefault((request.inputs, request.slopes.round(10).tobytes()), set()).add(request.part)
    assert {len(own) for own in parts.values()} == {1}


def test_no_two_machines_start_at_one_point(tmp_path):
    table = made_up_cohort(SIZES)
    _, link = run(
        tmp_path, table, "leave_one_site_out = true\ninner_folds = 2\n" + model("m", "svm", ["smoker", "age>=60"])
    )
    steps = [request for request, _ in link.answers() if request.kind == "margin_step"]
    points = {(weights[1:].tobytes(), step.part) for step in steps for weights in step.weights}
    assert len({weights for weights, _ in points}) == len(points) > 12


def test_naive_bayes_shows_no_sites_or_folds_lone_value(study):
    _, requests, rows = study
    sums = [request for request in requests if request.kind == "moments" and request.outcome is not None]
    asked = {(s.part, s.outcome, term) for s in sums for term in s.inputs.terms if s.part != EVERYONE}
    assert any(term == "v60" for _, _, term in asked)
    for part, outcome, term in asked:
        rest = rows(EVERYONE).drop(rows(part).index)
        assert term == "smoker" or (rest[term][rest.outcome == outcome] != 0).sum() not in (1, 2)
        assert term != "v60" or part.folds  # the sites' fits would give site c's sums, whichever was left out


@pytest.mark.parametrize(
    ("predictors", "left_out"),
    [
        (["dose", "rare"], ["rare"]),
        (["dose", "smoker", "twin"], ["twin"]),
        (["dose", "stage"], ["stage=II"]),
        (["dose", "delivered"], ["delivered"]),
    ],
)
def test_a_model_is_exact_in_the_terms_that_it_keeps(tmp_path, predictors, left_out):
    table = made_up_cohort(SIZES)
    few = table.index.isin([*table.index[table.outcome == 0][:2], *table.index[table.outcome == 1][:2]])
    table["rare"], table["twin"] = few.astype(int), table.smoker ^ few
    table["delivered"] = table.dose - 4 * few
    table["stage"] = np.where(few, "I", np.resize(["II", "III", "IV"], len(table)))
    levels = '[variables.stage]\nlevels = ["I", "II", "III", "IV"]\n' if "stage" in predictors else ""
    results, _ = run(tmp_path, table, levels + logistic("m", predictors))
    own = results["models"]["m"]
    assert own["left_out"] == left_out
    assert any(f"leaves out {left_out[0]}." in caution["text"] for caution in results["cautions"])
    kept = table.assign(**{f"stage={level}": table.stage == level for level in ("III", "IV")})
    names = list(own["coefficients"])[1:]
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(kept[names], table.outcome)
    assert [own["coefficients"][name] for name in names] == pytest.approx(theirs.coef_[0], abs=1e-6)
    assert None not in own["standard_errors"].values()


def test_a_rare_term_hides_no_collinearity_and_is_no_model_by_itself(tmp_path):
    table = made_up_cohort(SIZES)
    table["rare"], table["double"] = (table.index < 3).astype(int), 2 * table.dose
    with pytest.raises(fedntcp.InputError, match="'dose', 'double' are collinear"):
        run(tmp_path, table, logistic("m", ["dose", "double", "rare"]))
    with pytest.raises(fedntcp.InputError, match=r"fewer than 5 .* differ from the rest in 'rare'"):
        run(tmp_path, table, logistic("m", ["rare"]))


def test_a_small_count_of_summed_fractions_stays_at_the_site(tmp_path, monkeypatch):
    counts, build_cohort = {"a": 0, "b": 2, "c": 7}, approval.build_cohort
    monkeypatch.setattr(
        approval,
        "build_cohort",
        lambda site, *rest: replace(build_cohort(site, *rest), summed_fractions=counts[site.name]),
    )
    results, link = run(tmp_path, made_up_cohort(SIZES), logistic("m", ["dose"]))
    _, join_replies = next(link.answers())
    assert [join_reply.summed_fractions for join_reply in join_replies.values()] == [0, None, 7]
    texts = [caution["text"].partition(" of the patients")[0] for caution in results["cautions"]]
    assert [text for text in texts if ": for" in text] == ["b: for fewer than 5", "c: for 7"]
