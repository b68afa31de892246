import tomllib

import pytest

from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.outcomes.endpoint import Endpoint
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Variable, predictor


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    """Build a cohort from a table (text, bytes or a path), with the rest of the site file and the study as TOML."""
    folder = tmp_path_factory.mktemp("site")

    def load(
        table, predictors=("x",), *, site="", variables="", outcome="y", dose="eqd2", progress=None, optional=(), **more
    ):
        if isinstance(table, str | bytes):
            (folder / "clinical.csv").write_bytes(table.encode() if isinstance(table, str) else table)
            table = "clinical.csv"
        (folder / "site.toml").write_text(f"name = 'north'\nclinical = '{table}'\n{site}", encoding="utf-8")
        needs = DataNeeds(
            Endpoint(**outcome) if isinstance(outcome, dict) else outcome,
            tuple(predictor(name, dose) for name in predictors),
            {name: Variable(**keys) for name, keys in tomllib.loads(variables).items()},
            FeatureDefinition(),
            optional=frozenset(predictor(name, dose) for name in optional),
            **more,
        )
        return build_cohort(read_site_file(folder / "site.toml"), needs, progress)

    return load
