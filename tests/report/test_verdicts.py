"""The words of a verdict follow from the intervals."""

import pytest

from federations import logistic, made_up_cohort
from fedntcp_server.report.sections.verdicts import verdicts
from fedntcp_server.results import Caution, Metrics
from report.reports import Report


def verdict(results, model="full"):
    return next(block for block in verdicts(results).blocks if getattr(block, "model", None) == model)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"auc": 0.85, "auc_ci": (0.82, 0.88)}, "Discrimination is good."),
        ({"auc": 0.85, "auc_ci": (0.65, 0.95)}, "between weak and very good"),
        ({"auc": 0.85, "auc_ci": (0.49, 0.97)}, "not shown to rank patients better than chance"),
        ({"auc": 0.3, "auc_ci": (0.2, 0.4)}, "the wrong way round"),
        ({"auc": 1.0, "auc_ci": None}, "Discrimination cannot be judged"),
        ({"oe_ratio_ci": (0.5, 0.7), "slope_ci": (0.5, 1.5)}, "risks are too high on average."),
        ({"oe_ratio_ci": (1.3, 1.7), "slope_ci": (0.4, 0.8)}, "too low on average and too extreme"),
        ({"oe_ratio_ci": (0.9, 1.1), "slope_ci": (1.2, 1.9)}, "too close together"),
        ({"oe_ratio_ci": (0.95, 0.98), "slope_ci": (0.9, 1.1)}, "slightly too high"),
        ({"oe_ratio_ci": (0.9, 1.1), "slope_ci": (0.9, 1.1)}, "Calibration is close."),
        ({"oe_ratio_ci": (0.5, 2.0), "slope_ci": (0.9, 1.1)}, "too uncertain to confirm"),
    ],
)
def test_wording(two_sites, values, expected):
    results = two_sites.results
    stage = results.models["full"].external
    stage.pooled = stage.pooled.model_copy(update=values)
    assert expected in verdict(results).headline


def test_a_model_made_to_overestimate_is_told_so(two_sites):
    assert "too high on average" in two_sites.headline("too_high")
    assert "too high" not in two_sites.headline("full")
    assert "External validation: 1 site, 392 patients" in two_sites.verdict("full").text


def test_apparent_results_get_no_praise(two_sites):
    results = two_sites.results
    stage = results.models["full"].external
    stage.pooled = stage.sites["west"] = Metrics().explain("The fit failed.")
    own = verdict(results)
    assert own.standing == "unvalidated" and own.headline.startswith("Not validated.")
    assert own.findings["Calibration"].startswith("Not judged")


def test_a_test_on_the_models_own_patients_is_no_validation(two_sites):
    results = two_sites.results
    results.models["too_high"].definition["training_sites"] = ["west"]
    results.cautions.append(Caution(topic="not validated", model="too_high", text="It was trained at west."))
    own = verdict(results, "too_high")
    assert own.standing == "unvalidated" and own.headline.startswith("Not an independent test")


def test_scores_are_never_called_risks(one_site):
    assert "It gives scores, not risks." in one_site.headline("ridge")
    assert "O:E is not judged" in one_site.verdict("ridge").text
    assert "Predicted score" in one_site.html and "Predicted risk" not in one_site.html


def test_a_constant_model_and_a_foreign_endpoint(many_models):
    assert "does not tell patients apart" in many_models.headline("empty")
    for name in ("lkb", "platt"):
        assert "Made for: Stimulated flow" in many_models.verdict(name).text


def test_pooled_results_do_not_hide_sites_that_differ(tmp_path):
    table = made_up_cohort({"a": 300, "b": 300}, intercept=-2)
    table.loc[table.site == "b", "outcome"] = made_up_cohort({"a": 300, "b": 300}, intercept=1.5).outcome
    report = Report.of_study(tmp_path, table, logistic("full", ["dose", "age"]))
    assert "differs between sites" in report.headline("full")
    assert "Site alone predicts the outcome" in report.headline("full")
    assert "too high at a. Risks appear too low at b." in report.verdict("full").text


def test_sites_that_agree_by_luck_do_not_pass_for_precision(twenty_sites):
    results = twenty_sites.results
    assert "too narrow" not in verdict(results).findings["Between sites"]
    results.models["full"].held_out.meta["logit_auc"].q = 0.1
    assert "too narrow" in verdict(results).findings["Between sites"]


def test_a_caution_that_many_models_share_is_said_once(many_models):
    results = many_models.results
    names = list(results.models)
    cautions = [Caution(topic="few events", text="Shared.", model=name) for name in names[:4]]
    cautions.append(Caution(topic="few events", text="Its own.", model=names[0]))
    results = results.model_copy(update={"cautions": cautions})
    [on_top] = verdicts(results).blocks[0].texts
    assert [name for name in names if f"“{name}”" in on_top] == names[:4]
    assert verdict(results, names[0]).cautions == ["Its own."]
