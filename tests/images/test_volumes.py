"""NIfTI and NRRD folders, and CT."""

import copy
import gzip
import struct

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from fedntcp.synthetic.dicom_rt import item, save
from fedntcp_client.intake.exports.patient_table import PatientChoices
from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_client.intake.images.case import Case, Reading
from fedntcp_client.intake.images.discovery import discover
from fedntcp_client.intake.images.volumes import Volume
from fedntcp_common.dosimetry.geometry import Grid
from fedntcp_common.dosimetry.problems import NotComputable
from images.exports import WRITER, assert_measures, assert_no_dose, box, choices, field, measure, write_export


def in_box(x, y, z):
    return ((abs(x - 20) < 10) & (abs(y - 5) < 5) & (abs(z) < 10.5)).astype(np.uint8)


def two_labels(x, y, z):
    return 2 * in_box(x, y, z) + in_box(-x, y, z)


def write_volume(path, values_at, spacing=(1.0, 2.5, 3.0), size=(80, 20, 15), orientation="LPS", fields=None):
    axes = [(np.arange(n) - (n - 1) / 2) * step for n, step in zip(size, spacing, strict=True)]
    values = values_at(*np.meshgrid(*axes[::-1], indexing="ij")[::-1])
    image = sitk.GetImageFromArray(values, isVector=values.ndim == 4)
    image.SetSpacing(spacing)
    image.SetOrigin([axis[0] for axis in axes])
    if orientation != "LPS":
        image = sitk.DICOMOrient(image, orientation)
    for key, value in (fields or {}).items():
        image.SetMetaData(key, value)
    path.parent.mkdir(exist_ok=True, parents=True)
    sitk.WriteImage(image, path)


@pytest.fixture
def patient(tmp_path):
    write_volume(tmp_path / "p1" / "dose.nii.gz", field, (4.0, 5.0, 3.0), (24, 12, 14), "RAS")
    return tmp_path / "p1"


@pytest.mark.parametrize(
    ("name", "orientation", "scale"),
    [
        ("Parotid_L.nii.gz", "LPS", 1),
        ("p1_Parotid_L.nii.gz", "LPI", 1),
        ("masks/mask_Lt-Parotid.nii", "ASL", 255),
        ("Segmentation-Parotid_L-label.nrrd", "RAI", 3),
    ],
)
def test_a_mask_on_another_grid_than_the_dose(patient, name, orientation, scale):
    write_volume(patient / name, lambda *at: scale * in_box(*at), orientation=orientation)
    row = measure([patient, patient / "dose.nii.gz"])
    assert_measures(row)
    assert row["patient_id"] == "p1"
    assert_no_dose(measure(patient, physical=False), "number of fractions")


def test_a_fractional_mask_gives_partial_volumes(patient):
    write_volume(patient / "Parotid_L.nrrd", lambda *at: in_box(*at) * 0.5)
    assert_measures(measure(patient), volume_cc=2.1)


def test_a_label_map_is_never_taken_for_one_organ(patient):
    write_volume(patient / "Parotid_L.nii.gz", two_labels)
    assert_no_dose(measure(patient), "no single mask", "'Parotid_L:2'")
    assert_measures(measure(patient, roi_names={"Parotid_L": "Parotid_L:2"}))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "labels.txt",
            '# ITK-SnAP\n 0 0 0 0 0 0 0 "Clear Label"\n 1 255 0 0 1 1 1 "R parotid"\n 2 0 9 0 0.5 1 1 "L parotid"\n',
        ),
        ("seg_ColorTable.ctbl", "# Color table\n0 Background 0 0 0 0\n1 Parotid_R 1 2 3 255\n2 Parotid_L 1 2 3 255\n"),
    ],
)
def test_a_label_table_names_the_labels(patient, name, text):
    write_volume(patient / "seg.nii.gz", two_labels)
    (patient / name).write_text(text)
    assert_measures(measure(patient))
    assert_measures(measure(patient, "Parotid_R"), mean_gy=35)


def test_a_slicer_segmentation_with_overlapping_layers(patient):
    fields = {}
    for n, (name, label, layer) in enumerate([("PTV", 1, 0), ("Rt Parotid", 1, 1), ("Lt Parotid", 2, 1)]):
        fields |= {f"Segment{n}_Name": name, f"Segment{n}_LabelValue": str(label), f"Segment{n}_Layer": str(layer)}

    def layers(x, y, z):
        return np.stack([in_box(x + 5, y, z), two_labels(x, y, z)], axis=-1)

    write_volume(patient / "Segmentation.seg.nrrd", layers, fields=fields)
    assert_measures(measure(patient))
    assert_measures(measure(patient, "PTV"), mean_gy=45.5)


def test_a_normalised_dose_is_no_dose_in_gy(patient):
    write_volume(patient / "Parotid_L.nii.gz", in_box)
    write_volume(patient / "dose.nii.gz", lambda *at: field(*at) / 70)
    assert_no_dose(measure(patient), "normalised")


def test_cgy_is_noticed_and_must_be_declared(patient):
    write_volume(patient / "Parotid_L.nii.gz", in_box)
    assert_no_dose(measure(patient, dose_unit="cGy"), "looks like Gy")
    write_volume(patient / "dose.nii.gz", lambda *at: 100 * field(*at))
    assert_no_dose(measure(patient), "too high for Gy", "cGy")
    assert_measures(measure(patient, dose_unit="cGy"))


def test_several_doses_are_chosen_or_added_by_the_site(patient):
    write_volume(patient / "Parotid_L.nii.gz", in_box)
    write_volume(patient / "dose_boost.nrrd", lambda *at: field(*at) / 2)
    write_volume(patient / "dose_EQD2.nrrd", field)
    assert_no_dose(measure(patient), "'dose.nii.gz'", "'dose_boost.nrrd'")
    assert_measures(measure(patient, patients=choices(patient, plan="dose + dose_boost")), mean_gy=70.5)
    assert_no_dose(measure(patient, patients=choices(patient, plan="dose_EQD2")), "converted dose")


def test_empty_masks_and_rival_folders_are_problems(patient):
    write_volume(patient / "Parotid_L.nii.gz", lambda *at: 0 * in_box(*at))
    assert_no_dose(measure(patient), "is empty")
    write_volume(patient.parent / "old" / "p1" / "dose.nii", field)
    assert_no_dose(measure(patient.parent), "more than one place")


@pytest.mark.parametrize("name", ["dose.nii", "dose.nii.gz", "dose.nrrd"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.6, 0.999])
def test_a_volume_that_was_cut_short_is_a_problem(tmp_path, name, kept):
    write_volume(tmp_path / "Parotid_L.nii.gz", in_box)
    write_volume(tmp_path / name, field)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * kept)])
    assert_no_dose(measure(tmp_path), f"{name} cannot be read")


@pytest.mark.parametrize("name", ["dose.nii.gz", "dose.nrrd"])
def test_a_hole_in_the_dose_is_never_zero(tmp_path, name):
    write_volume(tmp_path / "Parotid_L.nii.gz", in_box)
    write_volume(tmp_path / name, lambda x, y, z: np.where(x > 20, np.nan, 50))
    assert_no_dose(measure(tmp_path), "not numbers")


def test_a_grid_over_the_limit_is_refused_from_its_header(patient):
    header = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2000 2000 2000\nencoding: gzip\n\n"
    (patient / "Parotid_L.nrrd").write_text(header)
    assert_no_dose(measure(patient), "over the limit")


CT_Z_MM = [-21, -15, -9, -6, -3, 0, 3, 6, 9, 15, 21]


def write_ct(folder, series="1.2.9", tilt=0.0, compress=None):
    """Feet first, with instance numbers that run against the positions. HU = 10 (x + 2 y + 3 z), within rounding."""
    along_column = np.array([0, np.cos(tilt), np.sin(tilt)])
    for number, z in enumerate(CT_Z_MM):
        origin = np.array([15.0, 0, z]) - 15 * along_column
        points = origin + np.arange(16)[:, None, None] * 2 * along_column + np.arange(31)[:, None] * [-1, 0, 0]
        ct = WRITER.dose(np.ones((1, 16, 31)), origin, (1, 2, 1), label=f"{series} {z}")
        for keyword in [k for k in ct.dir() if k.startswith(("Dose", "Grid", "Referenced", "NumberOfFr", "FrameInc"))]:
            delattr(ct, keyword)
        ct.update({"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesInstanceUID": series})
        ct.update({"InstanceNumber": number * 7 % 11, "RescaleSlope": 2, "RescaleIntercept": -2000})
        ct.ImageOrientationPatient = [-1, 0, 0, *along_column.round(8)]
        ct.PixelData = np.rint((10 * points @ [1, 2, 3] + 2000) / 2).astype("<u2").tobytes()
        if compress == "RLE":
            ct.compress(uid.RLELossless)
        save(folder, **{f"{series}-{ct.InstanceNumber}": ct})
        if compress in ("JPEG", "JPEG2000"):
            recompress(folder / f"{series}-{ct.InstanceNumber}.dcm", ct, compress)


def recompress(path, ct, codec):
    writer = sitk.ImageFileWriter()
    writer.SetFileName(str(path))
    writer.UseCompressionOn()
    writer.SetCompressor(codec)
    writer.Execute(sitk.GetImageFromArray(ct.pixel_array))
    encoded = pydicom.dcmread(path)
    assert encoded.file_meta.TransferSyntaxUID.is_compressed
    ct.file_meta.TransferSyntaxUID, ct["PixelData"] = encoded.file_meta.TransferSyntaxUID, encoded["PixelData"]
    ct.save_as(path, enforce_file_format=True)


def load_case(folder):
    return Case(discover([folder], None).sources("p1", PatientChoices(), None), Reading({}, "Gy"))


@pytest.mark.parametrize(
    "options", [{}, {"tilt": 0.2}, {"compress": "RLE"}, {"compress": "JPEG"}, {"compress": "JPEG2000"}]
)
def test_ct_that_is_unevenly_spaced_tilted_or_compressed(tmp_path, options):
    write_ct(write_export(tmp_path), **options)
    grid = Grid.centred(np.array([1.0, 2.0, 0.5]), (9, 4, 5), (3.7, 3.0, 3.0))
    z, y, x = np.ix_(*grid.positions_mm)
    assert load_case(tmp_path).ct_hu.at(grid) == pytest.approx(10 * (x + 2 * y + 3 * z), abs=1.1)


def test_two_ct_series_are_not_guessed_between(tmp_path):
    write_ct(write_export(tmp_path))
    write_ct(tmp_path, series="1.2.10")
    assert_measures(measure(tmp_path))
    with pytest.raises(NotComputable, match="several CT series"):
        _ = load_case(tmp_path).ct_hu


def test_the_ct_gives_slice_thickness_and_its_pixels_are_not_read(tmp_path):
    write_ct(write_export(tmp_path, {"Parotid_L": box([0]), "Thick end": box([3, 6, 9, 15])}))
    for path in tmp_path.glob("1.2.9-*"):
        path.write_bytes(path.read_bytes()[:-900])
    assert_measures(measure(tmp_path), volume_cc=0.6)
    assert measure(tmp_path, "Thick end")["volume_cc"] == pytest.approx(0.2 * 16.5)
    with pytest.raises(NotComputable, match="cut short"):
        _ = load_case(tmp_path).ct_hu


def test_a_ct_that_lacks_a_run_of_slices_is_not_filled_in(tmp_path):
    write_ct(write_export(tmp_path))
    for path in tmp_path.glob("1.2.9-*"):
        if abs(pydicom.dcmread(path).ImagePositionPatient[2]) < 7:
            path.unlink()
    with pytest.raises(NotComputable, match="gap of 18 mm"):
        _ = load_case(tmp_path).ct_hu


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.RLELossless])
def test_an_enhanced_ct_equals_its_slices(tmp_path, syntax):
    write_ct(write_export(tmp_path / "slices"))
    slices = [pydicom.dcmread(path) for path in sorted(tmp_path.glob("slices/1.2.9-*"))]
    ct = copy.deepcopy(slices[0])
    groups = {
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing"],
        "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    }
    shared = {group: [item(**{k: ct.pop(k).value for k in keywords})] for group, keywords in groups.items()}
    del ct.ImagePositionPatient
    ct.SharedFunctionalGroupsSequence = [item(**shared)]
    ct.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=own.ImagePositionPatient)]) for own in slices
    ]
    ct.SOPClassUID, ct.NumberOfFrames = uid.EnhancedCTImageStorage, len(slices)
    ct.PixelData = b"".join(own.PixelData for own in slices)
    if syntax.is_compressed:
        ct.compress(syntax)
    ct.file_meta.TransferSyntaxUID = syntax
    save(write_export(tmp_path / "enhanced"), CT=ct)
    expected, found = load_case(tmp_path / "slices"), load_case(tmp_path / "enhanced")
    assert found.sources.ct_z_mm == tuple(CT_Z_MM)
    assert np.array_equal(found.ct_hu.at(expected.ct_hu.grid), expected.ct_hu.values)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint32, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("scaling", [(0, 0), (0.125, -3)])
def test_nifti_voxels_equal_itks(tmp_path, dtype, scaling):
    write_volume(path := tmp_path / "dose.nii", lambda *at: field(*at).astype(dtype), orientation="ASL")
    content = bytearray(path.read_bytes())
    struct.pack_into("<ff", content, 112, *scaling)
    path.write_bytes(content)
    expected = sitk.GetArrayFromImage(sitk.ReadImage(path))
    assert np.allclose(Volume(SourceFile.at(str(path))).voxels, expected, rtol=1e-6)


@pytest.mark.parametrize("form", ["one member", "several members", "spare bytes", "wrong checksum", "voxels missing"])
def test_gzip_in_any_form_gives_the_voxels_or_is_refused(tmp_path, form):
    write_volume(plain := tmp_path / "dose.nii", field)
    content = plain.read_bytes()
    whole = gzip.compress(content)
    packed = {
        "one member": whole,
        "several members": gzip.compress(content[:999]) + gzip.compress(content[999:]),
        "spare bytes": gzip.compress(content + bytes(64)),
        "wrong checksum": whole[:-8] + bytes(4) + whole[-4:],
        "voxels missing": gzip.compress(content[:-64]) + whole[-4:],
    }
    (path := tmp_path / "dose.nii.gz").write_bytes(packed[form])
    if form in ("wrong checksum", "voxels missing"):
        with pytest.raises(NotComputable, match="cut short or damaged"):
            Volume(SourceFile.at(str(path))).image()
    else:
        assert np.array_equal(Volume(SourceFile.at(str(path))).voxels, sitk.GetArrayFromImage(sitk.ReadImage(plain)))
