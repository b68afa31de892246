"""A toxicity study that fills in or replaces contours with a saved network."""

import csv
import shutil

import numpy as np
import pytest
from pydicom import uid

from contours.scans import GLANDS, HEAD, LEFT, Patient, dose_gy, write_site, write_study, write_volume
from fedntcp.api.simulation import simulate
from fedntcp.synthetic.dicom_rt import DicomWriter, save
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.pages.check_page import write_check_page
from fedntcp_client.prediction import predict_site
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import decode, encode
from fedntcp_common.models.model_file import read_model, read_segmenter, write_model
from fedntcp_common.models.published import shipped_models
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.study_file import read_study
from fedntcp_common.study.toxicity import ToxicityStudy
from images.check_pages import rows_of


def cohort(site, *study, **options):
    return cohort_for(read_site_file(site), read_study(write_study(site.parent, *study, **options)))


def values(found):
    return dict(zip(found.patient_ids, next(iter(found.columns.values())), strict=True))


def why_out(found):
    return {left.patient_id: left.detail for left in found.exclusions}


def per_patient(folder, text):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "choices.csv").write_text(text)
    return '[imaging]\npatients = "choices.csv"'


def test_only_what_is_missing_is_filled(trained, tmp_path):
    extra = per_patient(tmp_path, "patient_id,Parotid_L\np33,removed\n")
    organs = {30: GLANDS, 31: (), 32: GLANDS, 33: GLANDS[1:], 34: (), 35: (), 36: GLANDS, 37: ()}
    site, images = write_site(tmp_path, organs, extra), tmp_path / "images"
    write_volume(images / "p32" / "Parotid_L.nii", np.zeros(HEAD.shape, np.uint8))
    write_volume(images / "p34" / "ct.nii", Patient(34).ct(glands=GLANDS[1:]).values)
    (images / "p35" / "ct.nii").unlink()
    shutil.copy(images / "p36" / "Parotid_L.nii", images / "p36" / "Lt Parotid.nii")
    write_volume(images / "p37" / "Parotid_R.nii", Patient(37).inside("Parotid_L", HEAD).astype(np.uint8))

    found = cohort(site, trained.model)
    assert values(found) == pytest.approx({f"p{n}": Patient(n).mean_gy("Parotid_L") for n in (30, 31, 32)}, abs=0.5)
    assert found.automatic == (("Parotid_L",),) * 2
    out = why_out(found)
    assert "removed by surgery" in out["p33"] and "implausible" in out["p34"] and "'ct' in its name" in out["p35"]
    assert "could each be it" in out["p36"] and "swapped" in out["p37"]
    assert [left.reason for left in found.exclusions].count(ExclusionReason.NO_AUTOMATIC_CONTOUR) == 2

    write_check_page(read_site_file(site), read_study(tmp_path / "study.toml").needs, tmp_path / "check.html")
    said = {name: row["Findings"] for name, row in rows_of((tmp_path / "check.html").read_text("utf-8")).items()}
    marked = {name for name, text in said.items() if "automatic: Parotid_L" in text}
    assert marked == {"p31", "p32"} and sum("is implausible" in text for text in said.values()) == 1


def test_replacing_ignores_the_sites_contours_but_not_surgery(trained, tmp_path):
    extra = per_patient(tmp_path, "patient_id,Parotid_L\np31,removed\n") + '\nroi_names.Parotids = "both"'
    site = write_site(tmp_path, {30: (), 31: ()}, extra)
    for patient in ("p30", "p31"):
        write_volume(tmp_path / "images" / patient / "both.nii", Patient(30).inside(GLANDS[2], HEAD).astype(np.uint8))
    kept, replaced = (cohort(site, trained.model, use, ["Parotids.volume_cc"]) for use in ("fill", "replace"))
    assert not kept.automatic and values(kept)["p30"] < 12
    assert replaced.automatic == (GLANDS[:2], GLANDS[1:2])
    true_cc = [
        sum(Patient(n).glands[organ].volume_cc for organ in own)
        for n, own in zip((30, 31), replaced.automatic, strict=True)
    ]
    assert list(values(replaced).values()) == pytest.approx(true_cc, rel=0.25)

    (tmp_path / "clinical.csv").write_text("patient_id,outcome,Parotid_L.volume_cc\np30,1,20\np31,0,30\n")
    with pytest.raises(InputError, match="the study replaces that contour"):
        cohort(site, trained.model, "replace", ["Parotid_L.volume_cc"])


def write_dicom(folder, patient):
    """Feet first and with no structure set."""
    writer, (z, y, x) = DicomWriter(folder.name), HEAD.positions_mm
    dose = writer.dose(dose_gy(*np.ix_(z, y, x)[::-1]), (x[0], y[0], z[0]), (3, 3, 3))
    save(folder, RD=dose, RP=writer.plan([35]))
    for height, plane in zip(z, patient.ct().values, strict=True):
        ct = writer.dose(np.ones((1, *plane.shape)), (x[-1], y[0], height), (1, 3, 3), label=str(height))
        for keyword in [k for k in ct.dir() if k.startswith(("Dose", "Grid", "Referenced", "NumberOfFr", "FrameInc"))]:
            delattr(ct, keyword)
        ct.update({"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesInstanceUID": writer.uid_of("ct")})
        ct.update({"RescaleSlope": 1, "RescaleIntercept": -2000, "ImageOrientationPatient": [-1, 0, 0, 0, 1, 0]})
        ct.PixelData = (plane[:, ::-1] + 2000).astype("<u2").tobytes()
        save(folder, **{f"CT{height}": ct})


def test_dicom_nifti_and_nrrd_give_one_contour(trained, tmp_path):
    site, images, patient = write_site(tmp_path, {30: ()}), tmp_path / "images", Patient(30)
    write_dicom(images / "dicom", patient)
    write_volume(images / "turned" / "ct.nrrd", patient.ct().values.astype(np.int16), orientation="AIR")
    shutil.copy(images / "p30" / "dose.nii", images / "turned")
    (tmp_path / "clinical.csv").write_text("patient_id,outcome\np30,0\ndicom,1\nturned,0\n")
    found = values(cohort(site, trained.model))
    assert found == pytest.approx(dict.fromkeys(("dicom", "turned", "p30"), found["p30"]), abs=0.05)
    with pytest.raises(InputError, match="For dicom: No structure set was found"):
        cohort(site, None)


def test_the_fingerprint_and_the_cache_follow_the_weights_and_the_ct(trained, tmp_path, monkeypatch):
    site, model = write_site(tmp_path, {30: ()}), read_segmenter(trained.model)
    bias = "body.conv_final.2.conv.bias"
    write_model(
        model.model_copy(update={"weights": model.weights | {bias: model.weights[bias] + 1}}), tmp_path / "wide"
    )
    shutil.copytree(trained.model, tmp_path / "copy")
    studies = [read_study(write_study(tmp_path, folder)) for folder in (trained.model, "copy", "wide")]
    assert studies[0].fingerprint == studies[1].fingerprint != studies[2].fingerprint
    assert decode(encode(studies[0]), ToxicityStudy).fingerprint == studies[0].fingerprint

    def volume_cc(folder):
        return values(cohort(site, folder, "fill", ["Parotid_L.volume_cc"]))["p30"]

    first = volume_cc("copy")
    assert volume_cc("wide") > first
    with monkeypatch.context() as patch:
        patch.delattr("fedntcp_client.intake.images.automatic_contours.contour_predictor")
        assert volume_cc("copy") == first
    write_volume(tmp_path / "images" / "p30" / "ct.nii", Patient(31).ct().values)
    assert volume_cc("copy") != first


def test_a_networks_maps_use_automatic_contours(trained, tmp_path):
    table = 'kind = "rcnn"\nstructures = "Parotids"\nvoxel_mm = 10'
    found = cohort(write_site(tmp_path, {30: ()}), trained.model, predictors=(), table=table)
    assert found.automatic == (GLANDS[:2],) and [len(paths) for paths in found.maps.values()] == [1]


def test_a_study_counts_them_and_its_model_predicts_with_them(trained, tmp_path):
    sites = [
        write_site(tmp_path / "a", {seed: GLANDS[(seed == 40) :] for seed in range(40, 48)}),
        write_site(tmp_path / "ext", dict.fromkeys(range(50, 56), ())),
    ]
    shutil.copytree(trained.model, tmp_path / "network")
    results = simulate(write_study(tmp_path, "network"), sites, tmp_path / "out")
    assert [site.automatic_contours["Parotid_L"] for site in results.sites.values()] == [None, 6]
    with (tmp_path / "out" / "tables" / "automatic_contours.csv").open(encoding="utf-8-sig") as file:
        assert [row["automatic"] for row in csv.DictReader(file)] == ["", "0", "0", "0", "6", "0", "0", "0"]
    assert "<td>1 to 2</td>" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")

    shutil.rmtree(tmp_path / "network")
    saved, new = tmp_path / "out" / "models" / "m", write_site(tmp_path / "new", {60: ()})
    coefficients = results.models["m"].coefficients
    logit = coefficients["intercept"] + coefficients[LEFT] * Patient(60).mean_gy("Parotid_L")
    risk = predict_site(str(saved), new).risks["p60"]
    assert np.log(risk / (1 - risk)) == pytest.approx(logit, abs=0.5 * abs(coefficients[LEFT]))

    model = read_model(saved)
    write_model(model.model_copy(update={"contours": model.contours.model_copy(update={"use": "replace"})}), saved)
    table = f"kind = 'published'\nmodel = '{saved}'"
    assert read_study(write_study(tmp_path, saved, "replace", (), table)).contours.model.title == "glands"
    with pytest.raises(InputError, match="trained on automatic contours alone"):
        read_study(write_study(tmp_path, None, "", (), table))


def test_faulty_uses_are_refused(trained, tmp_path):
    with pytest.raises(InputError, match="the study measures none of them"):
        read_study(write_study(tmp_path, trained.model, "fill", ["Bone_Mandible.Dmean"]))
    with pytest.raises(InputError, match="Name one model's folder"):
        read_study(write_study(tmp_path, trained.out))
    with pytest.raises(InputError, match="holds no segmentation network"):
        read_study(write_study(tmp_path, shipped_models()["beetz-2012"]))
    site = write_site(tmp_path, {30: ()})
    write_volume(tmp_path / "images" / "p30" / "ct.nii", Patient(30).ct(glands=()).values)
    with pytest.raises(InputError, match="none of the 1 patients has a plausible automatic contour"):
        cohort(site, trained.model)
