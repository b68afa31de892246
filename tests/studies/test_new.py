"""`fedntcp new`."""

from federations import command
from fedntcp.commands.new import READY, ready_files
from fedntcp_common.study.study_file import read_study


def test_every_ready_file_is_listed_and_every_study_is_valid():
    listed = [line.split()[0] for line in command("new").stdout.splitlines()[:-2]]
    assert listed == list(ready_files()) and {"site", "fedntcp-site", "parotid-clusters"} <= set(listed)
    for path in set(READY.glob("examples/*.toml")) - {ready_files()["site"]}:
        study = read_study(path)
        assert study.segmentation or study.missing == "impute", path


def test_a_new_site_comes_with_its_table_and_nothing_is_overwritten(tmp_path):
    assert command("new", "site", "--out", "here/north.toml", cwd=tmp_path).returncode == 0
    assert sorted(path.name for path in (tmp_path / "here").iterdir()) == ["north.toml", "simulated_clinical.csv"]
    again = command("new", "study", "--out", "here/north.toml", cwd=tmp_path)
    assert "exists already" in again.stderr
    assert (tmp_path / "here/north.toml").read_bytes() == ready_files()["site"].read_bytes()
    assert "Did you mean 'orn-densenet'?" in command("new", "orn-densnet", cwd=tmp_path).stderr
