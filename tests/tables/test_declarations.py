"""The site file, and the study's variables and endpoint."""

from pathlib import Path

import pytest
from pydantic import ValidationError

from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.intake.tables.table_settings import normalised_name
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.outcomes.endpoint import Endpoint
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Variable, predictor


@pytest.mark.parametrize(
    ("site", "message"),
    [
        ("[colums]", "unknown key 'colums'. Did you mean 'columns'"),
        ("table.shet = 'a'", "table: unknown key 'shet'. Did you mean 'sheet'"),
        ("columns.x.code = { a = 1 }", "columns.x: unknown key 'code'. Did you mean 'codes'"),
        ("columns.x.name = 'Alter'", "columns.x: unknown key 'name'"),
        ("columns.x.codes = { m = 1, M = 0 }", "'M' has two meanings"),
        ("columns.x = { codes = { 9 = 1 }, missing = [9] }", "'9' has two meanings"),
        ("columns = { age = 'a', Age = 'b' }", "'Age' is given twice"),
        ("table.dose = 'eqd2'", "alpha_beta_gy go together"),
        ("table.encoding = 'ansi text'", "unknown encoding"),
    ],
)
def test_a_faulty_site_file_is_refused(load, site, message):
    with pytest.raises(InputError, match=f"site.toml: .*{message}"):
        load("", site=site)


@pytest.mark.parametrize(
    ("schema", "keys", "message"),
    [
        (Variable, {"range": [5, 1]}, "lowest, highest"),
        (Variable, {"levels": ["a", "A"]}, "two or more names"),
        (Variable, {"levels": ["a", "b"], "unit": "Gy"}, "either levels"),
        (Endpoint, {}, "give either column"),
        (Endpoint, {"worst_of": ["a", "a"]}, "same column twice"),
        (Endpoint, {"worst_of": ["m6", "m12"], "required": ["m_12"]}, "Did you mean 'm12'"),
        (Endpoint, {"worst_of": ["m6", "m12"], "required": []}, "short follow-up would count as no toxicity"),
        (Endpoint, {"column": "a", "follow_up": "b"}, "go together"),
        (Endpoint, {"column": "a", "onset": "b"}, "onset needs follow_up"),
        (Endpoint, {"column": "a", "min_grade": 0}, "above 0"),
    ],
)
def test_a_faulty_declaration_is_refused(schema, keys, message):
    with pytest.raises(ValidationError, match=message):
        schema(**keys)


def test_headers_match_loosely_but_keep_their_meaning():
    assert len(set(map(normalised_name, ["T-stage", "t_stage", " T  Stage", "TStage"]))) == 1
    assert normalised_name("grade 1 2") == normalised_name("grade_1_2")
    different = ["grade_1_2", "grade_12", "HPV", "HPV-", "HPV+", "D0.5cc", "D05cc"]
    assert len(set(map(normalised_name, different))) == len(different)


def test_the_example_site_file_works_as_it_stands():
    site = read_site_file(Path(__file__).parents[2] / "site_configs" / "site.toml")
    needs = DataNeeds(
        Endpoint(
            worst_of=("xerostomia_6m", "xerostomia_12m"), min_grade=2, follow_up="follow_up", min_follow_up_months=12
        ),
        tuple(predictor(name, "physical") for name in ("age", "sex", "chemotherapy", "Parotids.Dmean")),
        {"sex": Variable(levels=("female", "male"))},
        FeatureDefinition(),
    )
    cohort = build_cohort(site, needs)
    assert site.synthetic
    assert len(cohort.patient_ids) + len(cohort.exclusions) == 40
    assert site.privacy.min_count <= cohort.outcome.sum() <= len(cohort.patient_ids) - site.privacy.min_count
    assert 5 < cohort.columns[needs.predictors[-1]].mean() < 70
