"""Dose grids and file encodings, as planning systems write them."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels.encoders import RLELosslessEncoder

from fedntcp.synthetic.dicom_rt import item, save
from fedntcp_client.intake.dicom.dose_files import read_dose_gy, read_stored_dvhs
from images.exports import (
    WRITER,
    assert_measures,
    assert_no_dose,
    box,
    box_eqd2,
    circle,
    field,
    make_dose,
    measure,
    part_dose,
    plan_with_beams,
    resave,
    write_export,
)

ORIENTATIONS = {
    "HFS": ((1, 0, 0), (0, 1, 0)),
    "HFP": ((-1, 0, 0), (0, -1, 0)),
    "FFS": ((-1, 0, 0), (0, 1, 0)),
    "FFP": ((1, 0, 0), (0, -1, 0)),
    "HFDL": ((0, -1, 0), (1, 0, 0)),
    "HFDR": ((0, 1, 0), (-1, 0, 0)),
    "FFDL": ((0, 1, 0), (1, 0, 0)),
    "FFDR": ((0, -1, 0), (-1, 0, 0)),
    "sagittal": ((0, 1, 0), (0, 0, -1)),
    "oblique": ((0.96, 0.28, 0), (-0.2688, 0.9216, 0.28)),
}


@pytest.mark.parametrize("name", ORIENTATIONS)
def test_every_orientation_gives_the_same_features(tmp_path, name):
    along_row, along_column = ORIENTATIONS[name]
    rois = {"Parotid_L": box(np.arange(0.0, 19.0, 3.0), x=(10.07, 30.07))}
    metrics = ["volume_cc", "Dmean", "D30", "V48", "cluster1_47", "cluster3_48"]
    turned = measure(
        write_export(tmp_path / "a", rois, RD=make_dose(along_row=along_row, along_column=along_column, bits=32)),
        metrics=metrics,
    )
    assert_measures(turned, mean_gy=47.92)
    plain = measure(write_export(tmp_path / "b", rois, RD=make_dose(bits=32)), metrics=metrics)
    assert turned == pytest.approx(plain, abs=0.01)


@pytest.mark.parametrize("offsets", [np.arange(19) * -5.0, [0, 20, 30, 38, 41, 43, 50, 51, 60, 90]])
def test_frames_lie_at_their_offsets_whether_falling_or_uneven(tmp_path, offsets):
    rois = {"Parotid_L": box(np.arange(0.0, 19.0, 3.0))}
    assert_measures(measure(write_export(tmp_path, rois, RD=make_dose(offsets=offsets))), mean_gy=47.9)


def test_offsets_may_be_absolute_but_nothing_else(tmp_path):
    dose = make_dose()
    dose.GridFrameOffsetVector = (np.arange(19) * 5.0 - 45).tolist()
    assert_measures(measure(write_export(tmp_path, RD=dose)))
    dose.GridFrameOffsetVector = (np.arange(19) * 5.0 + 7).tolist()
    assert_no_dose(measure(write_export(tmp_path, RD=dose)), "GridFrameOffsetVector")


@pytest.mark.parametrize("bits", [16, 32])
def test_pixels_with_the_top_bit_set_are_not_negative(tmp_path, bits):
    dose = make_dose(bits=bits)
    assert dose.pixel_array.max() > 2 ** (bits - 1)
    write_export(tmp_path, RD=dose)
    assert read_dose_gy(tmp_path / "RD.dcm").values == pytest.approx(dose.pixel_array * dose.DoseGridScaling, rel=1e-6)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"DoseUnits": "RELATIVE"}, "relative dose units"),
        ({"DoseType": "ERROR"}, "No dose"),
        ({"DoseType": "EFFECTIVE"}, "may be EQD2 already"),
        ({"DoseGridScaling": None}, "DoseGridScaling"),
        ({"DoseGridScaling": 0.1}, "too high for Gy"),
        ({"DoseGridScaling": 0.00003}, "one session"),
        ({"PixelRepresentation": 1}, "is no dose"),
        ({"FrameOfReferenceUID": "1.2.3"}, "different frames of reference"),
        ({"NumberOfFrames": 1}, "single plane"),
        ({"Rows": 17}, "do not match"),
        ({"Rows": 15}, "do not match"),
        ({"Columns": 22}, "do not match"),
        ({"Rows": 60000, "Columns": 60000}, "over the limit"),
        ({"BitsAllocated": 8}, "8 bits"),
        ({"PixelSpacing": [0, 4]}, "pixel spacing"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "orientation"),
        ({"GridFrameOffsetVector": [0] * 19}, "neither rises nor falls"),
    ],
)
def test_a_dose_that_cannot_be_trusted_is_a_problem(tmp_path, changes, words):
    dose = make_dose()
    dose.update(changes)
    row = measure(write_export(tmp_path, RD=dose))
    assert_no_dose(row, words)
    assert row["volume_cc"] == pytest.approx(4.2)


@pytest.mark.parametrize("undefined_lengths", [False, True])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
    ],
)
def test_every_transfer_syntax(tmp_path, syntax, undefined_lengths):
    for path in write_export(tmp_path).iterdir():
        resave(path, syntax, undefined_lengths)
    assert_measures(measure(tmp_path))
    assert measure(tmp_path, physical=False)["problems"] == ""


@pytest.mark.parametrize("bits", [16, 32])
def test_a_run_length_encoded_dose(tmp_path, bits):
    dose = make_dose(bits=bits)
    frames = [RLELosslessEncoder.encode(dose, index=index, validate=False) for index in range(19)]
    assert_measures(measure(write_export(tmp_path, RD=compressed(dose, uid.RLELossless, frames))))


def compressed(dose, syntax, frames, fragments=1):
    dose.PixelData = encapsulate(list(map(bytes, frames)), fragments, has_bot=False)
    dose["PixelData"].VR, dose.file_meta.TransferSyntaxUID = "OB", syntax
    return dose


ENCODERS = {
    uid.JPEGLossless: lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, predictor=6, bitspersample=16),
    uid.JPEGLosslessSV1: lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, predictor=1, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEGLSNearLossless: lambda frame: imagecodecs.jpegls_encode(frame, level=2),
    uid.JPEG2000Lossless: lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k"),
    uid.HTJ2KLossless: lambda frame: imagecodecs.htj2k_encode(frame, reversible=True),
    uid.UID("1.2.840.10008.1.2.1.98"): lambda frame: frame.tobytes(),
}


@pytest.mark.parametrize("syntax", ENCODERS)
def test_a_compressed_dose_is_read_whole_or_not_at_all(tmp_path, syntax):
    frames = list(map(ENCODERS[syntax], make_dose().pixel_array))
    assert_measures(measure(write_export(tmp_path, RD=compressed(make_dose(), syntax, frames))))
    for damaged in (frames[:-1], [*frames[:-1], b"\0" * 40], [frame[: len(frame) // 2] for frame in frames]):
        row = measure(write_export(tmp_path, RD=compressed(make_dose(), syntax, damaged)))
        assert_no_dose(row, "RD.dcm cannot be decoded")


def test_frames_in_several_fragments_and_of_more_than_16_bits(tmp_path):
    dose = make_dose(bits=32)
    frames = [imagecodecs.jpeg2k_encode(frame >> 8, codecformat="j2k", bitspersample=24) for frame in dose.pixel_array]
    dose.update({"BitsStored": 24, "HighBit": 23, "DoseGridScaling": f"{256 * dose.DoseGridScaling:.8e}"})
    assert_measures(measure(write_export(tmp_path, RD=compressed(dose, uid.JPEG2000Lossless, frames, fragments=2))))


@pytest.mark.parametrize("spare", [b"\0\0", b"\xff" * 64, b"\0" * 4096, b"\0" * (19 * 23 * 2), b"\1" * (19 * 16 * 2)])
def test_spare_bytes_after_the_pixels_are_padding(tmp_path, spare):
    dose = make_dose()
    dose.PixelData += spare
    assert_measures(measure(write_export(tmp_path, RD=dose)))


@pytest.mark.parametrize("changes", [{"Rows": 15}, {"Columns": 22}, {"Rows": 15, "Columns": 22}, {"BitsAllocated": 16}])
def test_the_zeros_that_end_a_dose_are_no_padding_for_a_wrong_header(tmp_path, changes):
    dose = make_dose(bits=32)
    dose.PixelData = (dose.pixel_array * (np.arange(19) < 9)[:, None, None]).astype("<u4").tobytes()
    dose.update(changes)
    assert_no_dose(measure(write_export(tmp_path, RD=dose)), "do not match")


def write_planes(folder, z_mm, share=1.0, label="Dose", **attributes):
    """Each plane has a scaling of its own, and those below -20 mm hold zeros. The names do not follow the positions."""
    y, x = np.ix_(np.arange(16) * 6.0 - 45, np.arange(23) * 4.0 - 44)
    for number, z in enumerate(z_mm):
        plane = WRITER.dose(share * field(x, y, z)[None] * (z > -20), (-44, -45, z), (5, 6, 4), label=f"{label} {z}")
        plane.update({"SeriesInstanceUID": WRITER.uid_of(label), **attributes})
        save(folder, **{f"{label}{number * 7 % 19}": plane})
    return folder


EVEN_MM = np.arange(-30, 31, 5.0)


@pytest.mark.parametrize(
    ("z_mm", "attributes"),
    [
        (EVEN_MM, {}),
        (EVEN_MM, {"NumberOfFrames": None, "GridFrameOffsetVector": None}),
        (EVEN_MM, {"SOPInstanceUID": "1.2.3"}),
        ([-25, -20, -15, -10, -8, -6, -4, -2, 0, 5, 10, 15], {}),
    ],
)
def test_a_dose_stored_as_a_file_a_slice(tmp_path, z_mm, attributes):
    write_planes(write_export(tmp_path, RD=None), z_mm, **attributes)
    write_planes(tmp_path / "copy", z_mm, **attributes)
    assert_measures(measure(tmp_path, physical=False), mean_gy=box_eqd2(1, 25))


def test_beams_stored_as_a_file_a_slice_are_added(tmp_path):
    write_export(tmp_path, RD=None, RP=plan_with_beams((25, [1, 2])))
    for beam, share in ((1, 0.4), (2, 0.6)):
        plans = part_dose(1, "BEAM", beams=[beam]).ReferencedRTPlanSequence
        write_planes(tmp_path, EVEN_MM, share, f"B{beam}-", DoseSummationType="BEAM", ReferencedRTPlanSequence=plans)
    assert_measures(measure(tmp_path))


def test_planes_that_are_missing_doubled_or_unlike_are_a_problem(tmp_path):
    write_planes(write_export(tmp_path, RD=None), np.delete(EVEN_MM, 6))
    assert_no_dose(measure(tmp_path), "gap of 10 mm")
    write_planes(tmp_path / "lost", [0], PixelSpacing=[3, 3])
    assert_no_dose(measure(tmp_path), "different grids")
    write_planes(tmp_path / "lost", [0])
    assert_measures(measure(tmp_path))
    write_planes(tmp_path, EVEN_MM, 0.9, "Recalculated")
    assert_no_dose(measure(tmp_path), "2 plans or doses")


def test_files_without_preamble_file_meta_or_suffix(tmp_path):
    for path in list(write_export(tmp_path).iterdir()):
        dataset = pydicom.dcmread(path)
        dataset.preamble = None
        del dataset.file_meta
        dataset.save_as(path.with_suffix(""), implicit_vr=True)
        path.unlink()
    assert_measures(measure(tmp_path))


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_a_contour_too_long_for_its_vr_arrives_as_un(tmp_path):
    write_export(tmp_path, {"Parotid_L": [circle(z, 10, points=3700) for z in (-3, 0, 3)]})
    resave(tmp_path / "RS.dcm", uid.ExplicitVRLittleEndian)
    assert b"\x06\x30\x50\x00UN" in (tmp_path / "RS.dcm").read_bytes()
    assert_measures(measure(tmp_path), volume_cc=np.pi * 0.9)


def test_a_sequence_may_arrive_as_un(tmp_path):
    path = write_export(tmp_path) / "RS.dcm"
    implicit = pydicom.dcmread(path).get_item("ROIContourSequence").value
    resave(path, uid.ExplicitVRLittleEndian)
    content = path.read_bytes()
    start = content[: content.index(b"\x06\x30\x39\x00SQ")] + b"\x06\x30\x39\x00UN\0\0"
    for value in (len(implicit).to_bytes(4, "little") + implicit, b"\xff" * 4 + implicit + b"\xfe\xff\xdd\xe0\0\0\0\0"):
        path.write_bytes(start + value)
        assert_measures(measure(tmp_path))


@pytest.mark.parametrize(("charset", "name"), [("ISO_IR 100", "Ohrspeicheldrüse li"), ("ISO_IR 144", "Околоушная_L")])
def test_names_are_decoded_by_the_character_set(tmp_path, charset, name):
    structures = WRITER.structure_set({name: box()})
    structures.SpecificCharacterSet = charset
    assert_measures(measure(write_export(tmp_path, RS=structures)))


@pytest.mark.parametrize(("kind", "volumes"), [("CUMULATIVE", [8, 6, 2]), ("DIFFERENTIAL", [2, 4, 2])])
def test_the_scaling_of_a_stored_dvh_applies_to_its_doses(tmp_path, kind, volumes):
    dose = make_dose()
    data = [number for volume in volumes for number in (100, volume)]
    roi = [item(ReferencedROINumber=1)]
    dose.DVHSequence = [
        item(DVHReferencedROISequence=roi, DVHType=kind, DoseUnits="GY", DVHDoseScaling=0.1, DVHData=data)
    ]
    dose_gy, percent = read_stored_dvhs(write_export(tmp_path, RD=dose) / "RD.dcm")[1]
    assert (dose_gy.tolist(), percent.tolist()) == ([0, 10, 20, 30], [100, 75, 25, 0])
