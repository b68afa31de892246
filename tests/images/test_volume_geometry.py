"""Where NIfTI and NRRD files lie. nibabel and ITK write them, and are the independent readers."""

import bz2
import gzip
import os
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from fedntcp_client.intake.exports.source_files import SourceFile
from fedntcp_client.intake.images.volumes import Volume
from images.exports import assert_measures, assert_no_dose, choices, field, measure

SHAPE, STEPS_MM, ORIGIN_MM = (80, 20, 15), np.array([1.0, 2.5, 3.0]), np.array([-39.5, -23.75, -21.0])
X, Y, Z = np.moveaxis(ORIGIN_MM + np.stack(np.indices(SHAPE), axis=-1) * STEPS_MM, -1, 0)
DOSE = field(X, Y, Z).astype(np.float32)
MASK = ((abs(X - 20) < 10) & (abs(Y - 5) < 5) & (abs(Z) < 10.5)).astype(np.uint8)
RAS = np.diag([-1, -1, 1, 1]) @ nibabel.affines.from_matvec(np.diag(STEPS_MM), ORIGIN_MM)


def write_nifti(path, values, sform=RAS, qform=None, kind=nibabel.Nifti1Image, unit="unknown", dtype=None, order="<"):
    image = kind(values, None, kind.header_class(endianness=order), dtype=dtype or values.dtype)
    image.header.set_zooms((*np.linalg.norm((RAS if sform is None else sform)[:3, :3], axis=0), 1)[: values.ndim])
    image.header.set_sform(sform, code=0 if sform is None else 2)
    image.header.set_qform(qform, code=0 if qform is None else 1)
    image.header.set_xyzt_units(unit)
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)


def write_nrrd(path, values, mm=1.0, signs=(1, 1, 1), **changes):
    def vector(numbers):
        return f"({','.join(str(float(number)) for number in np.multiply(numbers, signs) / mm)})"

    fields = {
        "type": values.dtype.name.removesuffix("32"),
        "dimension": 3,
        "space": "left-posterior-superior",
        "sizes": " ".join(map(str, values.shape)),
        "space_directions": " ".join(map(vector, np.diag(STEPS_MM))),
        "space_origin": vector(ORIGIN_MM),
        "endian": "little",
        "encoding": "raw",
    } | changes
    stored = values.T.astype(values.dtype.newbyteorder(">" if fields["endian"] == "big" else "<"))
    packers = {"gzip": gzip.compress, "bz2": bz2.compress, "ascii": lambda _: " ".join(map(str, stored.flat)).encode()}
    lines = [f"{key.replace('_', ' ')}: {value}" for key, value in fields.items() if value is not None]
    header = "\n".join(["NRRD0005", "# simulated", *lines, "", ""]).encode()
    path.write_bytes(header + packers.get(fields["encoding"], bytes)(stored.tobytes()))


def scaled(affine, mm):
    return np.diag([1 / mm] * 3 + [1]) @ affine


@pytest.fixture
def patient(tmp_path):
    write_nifti(tmp_path / "p1" / "dose.nii.gz", DOSE)
    write_nifti(tmp_path / "p1" / "Parotid_L.nii.gz", MASK)
    return tmp_path / "p1"


@pytest.mark.parametrize("name", ["dose", "Parotid_L"])
@pytest.mark.parametrize(
    "options",
    [
        {"kind": nibabel.Nifti2Image},
        {"kind": nibabel.Nifti2Image, "order": ">", "sform": None, "qform": RAS},
        {"order": ">", "qform": RAS},
        {"sform": scaled(RAS, 1000), "unit": "meter"},
        {"sform": scaled(RAS, 0.001), "qform": scaled(RAS, 0.001), "unit": "micron"},
        {"sform": RAS + np.outer([1, 0, 0, 0], [0, 5e-4, 0, 0]), "qform": RAS},
    ],
)
def test_every_kind_of_nifti_header_gives_the_same_features(patient, name, options):
    write_nifti(patient / f"{name}.nii.gz", DOSE if name == "dose" else MASK, **options)
    assert_measures(measure(patient))


def test_a_fourth_dimension_is_read_only_if_it_has_one_entry(patient):
    write_nifti(patient / "dose.nii.gz", DOSE[..., None])
    assert_measures(measure(patient))
    write_nifti(patient / "dose.nii.gz", np.stack([DOSE, DOSE], axis=-1))
    assert_no_dose(measure(patient), "several values a voxel")


def test_a_sheared_mask_lies_where_its_sform_says(patient):
    shear = np.eye(4)
    shear[0, 1] = 0.2  # the box's centre, at y = 5, moves 1 mm to the left
    write_nifti(patient / "Parotid_L.nii.gz", MASK, shear @ RAS)
    assert_measures(measure(patient), mean_gy=field(21, 5, 0))


@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
def test_any_orientation_is_placed_as_itk_places_it(tmp_path, suffix):
    rng = np.random.default_rng(0)
    for number in range(24):
        turn = Rotation.random(rng=rng) if number % 2 else Rotation.create_group("O")[rng.integers(24)]
        image = sitk.GetImageFromArray(np.arange(60, dtype=np.float32).reshape(3, 4, 5))
        image.SetDirection((turn.as_matrix().round(12) * [1, 1, rng.choice([-1, 1])]).ravel())
        image.SetSpacing(rng.uniform(1, 4, 3))
        image.SetOrigin(rng.uniform(-300, 300, 3))
        sitk.WriteImage(image, path := tmp_path / f"dose{suffix}")
        if suffix == ".nii" and number % 3:
            content = path.read_bytes()
            path.write_bytes(content[:254] + b"\0\0" + content[256:])  # the qform alone
        found = Volume(SourceFile.at(str(path))).image()
        centres_mm = np.stack(np.meshgrid(*found.grid.positions_mm, indexing="ij"), axis=-1) @ found.grid.axes
        indices = [np.unravel_index(int(value), (3, 4, 5))[::-1] for value in found.values.flat]
        expected_mm = [image.TransformIndexToPhysicalPoint(list(map(int, index))) for index in indices]
        assert centres_mm.reshape(-1, 3) == pytest.approx(np.array(expected_mm), abs=0.01)


@pytest.mark.parametrize("name", ["dose", "Parotid_L"])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sform": None}, "qform and its sform are both unset"),
        ({"sform": np.eye(4)}, "no geometry of its own"),
        ({"sform": np.diag([-1, -1, 1, 1]), "qform": np.diag([-1, -1, 1, 1])}, "no geometry of its own"),
        ({"qform": RAS + np.outer([0, 0, 1, 0], [0, 0, 0, 2])}, "two geometries that disagree"),
        ({"qform": RAS @ np.diag([-1, 1, 1, 1])}, "two geometries that disagree"),
        ({"sform": scaled(RAS, 10)}, "another unit"),
        ({"sform": scaled(RAS, 1000), "unit": "mm"}, "another unit"),
        ({"unit": "meter"}, "another unit"),
        ({"sform": np.diag([-1, -2.5, 3, 1])}, "one has lost its geometry"),
        ({"sform": RAS[:, [0, 0, 2, 3]]}, "not valid"),
    ],
)
def test_nifti_geometry_that_is_absent_or_in_doubt_is_a_problem(patient, name, options, words):
    write_nifti(patient / f"{name}.nii.gz", DOSE if name == "dose" else MASK, **options)
    assert_no_dose(measure(patient), f"{name}.nii.gz", words)


def test_a_voxel_size_that_was_changed_beside_the_sform_is_a_problem(patient):
    image = nibabel.load(patient / "Parotid_L.nii.gz")
    image.header.set_zooms((2, 2, 2))
    nibabel.save(nibabel.Nifti1Image(MASK, None, image.header), patient / "Parotid_L.nii.gz")
    assert_no_dose(measure(patient), "two voxel sizes that disagree")


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "gzip", "endian": "big"},
        {"encoding": "bz2"},
        {"encoding": "ascii", "endian": None},
        {"byte_skip": -1},
        {"space": "RAS", "signs": (-1, -1, 1)},
        {"space": "left-anterior-superior", "signs": (1, -1, 1)},
        {"mm": 10, "space_units": '"cm" "cm" "cm"'},
        {"mm": 1000, "space_units": '"m" "m" "m"'},
        {"mm": 0.001, "space_units": '"microns" "microns" "microns"'},
        {"dimension": 4, "sizes": "1 80 20 15", "space_directions": "none (1,0,0) (0, 2.5, 0) (0,0,3)"},
    ],
)
def test_every_kind_of_nrrd_header_gives_the_same_features(patient, options):
    (patient / "dose.nii.gz").unlink()
    write_nrrd(patient / "dose.nrrd", DOSE, **options)
    assert_measures(measure(patient))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"space": None, "space_directions": None, "space_origin": None}, "has no geometry"),
        ({"space": None, "space_directions": None, "space_origin": None, "spacings": "1 2.5 3"}, "has no geometry"),
        ({"space_origin": None}, "lacks 'space origin'"),
        ({"space": None, "space_dimension": 3}, "lacks 'space'"),
        ({"space": "scanner-xyz"}, "where the patient's left is"),
        ({"space_units": '"px" "px" "px"'}, "unknown unit"),
        ({"space_origin": "(nan,nan,nan)"}, "not valid"),
        ({"data_file": "../other.raw"}, "in another file"),
        ({"encoding": "hex"}, "encoding"),
    ],
)
def test_nrrd_geometry_that_is_absent_or_in_doubt_is_a_problem(patient, options, words):
    (patient / "Parotid_L.nii.gz").unlink()
    write_nrrd(patient / "Parotid_L.nrrd", MASK, **options)
    assert_no_dose(measure(patient), "Parotid_L.nrrd", words)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
def test_a_damaged_header_gives_a_problem_and_never_a_crash(patient, suffix):
    (patient / "dose.nii.gz").unlink()
    (write_nifti if suffix == ".nii" else write_nrrd)(path := patient / f"dose{suffix}", DOSE)
    rng, content = np.random.default_rng(1), np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(120):
        damaged = content.copy()
        damaged[rng.integers(0, 348 if suffix == ".nii" else 200, 3)] = rng.choice([0, 32, 45, 49, 127, 255], 3)
        path.write_bytes(damaged.tobytes())
        row = measure(patient)
        assert np.isfinite(row["Dmean"]) or "dose" in row["problems"], row["problems"]
        assert "Error" not in row["problems"]


@pytest.mark.parametrize("dtype", [np.int16, np.uint8, np.float32])
@pytest.mark.parametrize("highest", [7, 100])
def test_labels_that_were_scaled_are_whole_again(patient, dtype, highest):
    (patient / "Parotid_L.nii.gz").unlink()
    labels = 3.0 * MASK + highest * MASK[::-1] + 1e-5 * (dtype == np.float32) * DOSE
    write_nifti(patient / "seg.nii.gz", labels, dtype=dtype)
    assert 3 not in nibabel.load(patient / "seg.nii.gz").get_fdata()
    assert_measures(measure(patient, roi_names={"Parotid_L": "seg:3"}))


@pytest.mark.parametrize(("share", "dtype"), [(1.0, np.int16), (0.5, np.int16), (0.6, np.uint8)])
def test_a_scaled_mask_keeps_its_volume(patient, share, dtype):
    write_nifti(patient / "Parotid_L.nii.gz", share * MASK, dtype=dtype)
    assert_measures(measure(patient), volume_cc=4.2 * share)


def test_an_interpolated_label_map_does_not_lose_its_edges(patient):
    write_nifti(patient / "seg.nii.gz", 1.5 * (MASK + np.roll(MASK, 1, axis=0)))
    assert_no_dose(measure(patient, roi_names={"Parotid_L": "seg:3"}), "nearest neighbour")


def write_platipy(folder, **files):
    for name, values in files.items():
        part = "STRUCTURES" if "RTSTRUCT" in name else "IMAGES" if "CT_" in name or "MR_" in name else "DOSES"
        write_nifti(folder / part / f"{folder.name.rstrip('_')}_{name[1:]}.nii.gz", values)
    return folder


@pytest.mark.parametrize("name", ["p1", "HN_01_", "CT_7"])
def test_platipys_layout(tmp_path, name):
    ct = np.where(MASK, 40, -1000).astype(np.int16)
    others = {"s0_CT_LOW_DOSE_2": ct, "s0_MR_T1_3": ct, "s0_BEAM_0": DOSE / 2, "s0_RTSTRUCT_DOSE_50": MASK}
    write_platipy(tmp_path / name, s0_PLAN=DOSE, s0_RTSTRUCT_PAROTID_L=MASK, s1_RTSTRUCT_PAROTID_L=MASK[::-1], **others)
    row = measure(tmp_path)
    assert_measures(row)
    assert row["patient_id"] == name


def test_platipys_doses_are_what_their_names_say(tmp_path):
    mask = {"s0_RTSTRUCT_PAROTID_L": MASK}
    assert_no_dose(measure(write_platipy(tmp_path / "a/p1", s0_BEAM=DOSE, **mask)), "single beams")
    assert_no_dose(measure(write_platipy(tmp_path / "b/p1", s0_BRACHY=DOSE, **mask)), "brachytherapy")
    assert_no_dose(measure(write_platipy(tmp_path / "c/p1", s1_PLAN=DOSE, **mask)), "no ROI was found")
    assert_measures(measure(write_platipy(tmp_path / "d/p1", s0_FRACTION_SESSION=DOSE / 5, **mask), fractions=5))
    two = write_platipy(tmp_path / "e/p1", s0_PLAN_0=DOSE, s0_PLAN_1=DOSE / 2, s1_PLAN=DOSE, **mask)
    assert_measures(measure(two, patients=choices(two, plan="p1_0_PLAN_0 + p1_0_PLAN_1")), mean_gy=70.5)
    assert_no_dose(measure(two, patients=choices(two, plan="p1_0_PLAN_0 + p1_1_PLAN")), "different studies")


@pytest.mark.parametrize("name", ["dose_brachy", "HDR dose", "dose_PDR"])
def test_a_dose_that_is_named_as_brachytherapy_is_used_only_on_the_sites_word(patient, name):
    (patient / "dose.nii.gz").rename(patient / f"{name}.nii.gz")
    assert_no_dose(measure(patient), "brachytherapy")
    assert_measures(measure(patient, patients=choices(patient, fractions="4 of 4")))


def test_a_folder_of_doses_names_a_file_that_does_not(patient):
    (patient / "RTDOSE").mkdir()
    (patient / "dose.nii.gz").rename(patient / "RTDOSE" / "VMAT.nii.gz")
    assert_measures(measure(patient))


def test_no_path_goes_to_a_library_that_cannot_open_it_on_windows(tmp_path):
    (folder := tmp_path / "Müller 山田" / "p1").mkdir(parents=True)
    write_nrrd(folder / "dose.nrrd", DOSE)
    write_nifti(folder / "Parotid_L.nii.gz", MASK)
    script = (
        "import sys, fedntcp; sys.modules['SimpleITK'] = None;"
        "print(fedntcp.extract(sys.argv[1], 'Parotid_L', 'Dmean', True).iloc[0, 1])"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script, os.fspath(folder)])) == pytest.approx(47)


COARSE = RAS @ np.diag([2.5, 1, 1, 1])


@pytest.mark.parametrize(
    ("sform", "words"),
    [
        (np.diag([-1, -1, 1, 1]) @ COARSE, "LPS"),
        (COARSE @ np.diag([0.4, 0.4, 1 / 3, 1]), "lost its voxel size"),
        (scaled(COARSE, 10), "another unit"),
    ],
)
def test_a_mask_of_the_doses_grid_whose_geometry_was_copied_wrongly_is_a_problem(patient, sform, words):
    write_nifti(patient / "dose.nii.gz", DOSE, COARSE)
    write_nifti(patient / "Parotid_L.nii.gz", MASK, sform)
    assert_no_dose(measure(patient), words)


def test_a_coarse_mask_in_centimetres_has_no_volume(patient):
    write_nifti(patient / "Parotid_L.nii.gz", MASK[40:], scaled(COARSE, 10))
    row = measure(patient)
    assert_no_dose(row, "another unit")
    assert np.isnan(row["volume_cc"])


def test_one_session_in_cgy_is_not_taken_for_a_course_in_gy(patient):
    write_nifti(patient / "dose.nii.gz", DOSE * 100 / 28)
    assert_no_dose(measure(patient), "cGy")
    assert_no_dose(measure(patient, dose_unit="cGy"), "one session")
    assert_measures(measure(patient, dose_unit="cGy", patients=choices(patient, fractions="28 of 1")))
