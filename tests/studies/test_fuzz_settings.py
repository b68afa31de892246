"""Made-up terms, criteria, merges, outcomes, tables and models of times and grades: a clear error or a valid result."""

import copy
import csv
import shutil
import tomllib
from contextlib import contextmanager

import numpy as np
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from federations import model, run, timed, write_sites
from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.deployment.draft import write_draft
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.prediction.predictions import predict_site
from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.io.errors import InputError
from fedntcp_common.models.model_file import Covariance
from fedntcp_common.study.study_file import read_study
from outcomes.simulated import GRADED, made_up_grades, made_up_times
from studies.test_fuzz import ARRAY_FAULTS, VALUES, places

seeded = given(rng=st.randoms(use_true_random=True))
STAGES = ["I", "II", "III", "IV"]
NUMBERS = ["0", "1", "3", "4", "-2", "0.5", "55", "65", "1e3", "1e99", "1e999", "9" * 90, "nan", "inf", "٣", "", "1,5"]
ORGANS = ["Rectum", "Rectum", "Lungs-GTV", "Lungs-", "-GTV", "Lungs-GTV-PTV", "Heart-PTV_70", "Parotid_Each", "", "a.b"]
CELLS = [
    "",
    "nan",
    "inf",
    "-7",
    "1e308",
    "1e999",
    "9" * 400,
    "x",
    "#N/A",
    '"',
    "\0",
    "²",
    "1.2.3",
    "2020-13-45",
    "a\nb",
]
DOSES_GY = range(0, 75, 5)
OUTCOMES = [
    {"time": "years", "event": "status", "horizon": 3},
    {"column": "grade", "ordinal": True, "min_grade": 2},
    {"worst_of": ["grade", "smoker"], "min_grade": 2},
]


@contextmanager
def or_a_clear_error():
    try:
        yield
    except InputError as error:
        assert all(len(line) <= 1000 for line in str(error).split("\n")) and str(error).endswith((".", "?"))


def patients():
    sizes = {"a": 90, "b": 90, "c": 40}
    table = made_up_times(sizes, competing=0.05).assign(grade=made_up_grades(sizes).grade)
    dvh = {f"Rectum.V{gy}": np.interp(gy, (20, 60), (100, 0)) for gy in DOSES_GY}
    return table.assign(stage=np.resize(STAGES, len(table)), fractions=20, **dvh, **{"Rectum.volume_cc": 80})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_sites(tmp_path_factory.mktemp("sites"), patients(), '[table]\ndose = "physical"\n')["c"]


def study_of(folder, predictors=("age",), outcome=OUTCOMES[0], stage=None, **more):
    kind = "cox" if "time" in outcome else "ordinal" if "ordinal" in outcome else "logistic"
    table = {"name": "s", "outcome": outcome, "models": {"m": {"kind": kind, "predictors": list(predictors)}}} | more
    table["variables"] = {"stage": stage or {"levels": STAGES}, "years": {"unit": "years"}}
    table["describe"] = ["stage"]
    if "time" not in outcome:
        del table["variables"]["years"]
    (path := folder / "study.toml").write_text(tomli_w.dumps(table), encoding="utf-8")
    return read_study(path)


def feature(rng):
    metric = rng.choice(["gEUD{}", "gEUD-{}", "V{}cc", "V{}Gycc", "D{}cc", "D{}", "V{}", "Dmean", "cluster1_{}"])
    return f"{rng.choice(ORGANS)}.{metric.format(rng.choice(NUMBERS))}"


def term(rng, depth=0):
    if depth == 3 or rng.random() < 0.35:
        return rng.choice(["age", "age", "dose", "stage", "stage=II", "smoker", "years", "", feature(rng)])
    numbers = ", ".join(rng.choices(NUMBERS, k=rng.choice([0, 1, 1, 3, 3, 8])))
    form = rng.choice(["rcs({0}, {2})", "rcs({0}, 4)", "rcs({0}, 50, 60, 70)[{3}]", "{0}:{1}", "log({0})", "{0}>={3}"])
    text = form.format(term(rng, depth + 1), term(rng, depth + 1), numbers, rng.choice(NUMBERS))
    at = rng.randrange(len(text))
    return text if rng.random() < 0.8 else text[:at] + rng.choice(["", " ", ":", ")", "\n", "="]) + text[at + 1 :]


@settings(max_examples=150)
@seeded
def test_a_made_up_term(site, rng):
    with or_a_clear_error():
        study = study_of(site.parent, [term(rng) for _ in range(rng.choice([1, 1, 2]))])
        assert all(np.isfinite(own).all() for own in build_cohort(read_site_file(site), study.needs).columns.values())


@settings(max_examples=100)
@seeded
def test_a_made_up_feature(site, rng):
    with or_a_clear_error():
        cohort = build_cohort(read_site_file(site), study_of(site.parent, [name := feature(rng)]).needs)
        highest = {"Gy": 72.01, "%": 100, "cc": 80}[parse_feature(name).metric.unit]
        assert all(0 <= value <= highest for value in cohort.columns[name, "eqd2"])


@settings(max_examples=150)
@seeded
def test_a_made_up_criterion(site, rng):
    name, sign = rng.choice(["age", "stage", "smoker", term(rng)]), rng.choice([">=", ">", "<", "<=", "=", "!=", "=>"])
    values = rng.choices(rng.choice([NUMBERS, [*STAGES, "iii", "V", ""]]), k=rng.choice([1, 1, 1, 2]))
    with or_a_clear_error():
        study = study_of(site.parent, include=[name + sign + "|".join(values)])
        found = build_cohort(read_site_file(site), study.needs).patient_ids
        if name == "stage" or (name in ("age", "smoker") and set(values) <= set(NUMBERS) - {"nan", "inf", "1e999"}):
            table = patients().query("site == 'c'")
            number = (lambda text: STAGES.index(text.upper())) if name == "stage" else float
            own, limits = table[name].map(number), [number(value.replace(",", ".")) for value in values]
            meets = {"=": own.isin(limits), "!=": ~own.isin(limits), ">": own > limits[0], "<": own < limits[0]}
            meets |= {">=": ~meets["<"], "=>": ~meets["<"], "<=": ~meets[">"]}
            assert sorted(found) == sorted(table.patient_id[meets[sign]])


@settings(max_examples=100)
@seeded
def test_a_made_up_merge(site, rng):
    names = [*STAGES, "early", "late", "ii", "", "1"]
    merge = {rng.choice(names): rng.sample(names[:7], rng.randrange(4)) for _ in range(rng.choice([1, 2]))}
    with or_a_clear_error():
        study = study_of(site.parent, ["stage"], stage={"levels": STAGES, "merge": merge})
        (found,) = build_cohort(read_site_file(site), study.needs).columns.values()
        meaning = {code.upper(): level for level, codes in merge.items() for code in codes}
        expected = [meaning.get(stage, stage).upper() for stage in patients().query("site == 'c'").stage]
        assert [study.variables["stage"].levels[int(at)].upper() for at in found] == expected


@settings(max_examples=150)
@seeded
def test_a_made_up_outcome(site, rng):
    keys = ["column", "worst_of", "required", "min_grade", "follow_up", "onset", "ordinal", "time", "event", "horizon"]
    values = [
        *VALUES,
        2,
        2.5,
        "years",
        "grade",
        "stage",
        "II",
        "status",
        "patient_id",
        "Rectum.Dmean",
        ["grade", "stage"],
    ]
    outcome = rng.choice(OUTCOMES) | {rng.choice(keys): rng.choice(values) for _ in range(rng.choice([1, 1, 2]))}
    with or_a_clear_error():
        cohort = build_cohort(read_site_file(site), study_of(site.parent, outcome=outcome).needs)
        assert 0 <= cohort.events <= len(cohort.patient_ids)


@settings(max_examples=100)
@seeded
def test_a_damaged_table_and_its_draft(site, rng):
    folder = shutil.copytree(site.parent, site.parents[1] / "damaged", dirs_exist_ok=True)
    with (folder / "clinical.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    column = rng.choice([rng.randrange(len(rows[0])), *map(rows[0].index, ("years", "status", "grade"))])
    for row in rng.choice([rows[:1], rows[1:2], rows[1:], rows[::3]]):
        row[column] = rng.choice(
            [*CELLS, *rows[0][:9], "Rectum.V1e9", "Rectum.V20cc", "Rectum.V-5"][: 99 if row is rows[0] else len(CELLS)]
        )
    with (folder / "clinical.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    study = study_of(folder, ["Rectum.Dmean"], rng.choice(OUTCOMES[:2]))
    with or_a_clear_error():
        means_gy = build_cohort(read_site_file(folder / "site.toml"), study.needs).columns["Rectum.Dmean", "eqd2"]
        assert means_gy == pytest.approx(41.3, abs=1)
    (draft := folder / "draft.toml").unlink(missing_ok=True)
    with or_a_clear_error():
        write_draft(draft, "c", folder / "clinical.csv", "patient_id", rng.choice([None, folder / "study.toml"]))
        assert list(tomllib.loads(draft.read_text(encoding="utf-8"))["columns"]) == ["patient_id"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("saved"), patients()
    table.loc[::5, "age"] = np.nan
    start = 'external_sites = ["c"]\nmissing = "impute"\nimputations = 5\n'
    predictors = ["rcs(dose, 20, 30, 40)", "age", "smoker", "dose:smoker"]
    times = '[variables.years]\nunit = "years"\n' + "".join(model(own, own, predictors) for own in ("cox", "weibull"))
    run(folder / "times", table, start + times, outcome=timed())
    run(folder / "grades", table, start + model("ordinal", "ordinal", predictors), outcome=GRADED)
    return folder


@settings(max_examples=200)
@seeded
def test_a_damaged_model_of_times_or_grades(saved, rng):
    source = rng.choice(sorted(saved.glob("*/out/models/*")))
    folder = shutil.copytree(source, saved / "damaged" / source.name, dirs_exist_ok=True)
    if (file := folder / "parameters.safetensors").exists() and rng.random() < 0.4:
        arrays = load_file(file)
        name = rng.choice(sorted(arrays))
        save_file(arrays | {name: np.array(rng.choice(ARRAY_FAULTS)(arrays[name]))}, file)
    else:
        table = tomllib.loads((folder / "model.toml").read_text())
        found = list(places(table))
        holder, key = rng.choice(rng.choice([found, [own for own in found if isinstance(own[0], dict)]]))
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(VALUES))
        (folder / "model.toml").write_text(tomli_w.dumps(table))
    with or_a_clear_error():
        risks = predict_site(str(folder), saved / "times/c/site.toml").risks
        assert all(risk is None or 0 <= risk <= 1 for risk in risks.values())


@pytest.mark.parametrize(
    ("change", "words"),
    [({"horizon": -1}, "outcome.horizon: must be greater"), ({"evnt": "x"}, "Did you mean 'event'")],
)
def test_a_fault_in_the_outcome_table_is_named(tmp_path, change, words):
    with pytest.raises(InputError, match=words):
        study_of(tmp_path, outcome=OUTCOMES[0] | change)


@pytest.mark.parametrize("matrix", [[[1, 0.5], [-0.5, 1]], [[1, -3], [-3, 1]], [[1e-300, 1e308], [1e308, 1]]])
def test_a_mistyped_covariance_gives_no_interval(matrix):
    with pytest.raises(ValueError, match="positive semi-definite"):
        Covariance(parameters=("intercept", "age"), matrix=matrix)
