import pytest

from deploy.hospitals import Deployment


@pytest.fixture
def federation(tmp_path):
    """Three sites that have not enrolled yet."""
    with Deployment(tmp_path) as deployment:
        yield deployment


@pytest.fixture
def approved(federation):
    federation.enrol()
    federation.approve()
    return federation
