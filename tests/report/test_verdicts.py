"""The words of the conclusion follow from the intervals."""

import re

import pytest

import fedntcp
from federations import command, fixed, logistic, made_up_cohort, write_sites, write_study
from fedntcp_server.report.sections.conclusion import assessment, conclusion_text
from fedntcp_server.report.views import Overview
from fedntcp_server.results import Metrics, PairedTest, Results
from report.reports import Report


def verdict(results, model="full"):
    return " ".join(next(assessment(Overview(results), model)).entries.values())


def study(folder, table, body):
    return Report.of_study(folder, table, body, figures="none")


def test_the_conclusion_has_two_or_three_sentences_and_names_the_best_model(any_report):
    models = any_report.results.models
    aucs = {name: next(iter(model.stages().values())).pooled.auc for name, model in models.items()}
    assert len(re.split(r"\. (?=[A-Z])", any_report.conclusion)) == (3 if len(models) > 1 else 2)
    best = re.search("“(.*?)”", any_report.conclusion)[1]
    assert aucs[best] == max(aucs.values()) and f"{aucs[best]:.2f} (95% CI" in any_report.conclusion
    ranked = [aucs[row["model"]] for row in any_report.csv("ranking")]
    assert ranked == sorted(aucs.values(), reverse=True)


def test_each_difference_is_the_models_auc_minus_the_best(many_models):
    first, *others = many_models.csv("ranking")
    for row in others:
        assert float(row["difference"]) == pytest.approx(float(row["auc"]) - float(first["auc"]), abs=0.02)
        assert float(row["ci_lower"]) <= float(row["difference"]) <= float(row["ci_upper"])


@pytest.mark.parametrize(
    ("p_value", "expected"),
    [
        (0.004, "It was clearly better than all the others"),
        (0.006, "It cannot be told apart from any of the others"),
        (None, "It could not be tested against any of the others"),
    ],
)
def test_the_best_of_eleven_models_must_pass_a_corrected_test(many_models, p_value, expected):
    results = many_models.results
    aucs = {name: (model.external.pooled.auc, -model.external.pooled.brier) for name, model in results.models.items()}
    for own in results.comparisons:
        own.pooled = PairedTest(difference=0.1 if aucs[own.first] > aucs[own.second] else -0.1, p_value=p_value)
    assert expected in conclusion_text(Overview(results))


def test_the_conclusion_says_when_another_validation_prefers_another_model(two_sites):
    results = two_sites.results
    full = results.models["full"]
    full.cross_validated = full.apparent
    other = results.models["too_high"] = full.model_copy(deep=True)
    other.external.pooled.auc -= 0.1
    assert "had a higher AUC" not in conclusion_text(Overview(results))
    other.cross_validated.pooled.auc += 0.05
    assert "in cross-validation, “too_high” had a higher AUC." in conclusion_text(Overview(results))


def test_the_terminal_gives_the_conclusion(tmp_path):
    sites = write_sites(tmp_path, made_up_cohort({"a": 150})).values()
    file = write_study(tmp_path, logistic("m", ["dose"]) + logistic("n", ["age"]))
    printed = " ".join(command("simulate", file, *sites, "--out", tmp_path / "out").stdout.split())
    report = Report(tmp_path / "out")
    assert report.conclusion in printed and " ".join(report.table("Summary table")[0][2][:2]) in printed


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"auc": 0.85, "auc_ci": (0.82, 0.88)}, "Discrimination is good."),
        ({"auc": 0.85, "auc_ci": (0.65, 0.95)}, "between weak and very good"),
        ({"auc": 0.85, "auc_ci": (0.49, 0.97)}, "not clearly better than chance"),
        ({"auc": 0.3, "auc_ci": (0.2, 0.4)}, "the wrong way round"),
        ({"auc": 1.0, "auc_ci": None}, "Discrimination cannot be judged"),
        ({"oe_ratio_ci": (0.5, 0.7), "slope_ci": (0.5, 1.5)}, "risks are too high on average ("),
        ({"oe_ratio_ci": (1.3, 1.7), "slope_ci": (0.4, 0.8)}, "too low on average and too extreme"),
        ({"oe_ratio_ci": (0.9, 1.1), "slope_ci": (1.2, 1.9)}, "not extreme enough"),
        ({"oe_ratio_ci": (0.95, 0.98), "slope_ci": (0.9, 1.1)}, "slightly too high"),
        ({"oe_ratio_ci": (0.9, 1.1), "slope_ci": (0.9, 1.1)}, "Calibration is good ("),
        ({"oe_ratio_ci": (0.5, 2.0), "slope_ci": (0.9, 1.1)}, "too uncertain to confirm"),
    ],
)
def test_wording(two_sites, values, expected):
    results = two_sites.results
    stage = results.models["full"].external
    stage.pooled = stage.sites["west"] = stage.pooled.model_copy(update=values)
    assert expected in verdict(results)


def test_a_model_made_to_overestimate_is_told_so(two_sites):
    calibration = {row["model"]: row["calibration"] for row in two_sites.csv("ranking")}
    assert re.match("Risks too high on average.* at west and north", calibration["too_high"])
    assert "too high" not in calibration["full"]
    assert two_sites.conclusion.startswith("In external validation at west (392 patients")


def test_apparent_results_get_no_rank_and_no_praise(two_sites, tmp_path):
    results = two_sites.results
    model = results.models["full"]
    model.external.pooled = model.external.sites["west"] = Metrics().explain("The fit failed.")
    model.cross_validated = None
    report = Report.of_results(results, tmp_path)
    assert "“full”" not in report.conclusion and verdict(results).startswith("None.")
    (*_, heading, row), _ = report.table("Summary table")
    assert (heading, row[-1]) == (["Not ranked: apparent performance"], "Not validated")
    del results.models["too_high"]
    results.comparisons = []
    assert Report.of_results(results, tmp_path).conclusion.startswith("No model has an independent validation result")


def test_a_test_on_the_models_own_patients_is_no_validation(two_sites):
    results = two_sites.results
    results.models["too_high"].definition["training_sites"] = ["north", "west"]
    results = Results.model_validate(results.model_dump())
    assert "This is not independent" in verdict(results, "too_high")
    assert [view.name for view in Overview(results).ranked] == ["full"]


def test_scores_are_never_called_risks(one_site):
    assert "the model gives scores, not risks" in one_site.conclusion
    assert "Predicted score" in one_site.html and "Predicted risk" not in one_site.html


def test_a_constant_model_and_a_foreign_endpoint(many_models):
    assert "gives every patient the same prediction" in many_models.model("empty").text
    for name in ("lkb", "platt"):
        assert "Made for: Stimulated flow" in many_models.model(name).text


def test_pooled_results_do_not_hide_sites_that_differ(tmp_path):
    table = made_up_cohort({"a": 300, "b": 300}, intercept=-2)
    table.loc[table.site == "b", "outcome"] = made_up_cohort({"a": 300, "b": 300}, intercept=1.5).outcome
    report = study(tmp_path, table, logistic("full", ["dose", "age"]))
    assert re.search(
        "differs between sites; site by site, risks appear too high.* at a, and too low.* at b", report.conclusion
    )
    assert "Site alone predicts the outcome" in report.section("conclusion").text


def test_two_faults_among_eighteen_alike_sites_are_put_down_to_chance(twenty_sites):
    assert re.search(
        r"calibration is good .*only at .*, which chance alone can explain among 18", twenty_sites.conclusion
    )
    results = twenty_sites.results
    for own in list(results.models["full"].held_out.sites.values())[:6]:
        own.oe_ratio_ci = (1.01, 1.5)
    assert "good calibration is not confirmed" in conclusion_text(Overview(results))


def test_sites_that_agree_by_luck_do_not_pass_for_precision(twenty_sites):
    results = twenty_sites.results
    assert "too narrow" not in verdict(results)
    results.models["full"].held_out.meta["logit_auc"].q = 0.1
    assert "too narrow" in verdict(results)


def test_a_published_models_fault_at_the_training_sites_is_in_its_verdict(tmp_path):
    table = made_up_cohort({"a": 400, "b": 400, "west": 70}, slopes=(1, 0, 0))
    table.loc[table.site != "west", "outcome"] = made_up_cohort({"all": 870}, 0, -1.6, (1, 0, 0)).outcome
    body = 'external_sites = ["west"]\n' + fixed(tmp_path, "paper", -3.5, 0.1) + logistic("own", ["dose"])
    results = study(tmp_path, table, body).results
    low, high = results.models["paper"].external.pooled.oe_ratio_ci
    assert low < 1 < high
    assert "too high on average at a and b together" in verdict(results, "paper")
    assert "a fault shows at a and b, but not clearly at west" in verdict(results, "paper")


def test_a_published_model_is_externally_validated_beside_its_update(tmp_path):
    body = fixed(tmp_path, "paper", -3.5, 0.1) + fixed(tmp_path, "update", -3.5, 0.1, extra='recalibrate = "intercept"')
    report = study(tmp_path, made_up_cohort({"a": 150, "b": 150}), body)
    assert verdict(report.results, "paper").startswith("External validation at a and b")
    assert verdict(report.results, "update").startswith("Cross-validation at a and b")
    assert "cannot be told apart" in report.conclusion


def test_sites_that_differ_when_left_out_are_in_the_verdict_beside_a_quiet_external_site(tmp_path):
    sizes = {"a": 200, "b": 200, "c": 200, "west": 80}
    table = made_up_cohort(sizes)
    for site, intercept in (("a", -1.1), ("b", 0.1)):
        table.loc[table.site == site, "outcome"] = made_up_cohort(sizes, intercept=intercept).outcome
    body = 'external_sites = ["west"]\nleave_one_site_out = true\n' + logistic("full", ["dose", "age", "smoker"])
    report = study(tmp_path, table, body)
    assert report.results.models["full"].held_out.meta["citl"].i2_percent > 70
    assert "calibration differs between sites" in report.conclusion


def test_a_sample_that_keeps_early_events_gets_no_calibration_verdict(tmp_path):
    table = made_up_cohort({"a": 300, "b": 300}, slopes=(1, 0, 0))
    table["months"] = [6, 30] * 300
    study = write_study(tmp_path, fixed(tmp_path, "right", -3.5, 0.1))
    outcome = '{ column = "outcome", follow_up = "months", min_follow_up_months = 24, keep_early_events = true }'
    study.write_text(study.read_text().replace('"outcome"', outcome, 1))
    results = fedntcp.simulate(study, write_sites(tmp_path, table).values(), tmp_path / "out")
    report = Report(tmp_path / "out")
    assert results.models["right"].external.pooled.oe_ratio_ci[0] > 1
    assert "calibration cannot be judged" in report.conclusion and "too low" not in verdict(results, "right")
    assert "the event rate is too high" in report.section("conclusion").text


def test_leaving_out_identical_sites_is_no_proof_that_they_differ(tmp_path, monkeypatch):
    monkeypatch.setattr("fedntcp_server.report.write_report", lambda results, out: None)
    study, said = write_study(tmp_path, "leave_one_site_out = true\n" + logistic("full", ["dose"])), []
    for seed in range(20):
        sites = write_sites(tmp_path, made_up_cohort({"a": 150, "b": 150}, seed, slopes=(1, 0, 0)))
        said.append(conclusion_text(Overview(fedntcp.simulate(study, sites.values(), tmp_path / "out"))))
    assert sum("calibration differs" in text for text in said) <= 4
    assert sum("may differ" in text for text in said) >= 4
