"""Each fault gets one message that names the file, the key or column, and the remedy."""

import numpy as np
import pytest

import fedntcp
from federations import command, logistic, made_up_cohort, write_sites, write_study

PLAIN = logistic("m", ["dose", "age"])


@pytest.fixture
def table():
    table = made_up_cohort({"a": 60, "b": 60})
    return table.assign(
        double=2 * table.dose + 1,
        constant=7,
        energy=table.dose * 1e10,
        giveaway=table.outcome + np.linspace(0, 0.5, 120),
        rare=(table.outcome.cumsum() <= 6) * table.outcome,
    )


def failure(folder, table, body, site_extra=""):
    with pytest.raises(fedntcp.InputError) as error:
        fedntcp.simulate(write_study(folder, body), write_sites(folder, table, site_extra).values(), folder / "out")
    assert not (folder / "out").exists()
    return str(error.value)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("leave_one_site_ut = true\n" + PLAIN, ["test.toml", "Did you mean 'leave_one_site_out'"]),
        (PLAIN + "rigde = 1", ["test.toml", "models.m", "Did you mean 'ridge'"]),
        (PLAIN + "leave_one_site_out = true", ["test.toml", "models.m", "above the first [table]"]),
        (PLAIN.replace("logistic", "logistics"), ["models.m", "Did you mean 'logistic'"]),
        ("[models.m]\nkind = 'logistic'\n", ["models.m", "'predictors' is missing"]),
        ("[models.m]\nkind = 'logistic'\npredictors = 'dose'", ["models.m.predictors", "square brackets"]),
        ("threshold = 50\n" + PLAIN, ["threshold", "less than 1"]),
        ("threshold = 0,5\n" + PLAIN, ["test.toml", "not valid TOML", "line 3"]),
        (logistic("m", ["doze"]), ["clinical.csv", "doze", "Did you mean 'dose'"]),
        (logistic("m", ["dose", "dose"]), ["models.m.predictors", "twice"]),
        (logistic("m", ["outcome"]), ["models.m.predictors", "outcome"]),
        (logistic("m", ["dose", "intercept"]), ["models.m.predictors", "constant"]),
        (logistic("m", ["log(smoker)"]), ["clinical.csv", "log(smoker)", "log1p"]),
        (logistic("m", ["energy"]), ["clinical.csv", "'energy'", "larger unit"]),
        (logistic("m", ["smoker=yes"]), ["models.m.predictors", "levels"]),
        (logistic('"../m"', ["dose"]), ["'../m' cannot be a name"]),
        ("[variables.agee]\nunit = 'y'\n" + PLAIN, ["variables.agee", "Did you mean 'age'"]),
        ("external_sites = ['bb']\n" + PLAIN, ["test.toml", "external_sites", "Did you mean 'b'"]),
        ("external_sites = ['a', 'b']\n" + PLAIN, ["test.toml", "no site is left to train on"]),
        ("external_sites = ['a']\nleave_one_site_out = true\n" + PLAIN, ["leave_one_site_out", "two or more"]),
        ("subgroups = ['age']\n" + PLAIN, ["subgroups", "age>=65"]),
        ("prevalence = 0.1\n" + PLAIN, ["prevalence", "case-control"]),
        ("[privacy]\nmin_count = 2\n" + PLAIN, ["min_count", "cannot lower"]),
        ("[privacy]\nmin_count = 50\n" + PLAIN, ["Too small to take part: a, b", "50 events"]),
        ("[models.m]\nkind = 'published'\nmodel = 'beetz'", ["models.m.model", "Did you mean 'beetz-2012'"]),
        (
            logistic("m", ["dose", "age", "double"]),
            ["test.toml", "models.m", "'dose', 'double' are collinear", "Remove one"],
        ),
        (logistic("m", ["dose", "constant"]), ["models.m", "'constant'", "collinear"]),
        (logistic("m", ["dose", "giveaway"]), ["test.toml", "models.m", "separation", "'giveaway'", "Remove that"]),
        (logistic("m", ["dose", "age", "rare"]), ["separation", "from 'rare',"]),
    ],
)
def test_a_fault_in_the_study(tmp_path, table, body, words):
    message = failure(tmp_path, table, body)
    assert [word for word in words if word not in message] == [], message


def test_a_penalty_fits_what_has_no_maximum_without_one(tmp_path, table):
    study = write_study(tmp_path, logistic("m", ["dose", "double", "giveaway", "constant"], "ridge = 1"))
    results = fedntcp.simulate(study, write_sites(tmp_path, table).values(), tmp_path / "out")
    assert results.models["m"].cross_validated.pooled.auc > 0.99


def test_training_at_a_validation_only_site(tmp_path, table):
    assert "external_sites" in failure(tmp_path, table, PLAIN, "[privacy]\nvalidation_only = true")


def test_two_sites_with_one_name(tmp_path, table):
    site = write_sites(tmp_path, table)["a"]
    with pytest.raises(fedntcp.InputError, match="'a' is also the name"):
        fedntcp.simulate(write_study(tmp_path, PLAIN), [site, site], tmp_path / "out")


def test_the_command_prints_one_message_and_no_traceback(tmp_path, table):
    table.loc[1, "patient_id"] = table.patient_id[0]
    done = command(
        "simulate", write_study(tmp_path, PLAIN), *write_sites(tmp_path, table).values(), "--out", tmp_path / "out"
    )
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert all(word in line for word in ("clinical.csv", table.patient_id[0]))


def test_a_run_never_overwrites_other_results(tmp_path, table):
    sites, out = list(write_sites(tmp_path, table).values()), tmp_path / "out"
    study = write_study(tmp_path, PLAIN)
    fedntcp.simulate(study, sites, out)
    fedntcp.simulate(study, sites, out)
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    attempts = [
        (study, sites[:1], "among a, b"),
        (write_study(tmp_path, PLAIN, "other"), sites, "another study, 'test'"),
        (write_study(tmp_path / "edited", PLAIN + "ridge = 1"), sites, "an earlier version"),
    ]
    for other_study, other_sites, message in attempts:
        with pytest.raises(fedntcp.InputError, match=message):
            fedntcp.simulate(other_study, other_sites, out)
    assert before == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    (out / "results.json").write_text("{}")
    with pytest.raises(fedntcp.InputError, match="not this study's"):
        fedntcp.simulate(study, sites, out)
    (out / "results.json").unlink()
    with pytest.raises(fedntcp.InputError, match="not from this study"):
        fedntcp.simulate(study, sites, out)
