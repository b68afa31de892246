"""A dose is never taken for what it is not."""

import numpy as np
import pytest
from pydicom import uid
from pydicom.dataelem import DataElement

from fedntcp.synthetic.dicom_rt import item, save
from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.segmentation.model import Layout
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor
from images.exports import (
    WRITER,
    assert_measures,
    assert_no_dose,
    box_eqd2,
    choices,
    make_dose,
    measure,
    part_dose,
    plan_with_beams,
    write_export,
)

HALCYON = "1.2.246.352.70.1.70"


def changed(dataset, **attributes):
    dataset.update(attributes)
    return dataset


def prescribing(dose_gy, fractions, label="Plan"):
    """`make_dose()` peaks at 66.7 Gy."""
    target = item(DoseReferenceType="TARGET", TargetPrescriptionDose=dose_gy)
    return changed(WRITER.plan([fractions], label), DoseReferenceSequence=[target])


def ion_plan(radiation="PROTON"):
    beam = item(BeamNumber=1, RadiationType=radiation)
    return changed(WRITER.plan([25]), SOPClassUID=uid.RTIonPlanStorage, IonBeamSequence=[beam])


def effective_dose():
    return changed(make_dose(label="RBE"), DoseType="EFFECTIVE")


@pytest.mark.parametrize("fractions", [2, 3, 5, 8, 15])
@pytest.mark.parametrize("summation", ["PLAN", "FRACTION"])
def test_the_prescription_tells_one_session_from_the_course(tmp_path, fractions, summation):
    write_export(tmp_path, RP=prescribing(60, fractions), RD=part_dose(1 / fractions, summation))
    assert_no_dose(measure(tmp_path), f"'{fractions} of 1'")
    assert_measures(measure(tmp_path, patients=choices(tmp_path, fractions=f"{fractions} of 1")))
    assert_measures(measure(write_export(tmp_path, RP=prescribing(60, fractions), RD=part_dose(1, summation))))


@pytest.mark.parametrize("in_group", [False, True])
def test_the_prescription_may_be_in_cgy_or_in_the_fraction_group(tmp_path, in_group):
    plan = WRITER.plan([5]) if in_group else prescribing(6000, 5)
    if in_group:
        plan.FractionGroupSequence[0].ReferencedDoseReferenceSequence = [item(TargetPrescriptionDose=60)]
    assert_no_dose(measure(write_export(tmp_path, RP=plan, RD=make_dose(0.2))), "one session of 5")


@pytest.mark.parametrize(("fractions", "session_gy"), [(2, 2.1), (5, 4.3), (10, 5.4), (20, 3.0)])
def test_without_a_prescription_too_little_dose_a_fraction_tells_it(tmp_path, fractions, session_gy):
    write_export(tmp_path, RP=WRITER.plan([fractions]), RD=make_dose(session_gy / 66.7))
    assert_no_dose(measure(tmp_path), f"one session of {fractions}")


def test_the_beams_doses_tell_it_too(tmp_path):
    plan = plan_with_beams((5, [1, 2]))
    for beam in plan.FractionGroupSequence[0].ReferencedBeamSequence[:2]:
        beam.BeamDose = 6
    assert_no_dose(measure(write_export(tmp_path, RP=plan, RD=make_dose(0.2))), "one session of 5")
    assert_measures(measure(write_export(tmp_path, RP=plan)))


@pytest.mark.parametrize("stated", [12, 6000, 0, None])
def test_a_prescription_for_one_fraction_or_in_cgy_costs_no_patient(tmp_path, stated):
    assert_measures(measure(write_export(tmp_path, RP=prescribing(stated, 5))))


def test_a_course_that_stopped_early_is_held_to_its_share_of_the_prescription(tmp_path):
    stopped = choices(tmp_path, fractions="1 of 5")
    assert_measures(measure(write_export(tmp_path, RP=prescribing(60, 5)), patients=stopped), mean_gy=9.4)
    assert_no_dose(measure(write_export(tmp_path, RP=prescribing(60, 5), RD=make_dose(0.2)), patients=stopped), "only")


def test_a_dose_far_below_its_prescription_is_used_only_on_the_sites_word(tmp_path):
    write_export(tmp_path, RP=prescribing(70, 25), RD=make_dose(0.4))
    assert_no_dose(measure(tmp_path), "70 Gy were prescribed")
    assert_measures(measure(tmp_path, patients=choices(tmp_path, fractions="25 of 25")), mean_gy=18.8)


def test_a_boost_may_state_the_whole_prescription_but_not_hold_one_session(tmp_path):
    joined = choices(tmp_path, plan="Plan + Boost")
    write_export(tmp_path, RP2=prescribing(75, 6, "Boost"), RD2=make_dose(0.2, plan="Boost"))
    assert_measures(measure(tmp_path, patients=joined), mean_gy=56.4)
    save(tmp_path, RP2=prescribing(18, 3, "Boost"), RD2=make_dose(0.1, plan="Boost"))
    assert_no_dose(measure(tmp_path, patients=joined), "RD2.dcm", "one session of 3")


@pytest.mark.parametrize("share", [1 / 30, 1 / 6])
@pytest.mark.parametrize("stated", [None, 5])
def test_without_a_plan_a_dose_of_one_sessions_size_is_a_problem(tmp_path, share, stated):
    write_export(tmp_path, RP=None, RD=make_dose(share))
    assert_no_dose(measure(tmp_path, fractions=stated), "one session", "'5 of 1'")
    for cell, factor in (("5 of 1", 5), ("5 of 5", 1), ("1", 1)):
        assert_measures(measure(tmp_path, patients=choices(tmp_path, fractions=cell)), mean_gy=47 * share * factor)


def test_a_course_that_is_labelled_as_a_session_is_not_multiplied(tmp_path):
    assert_no_dose(measure(write_export(tmp_path, RD=part_dose(1, "FRACTION_SESSION"))), "not the dose of one session")
    write_export(tmp_path, RP=prescribing(60, 3), RD=part_dose(1, "FRACTION_SESSION"))
    assert_no_dose(measure(tmp_path), "not the dose of one session")
    assert_measures(measure(write_export(tmp_path, RP=prescribing(60, 3), RD=part_dose(1 / 3, "FRACTION_SESSION"))))


def coded_dose(meaning):
    dose = changed(make_dose(0.9, label="coded"), DoseType="CODED")
    dose[0x30040021] = DataElement(0x30040021, "SQ", [item(CodeMeaning=meaning)])
    return dose


@pytest.mark.parametrize(
    ("dose", "words"),
    [
        (coded_dose("EQD2"), "CODED (EQD2)"),
        (coded_dose("Linear energy transfer"), "Linear energy transfer"),
        (changed(make_dose(0.9), DoseType="CODED"), "CODED"),
        (changed(make_dose(0.9), DoseType="BIOLOGICAL"), "BIOLOGICAL"),
        (changed(make_dose(0.9), DoseComment="Plan EQD2 a/b=3"), "converted dose"),
        (changed(make_dose(0.9), SeriesDescription="BED3 sum"), "converted dose"),
        (changed(make_dose(0.9), SeriesDescription="Plan BED10"), "converted dose"),
        (changed(make_dose(0.9), DoseComment="2Gy equivalent dose"), "converted dose"),
        (changed(make_dose(0.9), DerivationCodeSequence=[item(CodeValue="121377")]), "converted dose"),
    ],
)
def test_only_physical_dose_is_taken_for_physical_dose(tmp_path, dose, words):
    assert_no_dose(measure(write_export(tmp_path, RD=dose)), words)
    assert_measures(measure(write_export(tmp_path, other=dose)))


def test_physical_dose_may_be_coded_or_go_to_a_tumour_bed(tmp_path):
    assert_measures(measure(write_export(tmp_path, RD=coded_dose("Physical Dose"))), mean_gy=42.3)
    assert_measures(measure(write_export(tmp_path, RD=changed(make_dose(), DoseComment="TUMOR BED 66Gy"))))


def brachy_plan(kind):
    plan = changed(WRITER.plan([5]), BrachyTreatmentType=kind)
    plan.FractionGroupSequence[0].NumberOfBrachyApplicationSetups = 1
    return plan


@pytest.mark.parametrize("kind", ["HDR", "PDR", "LDR", "MDR", "MANUAL", None])
@pytest.mark.parametrize("summation", ["PLAN", "BRACHY"])
def test_brachytherapy_is_used_only_on_the_sites_word_and_has_eqd2_only_as_hdr(tmp_path, kind, summation):
    write_export(tmp_path, RP=brachy_plan(kind), RD=part_dose(0.2, summation))
    assert_no_dose(measure(tmp_path), "brachytherapy")
    assert_no_dose(measure(tmp_path, patients=choices(tmp_path, fractions=5)), "brachytherapy")
    settled = choices(tmp_path, fractions="5 of 1")
    assert_measures(measure(tmp_path, patients=settled))
    if kind == "HDR":
        assert_measures(measure(tmp_path, physical=False, patients=settled), mean_gy=box_eqd2(1, 5))
    else:
        assert_no_dose(measure(tmp_path, physical=False, patients=settled), "dose rate")


@pytest.mark.parametrize("dose", [part_dose(1, "BRACHY"), make_dose(6)])
def test_brachytherapy_without_its_plan_shows_in_its_dose(tmp_path, dose):
    assert_no_dose(measure(write_export(tmp_path, RP=None, RD=dose)), "brachytherapy")


@pytest.mark.parametrize(
    "plan", [ion_plan(), changed(WRITER.plan([25]), BeamSequence=[item(BeamNumber=1, RadiationType="PROTON")])]
)
def test_proton_dose_is_in_gy_rbe_unless_physical_dose_is_asked_for(tmp_path, plan):
    write_export(tmp_path, RP=plan, RD=make_dose(1 / 1.1))
    assert_no_dose(measure(tmp_path), "Gy(RBE)", "proton_rbe")
    assert_measures(measure(tmp_path, proton_rbe=1.1))
    assert_measures(measure(tmp_path, physical=False, proton_rbe=1.1), mean_gy=box_eqd2(1, 25))
    assert_measures(measure(tmp_path, proton_rbe=1), mean_gy=47 / 1.1)
    assert_no_dose(measure(tmp_path, proton_dose="physical", proton_rbe=1), "holds Gy(RBE)")
    save(tmp_path, both=effective_dose())
    assert_measures(measure(tmp_path))
    assert_measures(measure(tmp_path, proton_rbe=1.1))
    assert_measures(measure(tmp_path, proton_dose="physical"), mean_gy=47 / 1.1)
    (tmp_path / "RD.dcm").unlink()
    assert_no_dose(measure(tmp_path, proton_dose="physical"), "holds Gy(RBE)")


def test_the_rbe_of_protons_is_applied_to_nothing_else(tmp_path):
    assert_measures(measure(write_export(tmp_path), proton_rbe=1.1))
    assert_no_dose(measure(write_export(tmp_path, RP=ion_plan("ION")), proton_rbe=1.1), "Gy(RBE)")
    with pytest.raises(InputError, match="proton_rbe must be"):
        measure(tmp_path, proton_rbe=11)
    with pytest.raises(InputError, match="proton_dose must be"):
        measure(tmp_path, proton_dose="Gy")


def test_a_dose_that_refers_to_an_absent_ion_plan_is_known_for_one(tmp_path):
    dose = make_dose()
    dose.ReferencedRTPlanSequence[0].ReferencedSOPClassUID = uid.RTIonPlanStorage
    assert_no_dose(measure(write_export(tmp_path, RP=None, RD=dose)), "Gy(RBE)")


def test_a_site_follows_the_studys_choice_of_proton_dose(tmp_path):
    write_export(tmp_path / "images", RP=ion_plan(), RD=make_dose(1 / 1.1))
    (tmp_path / "clinical.csv").write_text("patient_id,y\np1,1\n")
    (tmp_path / "site.toml").write_text(
        'name = "a"\nclinical = "clinical.csv"\nimages = "images"\n[imaging]\nproton_rbe = 1.1\n'
    )
    mean = Predictor("Parotid_L.Dmean", "physical")
    for definition, mean_gy in ((FeatureDefinition(), 47), (FeatureDefinition(proton_dose="Physical"), 47 / 1.1)):
        cohort = build_cohort(read_site_file(tmp_path / "site.toml"), DataNeeds("y", (mean,), {}, definition))
        assert cohort.columns[mean] == pytest.approx([mean_gy], abs=0.02)


def test_the_default_proton_dose_changes_no_fingerprint():
    assert FeatureDefinition().model_dump() == {"alpha_beta_gy": 3, "cluster_grid_mm": 2}
    assert FeatureDefinition(proton_dose="physical").model_dump()["proton_dose"] == "physical"


@pytest.mark.parametrize(
    "attributes",
    [
        {"SOPClassUID": HALCYON},
        {"SOPClassUID": HALCYON, "Modality": None},
        {"SOPClassUID": "1.2.3.4.5"},
        {"SOPClassUID": "1.2.840.10008.5.1.4.1.1.481.12", "Modality": "RTRAD"},
    ],
)
def test_a_plan_is_a_plan_whatever_its_class(tmp_path, attributes):
    write_export(tmp_path, RP=changed(WRITER.plan([25]), **attributes))
    assert_measures(measure(tmp_path, physical=False), mean_gy=box_eqd2(1, 25))
    save(tmp_path, boost=changed(WRITER.plan([5], "Boost"), **attributes))
    assert_no_dose(measure(tmp_path), "without a dose", "'Boost'")
    (tmp_path / "boost.dcm").write_bytes((tmp_path / "boost.dcm").read_bytes()[:-30])
    assert_no_dose(measure(tmp_path), "boost.dcm cannot be read")


def test_a_treatment_record_or_a_printout_is_no_plan(tmp_path):
    record = changed(WRITER.plan([5], "Record"), SOPClassUID="1.2.246.352.70.1.71", Modality="RTRECORD")
    printout = WRITER._instance(uid.EncapsulatedPDFStorage, "RTPLAN", "Printout")
    assert_measures(measure(write_export(tmp_path, record=record, printout=printout)))


def test_a_dose_far_above_its_prescription_is_used_only_on_the_sites_word(tmp_path):
    write_export(tmp_path, RP=prescribing(70, 35), RD=make_dose(100 / 35))
    assert_no_dose(measure(tmp_path), "70 Gy were prescribed", "cGy")
    assert_measures(measure(tmp_path, patients=choices(tmp_path, fractions="35 of 35")), mean_gy=4700 / 35)


@pytest.mark.parametrize(("fractions", "session_gy"), [(1, 8), (2, 2), (5, 2), (5, 4), (10, 1.1), (6, 0.5), (3, 18)])
def test_small_and_short_courses_that_fit_their_plan_are_read(tmp_path, fractions, session_gy):
    plan = plan_with_beams((fractions, [1]))
    plan.FractionGroupSequence[0].ReferencedBeamSequence[0].BeamDose = session_gy
    share = 1.05 * fractions * session_gy / 66.7
    assert_measures(measure(write_export(tmp_path, RP=plan, RD=make_dose(share))), mean_gy=47 * share)


@pytest.mark.parametrize(("wanted", "name"), [("rbe", "both.dcm"), ("physical", "RD.dcm")])
def test_the_scans_for_a_segmentation_network_hold_the_proton_dose_that_is_asked_for(tmp_path, wanted, name):
    hu = np.pad(np.full((14, 24, 24), 40.0), ((0, 0), (4, 4), (4, 4)), constant_values=-1000)
    for number, image in enumerate(WRITER.ct_slices(hu, (-46, -46, -21), (3, 3, 3))):
        save(tmp_path / "images", **{f"CT{number}": image})
    write_export(tmp_path / "images", RP=ion_plan(), RD=make_dose(1 / 1.1), both=effective_dose())
    (tmp_path / "clinical.csv").write_text("patient_id\np1\n")
    (tmp_path / "site.toml").write_text('name = "north"\nclinical = "clinical.csv"\nimages = "images"\n')
    needs = DataNeeds(
        None, (), {}, FeatureDefinition(proton_dose=wanted), segmentation=Layout(organs=["Parotid_L", "Parotid_R"])
    )
    (scan,) = build_cohort(read_site_file(tmp_path / "site.toml"), needs).scans
    assert [phase.name for phase in scan.sources.phases] == [name]
