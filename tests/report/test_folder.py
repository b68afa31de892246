"""Building a report again."""

import shutil

from federations import command
from fedntcp_server.report import write_report


def contents(out):
    paths = (out / "report.html", *out.glob("tables/*"), *out.glob("figures/*"))
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in paths}


def test_the_command_rebuilds_the_same_files_from_results_json_alone(two_sites, tmp_path):
    shutil.copy(two_sites.out / "results.json", tmp_path)
    assert command("report", tmp_path).returncode == 0
    assert contents(tmp_path) == contents(two_sites.out)


def test_stale_files_go_and_the_users_stay(two_sites, one_site, tmp_path, caplog):
    write_report(two_sites.results, tmp_path)
    own = {"figures/poster.svg": b"1", "tables/comparisons.csv": b"2", "figures/flow.svg": b"3"}
    for name, content in own.items():
        (tmp_path / name).write_bytes(content)
    write_report(one_site.results, tmp_path)
    own["figures/flow.kept-1.svg"] = own.pop("figures/flow.svg")
    assert contents(tmp_path) == contents(one_site.out) | own
    assert "flow.kept-1.svg" in caplog.text

    (tmp_path / "figures/flow.svg").write_bytes(b"4")
    write_report(one_site.results, tmp_path)
    assert contents(tmp_path) == contents(one_site.out) | own | {"figures/flow.kept-2.svg": b"4"}


def test_without_its_list_of_files_it_deletes_nothing(two_sites, one_site, tmp_path):
    write_report(two_sites.results, tmp_path)
    (tmp_path / ".report-files.json").write_text("damaged")
    write_report(one_site.results, tmp_path)
    kept = {path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert kept >= {*contents(two_sites.out).values(), *contents(one_site.out).values()}
