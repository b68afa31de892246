"""The released cohort table against the exact one, on simulated patients."""

import numpy as np
import pytest
from scipy import stats

from federations import fixed, made_up_cohort, model, run

VARIABLES = ["dose", "age", "year", "volume", "near_dose"]


def decimals(value):
    return len(f"{value:.14f}".rstrip("0").partition(".")[2]) if abs(value) < 10 else len(repr(value).partition(".")[2])


@pytest.mark.parametrize("seed", range(4))
def test_every_figure_is_rounded_and_within_a_quarter_of_its_standard_error(tmp_path, seed):
    table, rng = made_up_cohort({"a": 150, "b": 90, "c": 40, "d": 70}, seed), np.random.default_rng(seed)
    table["year"] = 2015 + rng.uniform(0, 3, len(table)) + 2 * (table.site == "b")
    table["volume"] = 1e4 * rng.lognormal(0, 0.5, len(table))
    table["near_dose"] = table.dose + rng.normal(0, 2, len(table))
    results, link = run(tmp_path, table, f"describe = {VARIABLES}\n" + fixed(tmp_path, "m", -3, 0.1))
    for row in results["cohort"]["rows"]:
        values = table[row["variable"]]
        without, events = (values[table.outcome == outcome] for outcome in (0, 1))
        pairs = [(row["overall"], values), (row["non_events"], without), (row["events"], events)]
        for ours, own in pairs + [(row["sites"][site], own) for site, own in values.groupby(table.site)]:
            assert ours["mean"] == pytest.approx(own.mean(), abs=own.sem() / 4)
            assert ours["sd"] == pytest.approx(own.std(), abs=own.sem() / 2**0.5 / 4)
            assert max(decimals(ours["mean"]), decimals(ours["sd"])) <= 3
        error = (1 / len(events) + 1 / len(without)) ** 0.5
        assert row["cohens_d"] == pytest.approx(stats.ttest_ind(events, without).statistic * error, abs=error / 4)
        assert row["spearman"] == pytest.approx(stats.spearmanr(values, table.outcome)[0], abs=len(table) ** -0.5 / 4)
        for site, own in values.groupby(table.site):
            rest = values.drop(own.index)
            shift = (own.mean() - rest.mean()) / ((own.var() + rest.var()) / 2) ** 0.5
            error = ((1 / len(own) + 1 / len(rest)) * (1 + shift**2 / 8)) ** 0.5
            assert row["shift"][site] == pytest.approx(shift, abs=error / 4)
        assert max(map(decimals, (row["cohens_d"], row["spearman"], *row["shift"].values()))) <= 3
        assert row["p_value"] == pytest.approx(float(f"{row['p_value']:.3g}"), rel=1e-12, abs=0)
    matrix = results["cohort"]["correlations"]
    theirs = table[matrix["variables"]].corr("spearman").to_numpy()
    samples = [table[matrix["variables"]].sample(frac=1, replace=True, random_state=at) for at in range(200)]
    errors = np.std([sample.corr("spearman") for sample in samples], axis=0)
    assert (np.abs(theirs - matrix["spearman"]) <= errors / 4 + 1e-12).all()
    for request, reply in link.answers():
        if request.kind == "describe_at_site":
            means = table.groupby("site")[request.column.term].mean()
            assert all(abs(own.mean - means[site]) > 1e-9 for site, own in reply.items())
        elif request.kind == "sum_values":
            assert (reply.total * 64).is_integer()
        elif request.kind == "describe_ranks":
            assert not (reply.sums * 64 % 1).any()


def test_tuning_losses_have_few_digits(tmp_path):
    results, _ = run(tmp_path, made_up_cohort({"a": 70, "b": 70}), model("m", "knn", ["dose", "age"], "nca = true"))
    fit = results["models"]["m"]
    assert 2 <= max(map(decimals, fit["tuning"]["loss"] + fit["nca"]["loss"])) <= 4


def test_the_subgroups_say_whom_they_cover(tmp_path):
    table = made_up_cohort({"a": 150, "b": 150})
    table["smoker"] = table.smoker.where(table.index % 5 > 0).astype("Int64")
    run(tmp_path, table, 'subgroups = ["smoker"]\n' + fixed(tmp_path, "m", -3, 0.1))
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert page.count("Some patients have no value of smoker") == 2


@pytest.mark.parametrize("proton_dose", ["rbe", "physical"])
def test_the_methods_name_physical_proton_dose(tmp_path, proton_dose):
    table = made_up_cohort({"a": 70, "b": 70}).rename(columns={"dose": "Parotid_L.Dmean"})
    table["Parotid_L.Dmean"] += 15
    body = f'[features]\nproton_dose = "{proton_dose}"\n' + model("m", "logistic", ["Parotid_L.Dmean"])
    run(tmp_path, table, body, '[table]\ndose = "eqd2"\nalpha_beta_gy = 3\n')
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert ("protons and ions was physical dose" in page) == (proton_dose == "physical")
