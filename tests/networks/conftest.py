import pytest

from networks.heads import write_site


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """Their caches serve all tests."""
    folder = tmp_path_factory.mktemp("sites")
    sizes = {"a": (18, 6), "b": (15, 6), "ext": (8, 4)}
    return {name: write_site(folder / name, *size) for name, size in sizes.items()}


@pytest.fixture
def quickly(monkeypatch):
    """One thread suits networks this small, and the report has tests of its own."""
    import torch

    monkeypatch.setattr("fedntcp_server.report.write_report", lambda results, out: None)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def to_the_bit(monkeypatch):
    """Hides any graphics card, whose kernels need not repeat exactly."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
