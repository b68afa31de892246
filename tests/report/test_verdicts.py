"""The words of a verdict follow from the intervals."""

import pytest

import fedntcp
from federations import fixed, logistic, made_up_cohort, write_sites, write_study
from fedntcp_server.report.sections.verdicts import verdicts
from fedntcp_server.results import Caution, Metrics, Results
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
    assert not own.validated and own.headline.startswith("Not validated.")
    assert own.findings["Calibration"].startswith("Not judged")


def test_a_test_on_the_models_own_patients_is_no_validation(two_sites):
    results = two_sites.results
    results.models["too_high"].definition["training_sites"] = ["west"]
    results.cautions.append(Caution(topic="not validated", model="too_high", text="It was trained at west."))
    own = verdict(Results.model_validate(results.model_dump()), "too_high")
    assert not own.validated and own.headline.startswith("Not an independent test")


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


def test_a_published_models_fault_at_the_training_sites_is_in_its_verdict(tmp_path):
    table = made_up_cohort({"a": 400, "b": 400, "west": 70}, slopes=(1, 0, 0))
    table.loc[table.site != "west", "outcome"] = made_up_cohort({"all": 870}, 0, -1.6, (1, 0, 0)).outcome
    body = 'external_sites = ["west"]\n' + fixed(tmp_path, "paper", -3.5, 0.1) + logistic("own", ["dose"])
    report = Report.of_study(tmp_path, table, body)
    low, high = report.results.models["paper"].external.pooled.oe_ratio_ci
    assert low < 1 < high
    assert "at the training sites, its risks are too high on average" in report.headline("paper")
    assert "no clear fault" not in report.headline("paper")


def test_a_published_model_is_externally_validated_beside_its_update(tmp_path):
    body = fixed(tmp_path, "paper", -3.5, 0.1) + fixed(tmp_path, "update", -3.5, 0.1, extra='recalibrate = "intercept"')
    report = Report.of_study(tmp_path, made_up_cohort({"a": 150, "b": 150}), body)
    assert "External validation" in report.verdict("paper").text
    assert "No external result" not in report.verdict("paper").text
    assert "No external result" in report.verdict("update").text


def test_sites_that_differ_when_left_out_are_in_the_verdict_beside_a_quiet_external_site(tmp_path):
    sizes = {"a": 200, "b": 200, "c": 200, "west": 80}
    table = made_up_cohort(sizes)
    for site, intercept in (("a", -1.1), ("b", 0.1)):
        table.loc[table.site == site, "outcome"] = made_up_cohort(sizes, intercept=intercept).outcome
    body = 'external_sites = ["west"]\nleave_one_site_out = true\n' + logistic("full", ["dose", "age", "smoker"])
    report = Report.of_study(tmp_path, table, body)
    assert report.results.models["full"].held_out.meta["citl"].i2_percent > 70
    assert "Calibration differs between sites." in report.headline("full")
    assert "no clear fault" not in report.headline("full")


def test_a_sample_that_keeps_early_events_gets_no_calibration_verdict(tmp_path):
    table = made_up_cohort({"a": 300, "b": 300}, slopes=(1, 0, 0))
    table["months"] = [6, 30] * 300
    study = write_study(tmp_path, fixed(tmp_path, "right", -3.5, 0.1))
    outcome = '{ column = "outcome", follow_up = "months", min_follow_up_months = 24, keep_early_events = true }'
    study.write_text(study.read_text().replace('"outcome"', outcome, 1))
    results = fedntcp.simulate(study, write_sites(tmp_path, table).values(), tmp_path / "out")
    report = Report(tmp_path / "out")
    assert results.models["right"].external.pooled.oe_ratio_ci[0] > 1
    assert "cannot test absolute risks" in report.headline("right")
    assert "too low" not in report.verdict("right").text and "O:E is not judged" in report.verdict("right").text
    assert "the event rate is too high" in report.section("verdict").text


def test_leaving_out_identical_sites_is_no_proof_that_they_differ(tmp_path, monkeypatch):
    monkeypatch.setattr("fedntcp_server.report.write_report", lambda results, out: None)
    study, said = write_study(tmp_path, "leave_one_site_out = true\n" + logistic("full", ["dose"])), []
    for seed in range(20):
        sites = write_sites(tmp_path, made_up_cohort({"a": 150, "b": 150}, seed, slopes=(1, 0, 0)))
        said.append(verdict(fedntcp.simulate(study, sites.values(), tmp_path / "out")).headline)
    assert sum("Calibration differs" in headline for headline in said) <= 4
    assert sum("may differ" in headline for headline in said) >= 4
