"""Maps against values worked out by hand, and their cache."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from fedntcp_client.cohort.columns import Columns
from fedntcp_client.intake.images import map_files
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.study.approval import cohort_digest, cohort_for
from fedntcp_common.dosimetry import maps as map_making
from fedntcp_common.dosimetry.map_definition import MAP_CEILING_GY
from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.requests.joining import reference_values
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.study_file import read_study
from networks.heads import DENSENET, RCNN, write_image, write_patient, write_site, write_study


@pytest.fixture
def site(tmp_path):
    write_site(tmp_path / "a", patients=2, events=1)
    write_patient(tmp_path / "a" / "P00", dose_gy=40)
    return tmp_path / "a"


def cohort(site, **model):
    return cohort_for(read_site_file(site / "site.toml"), read_study(write_study(site.parent, "", network=model)))


def first_maps(site, **model):
    own = cohort(site, **model)
    return Columns(own, [], {}, site).maps(next(iter(own.maps)), 0).astype(float)


def test_masked_dose_is_eqd2_inside_the_organ_and_zero_outside(site):
    (dose_gy,) = first_maps(site, **DENSENET | {"voxel_mm": 2}) * MAP_CEILING_GY
    physical_gy = 40 + np.arange(-23, 24, 2) / 6
    expected = np.zeros((32, 32, 32))
    expected[10:22, 7:25, 4:28] = physical_gy * (physical_gy / 30 + 3) / 5
    np.testing.assert_allclose(dose_gy, expected, rtol=6e-4)


def test_a_densenet_can_see_the_contours_beside_the_masked_dose(site):
    settings = DENSENET | {"voxel_mm": 2}
    dose, contours = first_maps(site, **settings | {"contours": True})
    expected = np.zeros((32, 32, 32))
    expected[10:22, 7:25, 4:28] = 1
    np.testing.assert_array_equal(contours, expected)
    np.testing.assert_array_equal(dose[None], first_maps(site, **settings))


def test_contours_are_in_a_studys_fingerprint_only_when_they_are_used(tmp_path):
    plain, with_contours = (
        read_study(write_study(tmp_path, "", network=DENSENET | {"contours": used})) for used in (False, True)
    )
    assert "contours" not in plain.models["network"].model_dump()
    assert plain.fingerprint != with_contours.fingerprint


def test_a_coarse_voxel_holds_the_mean_of_what_it_covers(site):
    settings = DENSENET | {"dose": "physical", "box_mm": 160, "voxel_mm": 10}
    (dose_gy,) = first_maps(site, **settings) * MAP_CEILING_GY
    assert dose_gy.sum() * 10**3 == pytest.approx(40 * 24 * 36 * 48, rel=1e-3)


@pytest.mark.parametrize("without", [None, "ct", "dose", "contours"])
def test_the_body_outline_takes_the_place_of_an_input(site, without):
    settings = RCNN | {"box_mm": 96, "voxel_mm": 6, "crop_mm": 0, "dose": "physical"}
    maps = first_maps(site, **settings | ({"without": without} if without else {}))
    in_tissue = {"ct": 0.5, "dose": 35.5 / MAP_CEILING_GY, "contours": 0}
    in_air = {"ct": 0, "dose": 40.5 / MAP_CEILING_GY, "contours": 0}
    for channel, name in zip(maps, in_tissue, strict=True):
        expected = (1, 0) if name == without else (in_tissue[name], in_air[name])
        assert (channel[8, 4, 3], channel[8, 1, 8]) == pytest.approx(expected, rel=1e-3)


def test_the_way_a_file_stores_its_axes_changes_nothing(site):
    before = first_maps(site, **RCNN)
    for path in (site / "P00").iterdir():
        sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(path), "IRA"), path)
    np.testing.assert_allclose(first_maps(site, **RCNN), before, atol=1e-3)


@pytest.mark.parametrize(
    ("file", "values", "model", "cause"),
    [
        ("Bone_Mandible.nii", np.pad(np.ones((4, 4, 12)), 2), DENSENET, "72 x 24 x 24 mm, and does not fit"),
        ("dose.nii", np.full((16, 16, 8), 50), DENSENET, "outside the dose grid"),
        ("ct.nii", np.pad(np.full((6, 14, 14), 1050), 1), RCNN, "outside the CT"),
        ("ct.nii", np.pad(np.full((14, 14, 14), 1050), 1), RCNN, "not in Hounsfield units"),
        ("ct.nii", None, RCNN, "'ct' in its name"),
    ],
)
def test_a_patient_without_sound_maps_is_left_out_with_the_cause(site, file, values, model, cause):
    cohort(site, **model)
    (site / "P00" / file).unlink()
    if values is not None:
        write_image(site / "P00" / file, values)
    own = cohort(site, **model)
    (exclusion,) = own.exclusions
    assert own.patient_ids == ("P01",) and [len(paths) for paths in own.maps.values()] == [1]
    assert exclusion.reason == ExclusionReason.IMAGE_PROBLEM and cause in exclusion.detail


def test_a_site_that_can_make_no_maps_is_told_why(site):
    with pytest.raises(InputError, match=r"none of the 2 patients. For P00: Parotid_L"):
        cohort(site, kind="rcnn")
    (site / "site.toml").write_text('name = "a"\nclinical = "clinical.csv"\n')
    with pytest.raises(InputError, match="has no images"):
        cohort(site, **RCNN)


def test_a_patient_without_images_is_counted(site):
    shutil.rmtree(site / "P00")
    assert [exclusion.reason for exclusion in cohort(site, **RCNN).exclusions] == [ExclusionReason.NO_IMAGES]


def test_the_cache_is_used_and_mended_and_follows_the_ct(site, monkeypatch):
    first, made = cohort(site, **RCNN), []
    monkeypatch.setattr(map_files, "make_maps", lambda *given: made.append(1) or map_making.make_maps(*given))
    assert cohort_digest(cohort(site, **RCNN)) == cohort_digest(first) and not made
    next(iter(first.maps.values()))[0].write_bytes(b"cut short")
    assert cohort_digest(cohort(site, **RCNN)) == cohort_digest(first) and len(made) == 1
    write_image(site / "P01" / "ct.nii", np.pad(np.full((14, 14, 14), 90), 1, constant_values=-1000))
    assert cohort_digest(cohort(site, **RCNN)) != cohort_digest(first) and len(made) == 2


@pytest.mark.parametrize("fault", ["window", "mirror"])
def test_the_phantom_shows_maps_that_are_made_otherwise(tmp_path, monkeypatch, fault):
    study = read_study(write_study(tmp_path, "", network=RCNN))
    expected, plain = reference_values(study), map_making.make_maps
    if fault == "window":
        monkeypatch.setattr(map_making, "CT_WINDOW_HU", (-200, 310))
    else:
        monkeypatch.setattr(map_making, "make_maps", lambda *given: plain(*given)[..., ::-1])
    assert reference_values(study) != pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"voxel_mm": 12}, "needs 16 along each axis"),
        ({"voxel_mm": 0.5}, "Choose larger voxels"),
        ({"epochs": 5, "iterations": 100}, "both say how long"),
        ({"batch_size": 1}, "batch_size: must be greater than or equal to 2"),
        ({"epochs": list(range(1, 21)), "batch_size": list(range(2, 22))}, "400 candidates"),
        ({"predictors": ["outcome"]}, "part of the outcome"),
        ({"predictors": ["Parotid_Each.Dmean"]}, "not each gland"),
        ({"learningrate": 0.1}, "Did you mean 'learning_rate'"),
        ({"dose_scale_gy": "max"}, "dose_scale_gy: .*'training'"),
    ],
)
def test_bad_settings_name_the_model_and_the_remedy(tmp_path, settings, message):
    with pytest.raises(InputError, match=rf"models\.network.*{message}"):
        read_study(write_study(tmp_path, "", network={"kind": "densenet40"} | settings))


def test_the_ready_studies_hold_the_papers_settings():
    folder = Path(__file__).parents[2] / "site_configs"
    orn, xerostomia = (read_study(folder / name) for name in ("orn-densenet.toml", "xerostomia-rcnn.toml"))
    assert len(orn.models["dn40"].recipes()) == 108
    assert len(orn.models["mdn40"].architecture(orn.all_variables).terms) == 6
    rcnn = xerostomia.models["rcnn"]
    assert sum(rcnn.schedule(*rcnn.recipes(), samples=800)) * 800 == 100_000
    assert len(xerostomia.needs.maps) == 4
