"""However large the fault in a study file, site file or table, its message is one short line."""

import pytest

from federations import logistic, write_study
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_common.io.errors import InputError
from fedntcp_common.study.study_file import read_study
from tables.cohorts import one_column

PLAIN = logistic("m", ["dose"])
NAMES = [f"variable_{at}" for at in range(1500)]
LONG = "x" * 20_000
SITE = "name = 'a'\nclinical = 'a.csv'\n"


def check(error, words, folder):
    message = str(error.value).replace(str(folder), "")
    assert "\n" not in message and len(message) < 650, message
    assert words in message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("".join(logistic(f"m{at}", ["dose"]) for at in range(51)), "models: has 51 entries, and the limit is 50"),
        (logistic("m", NAMES), "predictors: has 1,500 entries, and the limit is 1,000"),
        (logistic("m", [f"{organ}.cluster1_*" for organ in NAMES[:90]]), "5,400 terms, and the limit is 5,000"),
        (f"describe = {NAMES}\n" + PLAIN, "describe: has 1,500 entries"),
        (PLAIN + f"ridge = {list(range(1, 900))}", "the limit is 20"),
        (logistic("m", []), "needs 1"),
        (logistic("m", [LONG]), "200 characters"),
        (f"describe = ['{LONG}']\n" + PLAIN, "200 characters"),
        (logistic(LONG, ["dose"]), "cannot be a name"),
        (PLAIN.replace("logistic", LONG), "unknown kind"),
        (f"{LONG} = 1\n" + PLAIN, "unknown key"),
        ("".join(f"{name} = 1\n" for name in NAMES) + PLAIN, "unknown key 'variable_0'"),
        (f"threshold = {NAMES}\n" + PLAIN, "threshold: must be"),
        (f"subgroups = '{LONG}'\n" + PLAIN, "square brackets"),
        (f"seed = {'9' * 5000}\n" + PLAIN, "not valid TOML"),
        (f"seed = 0x{'f' * 5000}\n" + PLAIN, "seed: must be less"),
        ("seed = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        (f"[{LONG}]\n[{LONG}]\n", "not valid TOML"),
        (f"describe = ['x']\n[variables.x]\nlevels = {NAMES}\n" + PLAIN, "levels: has 1,500 entries"),
        (f"[variables.x]\nlevels = {NAMES[:900]}\n" + logistic("m", ["x=?"]), "and 8"),
        ('"a\\nb" = 1\n' + PLAIN, "unknown key"),
        ("#" * 2**20, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:25],
)
def test_study_files(tmp_path, body, words):
    with pytest.raises(InputError) as error:
        read_study(write_study(tmp_path, body))
    check(error, words, tmp_path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SITE.replace("'a'", f"'{LONG}'"), "cannot be a name"),
        (SITE + f"columns = {NAMES}", "columns: must be"),
        (SITE + f"table.encoding = '{LONG}'", "unknown encoding"),
        (SITE + "privacy.min_count = 1001", "less than or equal to 1000"),
        (SITE + f"[columns.x.codes]\n{LONG} = 1\n{LONG.upper()} = 2", "two meanings"),
        (SITE.replace("'a.csv'", '"a\\u0000.csv"'), "null character"),
    ],
    ids=lambda value: value[-25:],
)
def test_site_files(tmp_path, text, words):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(InputError) as error:
        read_site_file(tmp_path / "site.toml")
    check(error, words, tmp_path)


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        ("patient_id,y\n1,1\n", {"predictors": [name * 10 for name in NAMES]}, "1500 columns are absent"),
        (f"patient_id,y,{','.join(name * 50 for name in NAMES)}\n1,1\n", {}, "no column 'x'"),
        (",".join(NAMES) + "\n1\n", {}, "no column 'patient_id'"),
        ("patient_id,y,x\n" + f"{LONG}1,1,1\n" * 3, {}, "duplicate patient ID"),
        ("patient_id,y,x\n" + "".join(f"{name},1,1\n" for name in NAMES * 2), {}, "duplicate patient ID"),
        (one_column([name * 20 for name in NAMES]), {}, "1500 of 1500 values cannot be used"),
        (one_column("abc"), {"variables": f"x.levels = {[name * 20 for name in NAMES[:50]]}"}, "is not one of"),
        (one_column(['"a\nb"'] * 3), {}, "cannot be used"),
        (one_column([*range(60), LONG * 10]), {}, "longer than the limit"),
        (one_column([LONG * 10]), {}, "longer than the limit"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_tables(load, tmp_path_factory, table, options, words):
    with pytest.raises(InputError) as error:
        load(table, **options)
    check(error, words, tmp_path_factory.getbasetemp())


def test_a_path_that_starts_like_an_unknown_users_folder_is_a_files_name(tmp_path):
    (tmp_path / "site.toml").write_text(SITE.replace("a.csv", "~$clinical.xlsx"))
    assert read_site_file(tmp_path / "site.toml").clinical == tmp_path / "~$clinical.xlsx"
