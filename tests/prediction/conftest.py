import pytest

from prediction.plans import write_plans


@pytest.fixture
def exports(tmp_path):
    return write_plans(tmp_path / "exports")
