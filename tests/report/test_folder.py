"""Building a report again."""

import shutil
import subprocess
import sys

import pytest
from PIL import Image

from federations import command
from fedntcp_server.report import write_report
from report.reports import Report


def contents(out):
    paths = (out / "report.html", *out.glob("tables/*"), *out.glob("figures/*"))
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in paths if path.suffix != ".docx"}  # dated


def test_the_command_rebuilds_the_same_files_from_results_json_alone(two_sites, tmp_path):
    shutil.copy(two_sites.out / "results.json", tmp_path)
    assert command("report", tmp_path).returncode == 0
    assert contents(tmp_path) == contents(two_sites.out)


def formats(out):
    found = {}
    for path in out.glob("figures/*"):
        found.setdefault(path.stem, set()).add(path.suffix)
    return found


def test_the_main_figures_come_in_three_formats_and_the_others_on_demand(two_sites, tmp_path):
    three = {".svg", ".pdf", ".png"}
    main = {name for name, own in formats(two_sites.out).items() if own == three}
    assert main == {"flow", "dose-response", "calibration", "curves", "forest-full"} < set(formats(two_sites.out))
    with Image.open(two_sites.out / "figures" / "curves.png") as picture:
        assert picture.info["dpi"] == pytest.approx((300, 300), abs=0.01)
        assert picture.width / 300 * 25.4 == pytest.approx(180, abs=1)
    shutil.copy(two_sites.out / "results.json", tmp_path)
    assert command("report", tmp_path, "--all-figures").returncode == 0
    assert formats(tmp_path) == dict.fromkeys(formats(two_sites.out), three)
    assert b"/FontFile2" in (tmp_path / "figures" / "flow.pdf").read_bytes()


def test_a_large_study_names_the_figures_that_it_has_not_drawn(twenty_sites, tmp_path, monkeypatch):
    monkeypatch.setattr("fedntcp_server.report.page.OPTIONAL_PLOTS", 60)
    report = Report.of_results(twenty_sites.results, tmp_path, "usual")
    waiting = [own.text for own in report.page.all("figure") if not list(own.all("svg"))]
    assert waiting and all("fedntcp report --all-figures" in text and "“small”" in text for text in waiting)


def test_a_report_without_figures_does_not_load_matplotlib(one_site, tmp_path):
    code = (
        "import sys, pathlib, fedntcp_server.report as report, fedntcp_server.outputs.results_folder as folder\n"
        "report.write_report(folder.read_results(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2]), 'none')\n"
        "sys.exit('matplotlib' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, one_site.out, tmp_path], check=True)
    assert (tmp_path / "report.html").exists() and not (tmp_path / "figures").exists()


def test_stale_files_go_and_the_users_stay(two_sites, one_site, tmp_path, caplog):
    shutil.copytree(two_sites.out, tmp_path, dirs_exist_ok=True)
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
    shutil.copytree(two_sites.out, tmp_path, dirs_exist_ok=True)
    (tmp_path / ".report-files.json").write_text("damaged")
    write_report(one_site.results, tmp_path)
    kept = {path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert kept >= {*contents(two_sites.out).values(), *contents(one_site.out).values()}
