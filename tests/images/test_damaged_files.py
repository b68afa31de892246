"""A damaged file is one patient's problem: never a wrong number, a hang or a traceback."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread, uid

import fedntcp
from fedntcp.synthetic.dicom_rt import DicomWriter
from images.exports import assert_measures, assert_no_dose, measure, resave, write_export

NAMES = ["RS.dcm", "RP.dcm", "RD.dcm"]


@pytest.fixture(scope="module", params=[False, True], ids=["implicit", "explicit with undefined lengths"])
def export(request, tmp_path_factory):
    folder = write_export(tmp_path_factory.mktemp("export"))
    for name in NAMES if request.param else ():
        resave(folder / name, uid.ExplicitVRLittleEndian, undefined_lengths=True)
    return folder, {name: (folder / name).read_bytes() for name in NAMES}


def with_change(export, name, change):
    folder, contents = export
    for each, content in contents.items():
        (folder / each).write_bytes(change(content) if each == name else content)
    return fedntcp.extract(folder, "Parotid_L", "Dmean")


@given(name=st.sampled_from(NAMES), kept=st.integers(0, 2000))
def test_a_file_that_was_cut_short_gives_the_right_value_or_a_problem(export, name, kept):
    whole = with_change(export, "", None)
    (row,) = with_change(export, name, lambda content: content[:kept]).to_dict("records")
    assert (row["problems"] and np.isnan(row["Parotid_L.Dmean"])) or [row] == whole.to_dict("records")


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@given(
    name=st.sampled_from(NAMES), changes=st.lists(st.tuples(st.integers(0, 2000), st.binary(min_size=1, max_size=4)))
)
def test_altered_bytes_give_a_value_or_a_named_cause(export, name, changes):
    def alter(content):
        content = bytearray(content)
        for at, replacement in changes:
            content[at % len(content) : at % len(content) + len(replacement)] = replacement
        return content

    table = with_change(export, name, alter)
    assert (table["Parotid_L.Dmean"].isna() == (table.problems != "")).all()
    assert not table.problems.str.contains("could not be processed").any()


COORDINATES = st.sampled_from([-9000, -20, -1e-4, 0, 1e-9, 3, 3.001, 20, 25, 9999, 1e12]) | st.integers(-30, 30)


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@given(
    outlines=st.lists(
        st.tuples(st.lists(st.tuples(COORDINATES, COORDINATES), max_size=6), COORDINATES, st.booleans()), max_size=4
    )
)
def test_any_contour_data_give_a_value_or_a_named_cause(export, outlines):
    folder, _ = export
    with_change(export, "", None)
    structures = dcmread(folder / "RS.dcm")
    for drawing in structures.ROIContourSequence:
        drawing.ContourSequence = drawing.ContourSequence[: len(outlines)]
        for contour, (points, z, tilted) in zip(drawing.ContourSequence, outlines, strict=False):
            contour.ContourData = [f"{value:g}" for x, y in points for value in (x, y, z + tilted * x)]
            contour.NumberOfContourPoints = len(points)
    structures.save_as(folder / "RS.dcm")
    (row,) = fedntcp.extract(folder, "Parotid_L", ["volume_cc", "Dmean", "cluster2_10"]).to_dict("records")
    assert row["problems"] or (row["Parotid_L.volume_cc"] > 0 and 0 <= row["Parotid_L.cluster2_10"] <= 1)
    assert "could not be processed" not in row["problems"]


def test_a_truncated_file_costs_only_its_patient(tmp_path):
    for name in ("a", "b"):
        write_export(tmp_path / name, writer=DicomWriter(name))
    (tmp_path / "a/RD.dcm").write_bytes((tmp_path / "a/RD.dcm").read_bytes()[:-2])
    first, second = fedntcp.extract(tmp_path).problems
    assert "RD.dcm cannot be read: it is cut short" in first
    assert second == ""


def test_a_lost_file_beside_a_patients_others_could_be_a_phase(tmp_path):
    (write_export(tmp_path) / "RD2.dcm").symlink_to(tmp_path / "gone")
    assert_no_dose(measure(tmp_path), "RD2.dcm cannot be read")


def test_other_files_and_link_loops_are_passed_over(tmp_path):
    write_export(tmp_path / "deep/er")
    (tmp_path / "deep/er/._RD.dcm").write_bytes(b"\0" * 200)
    (tmp_path / "deep/er/report.pdf").write_bytes(b"%PDF" * 200)
    (tmp_path / "deep/er/Thumbs.db").write_bytes(b"\x08\0" * 200)
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert_measures(measure(tmp_path))


@pytest.mark.parametrize(
    ("tail", "words"),
    [
        ((b"\x09\x30\x01\x10\xff\xff\xff\xff" + b"\xfe\xff\x00\xe0\xff\xff\xff\xff") * 5000, "nest deeper"),
        (b"\x09\x30\x01\x10\xff\xff\xff\xff\xfe\xff\x00\xe0\xff\xff\xff\xff" * 2 + b"\0" * 2**25, "elements"),
        (b"\0" * 2**20, "damaged"),
    ],
    ids=["deep", "endless", "zeros"],
)
def test_files_past_the_limits_on_structure_are_refused(tmp_path, tail, words):
    content = (write_export(tmp_path) / "RP.dcm").read_bytes()
    (tmp_path / "RP.dcm").write_bytes(content[: content.index(b"\x0a\x30\x02\x00")] + tail)
    assert_no_dose(measure(tmp_path), words)


def test_a_file_over_the_size_limit_is_refused_unread(tmp_path):
    with (write_export(tmp_path / "p") / "RD.dcm").open("r+b") as file:
        file.truncate(2**30 + 2)
    assert_no_dose(measure(tmp_path / "p", cache=tmp_path / "cache"), "limit of 1 GiB")
