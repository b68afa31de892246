"""Workers, the cache, and the `extract` command."""

import csv
import functools
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fedntcp
from fedntcp.synthetic.dicom_rt import DicomWriter, save
from fedntcp_client.intake.dicom import elements
from fedntcp_client.intake.dicom.headers import read_header
from fedntcp_client.intake.exports.image_settings import ImageSettings
from fedntcp_client.intake.exports.sources import Sources
from fedntcp_client.intake.images import extraction
from fedntcp_client.intake.images.cache import open_cache
from fedntcp_client.intake.images.patient_features import FeatureRequest, measure_patient
from fedntcp_client.intake.images.workers import Failure, map_patients
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.variables.declarations import Predictor
from images.crashing import crash_on_p03
from images.exports import box, make_dose, write_export
from networks.heads import write_image

IDS = [f"p{number:02}" for number in range(18)]
MEAN = Predictor("Parotid_L.Dmean", "eqd2")


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    for number, name in enumerate(IDS):
        writer = DicomWriter(name)
        write_export(folder / name, writer=writer, RD=make_dose(1 + number / 47, writer=writer))
    return folder


def run_python(*arguments, cwd):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=False)


def test_a_crashed_worker_costs_only_its_patient():
    results = list(map_patients(crash_on_p03, 5, [Sources(name, "dicom") for name in IDS]))
    assert "crashed" in results[3].cause
    assert "ZeroDivisionError" in results[5].cause
    assert [result[:3] for result in results if not isinstance(result, Failure)] == IDS[:3] + IDS[4:5] + IDS[6:]


def test_a_script_needs_no_main_guard_and_nothing_is_written(cohort, tmp_path):
    before = sorted(cohort.rglob("*"))
    (tmp_path / "script.py").write_text(
        "import sys, fedntcp\n"
        "assert 'numpy' not in sys.modules\n"
        f"print(fedntcp.extract({str(cohort)!r}, physical=True)['Parotid_L.Dmean'].round(1).tolist())\n"
        "assert not {'numba', 'scipy', 'SimpleITK', 'pydicom'} & set(sys.modules)\n"
    )
    result = run_python("script.py", cwd=tmp_path)
    assert (result.stdout, result.stderr) == (f"{[47.0 + number for number in range(18)]}\n", "")
    assert sorted(cohort.rglob("*")) == before
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


@pytest.fixture
def run_cached(cohort, tmp_path, monkeypatch):
    """Gives the values of four patients, and those of them who were computed."""
    shutil.copytree(cohort, tmp_path / "images")

    def run(images="images", definition=None, settings=None, progress=None):
        computed = []

        @functools.wraps(measure_patient)
        def counting(request, sources):
            computed.append(sources.patient_id)
            return measure_patient(request, sources)

        monkeypatch.setattr(extraction, "measure_patient", counting)
        settings, folder = settings or ImageSettings(), tmp_path / "cache"
        export = extraction.discover_site(tmp_path / images, settings, folder)
        patients = extraction.choose_sources(export, settings, dict.fromkeys(IDS[:4]))
        request = FeatureRequest((MEAN,), definition or FeatureDefinition(), extraction.reading_of(settings))
        with open_cache(folder) as cache:
            results = dict(extraction.measure_patients(request, patients, cache, progress))
        return {name: result.values[0] for name, result in results.items()}, computed

    return run


def test_the_cache_follows_content_and_definition(run_cached, tmp_path):
    values, computed = run_cached()
    assert computed == IDS[:4]
    assert run_cached() == (values, [])
    shutil.copytree(tmp_path / "images", tmp_path / "moved")
    assert run_cached("moved") == (values, [])
    assert run_cached(definition=FeatureDefinition(alpha_beta_gy=10))[1] == IDS[:4]
    assert run_cached(settings=ImageSettings(roi_names={"Parotid_L": "Other"}))[1] == IDS[:4]
    (tmp_path / "table.csv").write_text("patient_id,fractions\nP02,20\n")
    assert run_cached(settings=ImageSettings(patients=tmp_path / "table.csv"))[1] == ["p02"]

    path = tmp_path / "images/p01/RD.dcm"
    before = path.stat()
    save(path.parent, RD=make_dose(0.5, writer=DicomWriter("p01")))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    changed, computed = run_cached()
    assert computed == ["p01"]
    assert changed["p01"] < values["p01"] / 2


def test_what_earlier_readers_found_is_not_used(run_cached, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("fedntcp_client.intake.images.cache._READER_VERSION", 1)
        run_cached()
    assert run_cached()[1] == IDS[:4]


def test_an_interrupted_run_resumes_and_a_damaged_cache_starts_afresh(run_cached, tmp_path):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_cached(progress=interrupt)
    values, computed = run_cached()
    assert computed == IDS[2:4]
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:5000])
    assert run_cached() == (values, IDS[:4])


def test_the_command_writes_what_the_function_returns(cohort, tmp_path):
    names = ["--structure", "Parotid_L", "--structure", "Heart", "--metric", "D30", "--metric", "clusters"]
    result = run_python(
        "-m", "fedntcp", "extract", cohort / "p00", cohort / "p01", "--out", "f.csv", *names, cwd=tmp_path
    )
    assert result.returncode == 0
    assert "2 patients, EQD2. 2 with empty values" in result.stdout
    expected = fedntcp.extract([cohort / "p00", cohort / "p01"], ["Parotid_L", "Heart"], ["D30", "clusters"])
    assert expected.shape == (2, 2 + 2 * 181)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "f.csv"), expected, check_dtype=False)


def test_a_rerun_on_unchanged_files_loads_no_numpy_and_any_change_is_seen(cohort, tmp_path):
    for name in IDS[:2]:
        shutil.copytree(cohort / name, tmp_path / name)
    (tmp_path / ".choices.csv").write_text("patient_id,fractions\np00,25\n")

    def run(*options):
        for path in tmp_path.rglob("*"):
            if path.stat().st_mtime > 10**9 and path.suffix in (".dcm", ".csv"):
                os.utime(path, (10**9, 10**9))
        command = ["-m", "fedntcp", "extract", ".", "--out", "f.csv", "--patients", ".choices.csv", *options]
        imports = run_python("-X", "importtime", *command, cwd=tmp_path).stderr
        return pd.read_csv(tmp_path / "f.csv")["Parotid_L.Dmean"].round().tolist(), "numpy" in imports

    assert [run("--physical") for _ in range(2)] == [([47, 48], True), ([47, 48], False)]
    assert run() == ([46, 47], True)
    (tmp_path / ".choices.csv").write_text("patient_id,fractions\np00,5 of 25\n")
    assert run("--physical") == ([9, 48], True)
    shutil.rmtree(tmp_path / "p01")
    assert run("--physical") == ([9], True)


def test_a_table_with_a_crashed_patient_is_not_kept(cohort, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fedntcp_client.intake.images.patient_features.Case", None)
        assert "could not be processed" in fedntcp.extract(cohort / "p00", cache=tmp_path).problems[0]
    assert fedntcp.extract(cohort / "p00", cache=tmp_path).problems[0] == ""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse a file name that is not Unicode")
def test_odd_text_stays_text(tmp_path):
    write_export(tmp_path / os.fsdecode(b"M\xfcller"), {"=ROI": box()}, writer=DicomWriter("=1+1"))
    result = run_python("-m", "fedntcp", "extract", ".", "--out", "f.csv", "--roi", "Parotid_L==ROI", cwd=tmp_path)
    (row,) = csv.DictReader((tmp_path / "f.csv").read_text().splitlines())
    assert (row["patient_id"], row["Parotid_L.volume_cc"], result.stderr) == ("'=1+1", "4.2", "")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere", "--out", "f.csv"], "nowhere: no such file"),
        (["empty", "--out", "f.csv"], "no DICOM-RT"),
        (["p", "--out", "f.csv", "--metric", "Dmen"], "Did you mean 'Dmean'"),
        (["p", "--out", "f.csv", "--structure", " "], "name is empty"),
        (["p", "--out", "f.csv", "--fractions", "0"], "from 1 to 100"),
        (["p", "--out", "f.csv", "--roi", "Parotid_L"], "give the structure and its ROI"),
        (["p", "--out", "f.csv", "--replace-contours"], "give a segmentation model"),
        (["p", "--out", "f.csv", "--contours", "empty"], "holds no model.toml"),
        (["p", "--out", "empty"], "is a folder"),
        (["p", "--out", "p/RD.dcm"], "written as CSV"),
        (["p", "--out", "clinical.csv"], "did not write"),
    ],
)
def test_bad_arguments_get_one_clear_error(tmp_path, monkeypatch, arguments, words):
    from fedntcp.main import main

    write_export(tmp_path / "p")
    (tmp_path / "empty").mkdir()
    (tmp_path / "clinical.csv").write_text("patient_id,age\np1,60\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["fedntcp", "extract", *arguments])
    with pytest.raises(SystemExit, match=words):
        main()
    assert not (tmp_path / "f.csv").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no mode bits")
def test_the_cache_and_a_state_folder_that_it_creates_are_private(cohort, tmp_path):
    assert extraction.discover_site(cohort, ImageSettings(), tmp_path / "state/features").patient_ids == IDS
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("state", "state/features")] == [0o700, 0o700]


def test_what_gets_no_row_is_named_also_when_the_cache_answers(tmp_path):
    export = tmp_path / "export"
    write_export(export / "whole")
    shutil.make_archive(export / "packed", "zip", export / "whole")
    save(export / "scan", CT=next(DicomWriter("scanned").ct_slices(np.zeros((2, 4, 4)), (0, 0, 0), (1, 1, 1))))
    write_image(export / "other" / "dose.mha", np.zeros((2, 2, 2)))
    write_image(export / "converted" / "ct.nii", np.zeros((2, 2, 2)))
    for path in export.rglob("*"):
        os.utime(path, (1e9, 1e9))  # a fresh file is never taken from the cache
    for _ in range(2):
        with pytest.warns(UserWarning, match="Passed over") as caught:
            assert len(fedntcp.extract(export, cache=tmp_path / "cache")) == 1
        scans, files = (str(warning.message) for warning in caught)
        assert "2 IDs with a CT" in scans and "'converted', 'scanned'" in scans
        assert "2 files" in files and "packed.zip" in files and "dose.mha" in files
    printed = run_python("-m", "fedntcp", "extract", export, "--out", "features.csv", cwd=tmp_path)
    assert (printed.returncode, printed.stderr.splitlines()) == (0, [scans, files])
    with pytest.raises(fedntcp.InputError, match=r"packed\.zip'\. Unpack"):
        fedntcp.extract(export / "packed.zip")


@pytest.mark.parametrize("step", ["headers._sop_class", "dose_files._scale_gy"])
def test_a_file_that_is_cut_short_while_it_is_read_does_not_kill_the_program(cohort, tmp_path, step):
    """As when an export is written again, or a network share drops."""
    shutil.copytree(cohort / "p00", tmp_path / "p00")
    (tmp_path / "script.py").write_text(
        "import pathlib, fedntcp\n"
        "from fedntcp_client.intake.dicom import dose_files, headers\n"
        f"def cutting(own, step={step}):\n"
        "    getattr(own, 'file', own).path.write_bytes(b'')\n"
        "    return step(own)\n"
        f"{step} = cutting\n"
        "print(fedntcp.extract('p00', physical=True)['Parotid_L.Dmean'].round(1).tolist())\n"
    )
    result = run_python("script.py", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "[nan]\n" if "headers" in step else "[47.0]\n")


def test_a_header_reads_the_same_wherever_its_first_piece_ends(cohort, monkeypatch):
    for path in map(str, (cohort / "p00").rglob("*.dcm")):
        monkeypatch.setattr(elements, "_HEADER_BYTES", 2**30)
        whole = read_header(path, with_digest=False)
        assert whole.kind != "damaged"
        for size in range(132, 1500, 2):
            monkeypatch.setattr(elements, "_HEADER_BYTES", size)
            assert read_header(path, with_digest=False) == whole
