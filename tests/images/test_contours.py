"""Structure sets: holes, gaps, specks and the rest of what people draw."""

import numpy as np
import pytest
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from scipy.spatial.transform import Rotation

from fedntcp.synthetic.dicom_rt import item
from images.exports import (
    PLANES,
    WRITER,
    assert_measures,
    assert_no_dose,
    box,
    circle,
    field,
    make_dose,
    measure,
    rectangle,
    right_box,
    write_export,
)


def measure_contours(folder, contours, others=None, **options):
    return measure(write_export(folder, {"Parotid_L": contours} | (others or {})), **options)


@pytest.mark.parametrize("kind", ["CLOSED_PLANAR", "CLOSEDPLANAR_XOR"])
def test_a_nested_contour_is_a_hole_of_its_exact_size(tmp_path, kind):
    structures = WRITER.structure_set({"Parotid_L": box() + box(x=(15, 25), y=(2.5, 7.5))})
    for contour in structures.ROIContourSequence[0].ContourSequence:
        contour.ContourGeometricType = kind
    assert measure(write_export(tmp_path, RS=structures))["volume_cc"] == pytest.approx(3.15, rel=0.005)


def test_a_keyhole_contour_has_a_hole(tmp_path):
    rings = [np.vstack([circle(z, 12), circle(z, 12)[:1], circle(z, 6)[:1], circle(z, 6)[::-1]]) for z in PLANES]
    assert_measures(measure_contours(tmp_path, rings), volume_cc=np.pi * (144 - 36) * 0.021)


def test_a_contour_that_crosses_itself_keeps_both_lobes(tmp_path):
    assert_measures(measure_contours(tmp_path, [contour[[0, 2, 1, 3]] for contour in box()]), volume_cc=2.1)


def test_order_direction_and_repeats_change_nothing(tmp_path):
    contours = [contour[::-1] for contour in box()[::2]] + box()[1::2] * 2
    assert_measures(measure_contours(tmp_path, contours))


def test_points_lines_specks_and_open_contours_change_nothing(tmp_path):
    litter = [rectangle(0)[:1], rectangle(12)[:2], rectangle(15, y=(3, 3)), circle(3, 0.01), circle(4.4, 0.02)]
    structures = WRITER.structure_set({"Parotid_L": box() + litter + [rectangle(0, x=(12, 20))]})
    structures.ROIContourSequence[0].ContourSequence[-1].ContourGeometricType = "OPEN_PLANAR"
    assert_measures(measure(write_export(tmp_path, RS=structures)))


def with_types(contours, *kinds):
    structures = WRITER.structure_set({"Parotid_L": contours})
    for index, contour in enumerate(structures.ROIContourSequence[0].ContourSequence):
        contour.ContourGeometricType = kinds[index % len(kinds)]
    return structures


@pytest.mark.parametrize("kinds", [("CLOSED_PLANAR", "INTERPOLATED_PLANAR"), ("INTERPOLATED_PLANAR",)])
def test_interpolated_contours_count(tmp_path, kinds):
    assert_measures(measure(write_export(tmp_path, RS=with_types(box(), *kinds))))


@pytest.mark.parametrize("kind", ["OPEN_PLANAR", "OPEN_NONPLANAR", "SPLINE", ""])
@pytest.mark.parametrize("closed", [0, 1, 6])
def test_an_outline_of_another_type_is_not_dropped(tmp_path, kind, closed):
    structures = with_types(box(), *["CLOSED_PLANAR"] * closed, kind)
    assert_no_dose(measure(write_export(tmp_path, RS=structures)), kind or "without a type", "Close or delete")


@pytest.mark.parametrize(
    ("contours", "area_mm2"),
    [
        (box(x=(10, 24)) + box(x=(16, 30)), 200),
        (box(x=(10, 20)) + box(x=(15, 25)) + box(x=(18, 30)), 200),
        (box() + [np.roll(contour, 1, axis=0)[::-1] for contour in box()], 200),
        (box(x=(10, 29.5)) + box(x=(10.5, 30)), 200),
        (box() + box(x=(10.2, 29.8), y=(0.2, 9.8)), 200 - 19.6 * 9.6),
        (box(x=(10, 26)) + box(x=(24, 30)) + box(x=(17, 23), y=(2.5, 7.5)), 170),
        (box() + box(x=(15, 22), y=(2.5, 7.5)) + box(x=(18, 25), y=(2.5, 7.5)), 150),
        (box() + box(x=(12, 28), y=(1, 9)) + box(x=(15, 25), y=(2.5, 7.5)), 122),
        (box() + box(x=(15, 25), y=(2.5, 7.5)) + [contour[::-1] for contour in box()], 150),
    ],
)
def test_contours_that_overlap_in_part_are_joined_and_holes_stay(tmp_path, contours, area_mm2):
    row = measure_contours(tmp_path, contours)
    assert row["volume_cc"] == pytest.approx(area_mm2 * 0.021, abs=0.03)
    assert (row["Dmean"], row["problems"]) == (pytest.approx(47, abs=0.02), "")


def test_overlapping_discs_equal_a_count_of_points(tmp_path):
    rng = np.random.default_rng(0)
    x, y = np.meshgrid(np.arange(0, 40, 0.05), np.arange(-15, 25, 0.05))
    for _ in range(10):
        centres = rng.uniform((10, -5), (30, 15), (5, 2))
        inside = np.any([np.hypot(x - own[0], y - own[1]) < 7 for own in centres], axis=0)
        row = measure_contours(tmp_path, [circle(z, 7, own) for z in PLANES for own in centres])
        assert_measures(row, inside.sum() * 0.05**2 * 0.021, field(x, y, 0)[inside].mean())


def test_an_overlap_that_is_typed_xor_is_left_out(tmp_path):
    structures = with_types(box(x=(10, 24)) + box(x=(16, 30)), "CLOSEDPLANAR_XOR")
    assert_measures(measure(write_export(tmp_path, RS=structures)), volume_cc=2.52)


@pytest.mark.parametrize(
    "contours",
    [
        box() + box(x=(21, 31), y=(2, 8)),
        box() + box(x=(11, 30.1), y=(0.4, 9.6)),
        box(x=(10, 24)) + box(x=(16, 30)) + box(x=(18, 22), y=(2, 8)),
    ],
)
def test_a_contour_that_could_be_a_hole_or_a_part_is_a_problem(tmp_path, contours):
    assert_no_dose(measure_contours(tmp_path, contours), "overlap on one plane")


def test_rounding_in_the_planes_is_no_gap(tmp_path):
    contours = box(PLANES + np.resize([0.004, -0.003], 7), x=(10, 19)) + box(PLANES + 0.01, x=(21, 30))
    assert_measures(measure_contours(tmp_path, contours), volume_cc=3.78)


@pytest.mark.parametrize("planes", [[-9, -6, -3, 3, 6, 9], [-21, -18, 18, 21], [-15, -3, 0, 3, 15]])
@pytest.mark.parametrize("others", [{}, {"Body": box(np.arange(-30, 31, 3), x=(-40, 40))}])
def test_a_skipped_slice_is_a_gap(tmp_path, planes, others):
    assert_measures(measure_contours(tmp_path, box(planes), others), volume_cc=0.6 * len(planes))


def test_mixed_slice_thicknesses_are_no_gaps(tmp_path):
    row = measure_contours(tmp_path, box([-10, -8, -6, -4, -2, 0, 5, 10, 15]))
    assert_measures(row, volume_cc=0.2 * 28.5, mean_gy=field(20, 5, 3.25))


def test_one_plane_takes_its_thickness_from_other_rois_or_is_a_problem(tmp_path):
    assert_measures(measure_contours(tmp_path, box([0]), {"Other": box()}), volume_cc=0.6)
    row = measure_contours(tmp_path, box([0]))
    assert_no_dose(row, "thickness")
    assert np.isnan(row["volume_cc"])


@pytest.mark.parametrize("degrees", [(12, 0, 0), (5, -20, 30), (90, 0, 0), (0, 90, 0)])
def test_contours_in_tilted_planes(tmp_path, degrees):
    turn, centre = Rotation.from_euler("xyz", degrees, degrees=True), np.array([20, 5, 0])
    assert_measures(measure_contours(tmp_path, [turn.apply(contour - centre) + centre for contour in box()]))


def test_contours_that_are_not_parallel_are_a_problem(tmp_path):
    contours = box()
    contours[2][:2, 2] += 2
    assert_no_dose(measure_contours(tmp_path, contours), "parallel planes")


def test_an_roi_far_smaller_than_a_voxel_on_a_voxel_boundary(tmp_path):
    metrics = ["volume_cc", "Dmean", "D1", "D50", "D97", "D99", "D100"]
    row = measure_contours(tmp_path, box([-1, 0, 1], x=(17.9, 18.1), y=(-0.1, 0.1)), metrics=metrics)
    assert_measures(row, volume_cc=0.00012, mean_gy=field(18, 0, 0))
    assert 45.6 > row["D1"] >= row["D50"] >= row["D97"] >= row["D99"] >= row["D100"] > 45.2


def test_an_organ_that_leaves_the_dose_grid_has_a_volume_and_no_dose(tmp_path):
    row = measure_contours(tmp_path, box(x=(31, 51)))
    assert_no_dose(row, "outside the dose grid", "25.")
    assert row["volume_cc"] == pytest.approx(4.2)


def test_rois_are_joined_by_number_and_named_by_roi_name(tmp_path):
    structures = WRITER.structure_set({"Parotid_R": right_box(), "Mandible": [], "Parotid_L": box()})
    for number, roi, drawing in zip(
        (70, 3, 41), structures.StructureSetROISequence, structures.ROIContourSequence, strict=True
    ):
        roi.ROINumber = drawing.ReferencedROINumber = number
    structures.ROIContourSequence = structures.ROIContourSequence[::-2]
    structures.RTROIObservationsSequence = [item(ReferencedROINumber=70, ROIObservationLabel="Parotid_L")]
    write_export(tmp_path, RS=structures)
    assert_measures(measure(tmp_path))
    assert_no_dose(measure(tmp_path, "Bone_Mandible"), "'Mandible' is empty")


def test_image_references_are_not_needed_to_place_a_contour(tmp_path):
    structures = WRITER.structure_set({"Parotid_L": box()})
    for contour in structures.ROIContourSequence[0].ContourSequence:
        contour.ContourImageSequence = [item(ReferencedSOPInstanceUID="1.2.3")]
    assert_measures(measure(write_export(tmp_path, RS=structures)))


def with_first_contour(text):
    structures = WRITER.structure_set({"Parotid_L": box()})
    raw, tag = (text + " " * (len(text) % 2)).encode(), Tag("ContourData")
    structures.ROIContourSequence[0].ContourSequence[0][tag] = RawDataElement(tag, None, len(raw), raw, 0, True, True)
    return structures


def test_coordinates_in_every_spelling(tmp_path):
    text = r"10.00000000000000000001\.0\-9.\+30\ 0 \-9e0\3.0E+01\010\-9\10\10\-9"
    assert_measures(measure(write_export(tmp_path, RS=with_first_contour(text))))


@pytest.mark.parametrize(
    "text",
    [
        r"10\0\-9\30\0\-9\30\10\-9",
        r"10,5\0\-9\30\0\-9\30\10\-9\10\10",
        r"nan\0\-9\30\0\-9\30\10\-9\10\10\-9",
        r"1e9\0\-9\30\0\-9\30\10\-9\10\10\-9",
    ],
)
def test_damaged_coordinates_are_a_problem(tmp_path, text):
    assert_no_dose(measure(write_export(tmp_path, RS=with_first_contour(text))), "RS.dcm cannot be read")


def test_an_roi_in_another_frame_or_with_a_shared_number_is_a_problem(tmp_path):
    structures = WRITER.structure_set({"Parotid_L": box(), "Other": box()})
    structures.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = "1.2.3"
    assert_no_dose(measure(write_export(tmp_path, RS=structures)), "another frame of reference")
    structures.StructureSetROISequence[0].ROINumber = 2
    assert_no_dose(measure(write_export(tmp_path, RS=structures), "Other"), "two of its ROIs")


def test_a_scribble_over_the_limit_is_refused(tmp_path):
    zigzag = np.column_stack([np.linspace(10, 11, 30_000), np.resize([-40, 40], 30_000), np.zeros(30_000)])
    assert_no_dose(measure_contours(tmp_path, [zigzag, *box()]), "too intricate")


def test_uniform_dose_gives_exact_metrics(tmp_path):
    dose = make_dose()
    dose.PixelData, dose.DoseGridScaling = np.full(dose.pixel_array.shape, 20000, "<u2").tobytes(), 0.001
    expected = {"Dmean": 20, "Dmin": 20, "D2cc": 20, "V20": 100, "V20.01": 0, "cluster1_19": 1, "cluster1_20": 0}
    row = measure(write_export(tmp_path, RD=dose), metrics=[*expected, "D5cc"])
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert np.isnan(row["D5cc"])
    assert "4.20 cc is less than 5 cc" in row["problems"]


@pytest.mark.parametrize("closes", [0, 1])
def test_a_contour_that_goes_round_twice_does_not_cancel_itself(tmp_path, closes):
    contours = [np.vstack([own, own, own[:closes]]) for own in box()[:3]] + box()[3:]
    assert_measures(measure_contours(tmp_path, contours))


@pytest.mark.parametrize("shift_mm", [0.1, 0.25])
@pytest.mark.parametrize(
    ("second", "area_mm2"), [({}, 200), ({"x": (22, 40)}, 300), ({"x": (15, 20), "y": (3, 7)}, 180)]
)
def test_contours_of_one_slice_whose_z_was_rounded_differently_are_one_plane(tmp_path, shift_mm, second, area_mm2):
    row = measure_contours(tmp_path, box() + box(PLANES + shift_mm, **second))
    assert row["volume_cc"] == pytest.approx(area_mm2 * 0.021, rel=0.005)


def test_very_thin_slices_stay_apart(tmp_path):
    assert_measures(measure_contours(tmp_path, box([*np.arange(-3, -1, 0.2), *np.arange(1.2, 3.1, 0.2)])), 0.8)


def test_an_open_outline_between_two_closed_ones_is_not_dropped(tmp_path):
    pieces = [rectangle(z, x=x) for z in PLANES for x in ((10, 14), (26, 30), (15, 25))]
    structures = with_types(pieces, "CLOSED_PLANAR", "CLOSED_PLANAR", "OPEN_PLANAR")
    assert_no_dose(measure(write_export(tmp_path, RS=structures)), "OPEN_PLANAR", "Close or delete")
