import os
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["GOMP_SPINCOUNT"] = "500"  # as the command sets it: the tests run side by side

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def reports_without_figures():
    """Drawing takes longer than most tests' studies. tests/report asks for figures, and so does every subprocess."""
    from fedntcp_server import report

    with patch.object(report, "write_report", partial(report.write_report, figures="none")):
        yield


@pytest.fixture
def exact():
    from federations import unrounded

    with unrounded():
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public reference data are not in ../shared/data")
    return folder
