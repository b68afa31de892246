"""Which doses, plan, structure set and ROI make up a patient's treatment."""

import shutil

import pytest

import fedntcp
from fedntcp.synthetic.dicom_rt import DicomWriter, save
from fedntcp_client.intake.exports.image_settings import ImageSettings
from fedntcp_client.intake.images.extraction import choose_sources, discover_site, measure_patients, reading_of
from fedntcp_client.intake.images.patient_features import FeatureRequest
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.variables.declarations import Predictor
from images.exports import (
    WRITER,
    assert_measures,
    assert_no_dose,
    box,
    box_eqd2,
    choices,
    make_dose,
    measure,
    part_dose,
    plan_with_beams,
    right_box,
    write_export,
)

PAIR = {"Lt Parotid": box(), "Rt Parotid": right_box()}


def test_eqd2_uses_the_plans_count(tmp_path):
    assert_measures(measure(write_export(tmp_path), physical=False), mean_gy=box_eqd2(1, 25))


@pytest.mark.parametrize("plan", [None, WRITER.plan([0]), WRITER.plan([""]), WRITER.plan([])])
def test_without_a_count_there_is_no_eqd2(tmp_path, plan):
    write_export(tmp_path, RP=plan)
    assert_no_dose(measure(tmp_path, physical=False), "number of fractions")
    assert_measures(measure(tmp_path))
    assert_measures(measure(tmp_path, physical=False, fractions=10), mean_gy=box_eqd2(1, 10))


def test_a_stated_count_that_contradicts_the_plan_must_be_settled(tmp_path):
    for physical in (False, True):
        assert_no_dose(measure(write_export(tmp_path), physical=physical, fractions=35), "25 fractions, but 35")
    row = measure(tmp_path, physical=False, fractions=35, patients=choices(tmp_path, fractions="35 of 35"))
    assert_measures(row, mean_gy=box_eqd2(1, 35))


def test_a_course_that_was_stopped_early_has_less_dose(tmp_path):
    assert_no_dose(measure(write_export(tmp_path), patients=choices(tmp_path, fractions=20)), "'20 of 25'")
    stopped = choices(tmp_path, fractions="20 of 25")
    assert_measures(measure(tmp_path, patients=stopped), mean_gy=0.8 * 47)
    assert_measures(measure(tmp_path, physical=False, patients=stopped), mean_gy=box_eqd2(0.8, 20))


def test_a_dose_of_several_fraction_groups_is_not_scaled(tmp_path):
    write_export(tmp_path, RP=WRITER.plan([25, 10]))
    assert_no_dose(measure(tmp_path, patients=choices(tmp_path, fractions="33 of 35")), "a dose for each group")


def test_a_whole_course_saved_as_one_fraction_has_no_eqd2_until_it_is_settled(tmp_path):
    write_export(tmp_path, RP=WRITER.plan([1]))
    assert_no_dose(measure(tmp_path, physical=False), "Gy a fraction")
    assert_measures(measure(tmp_path))
    for count in (1, 25):
        row = measure(tmp_path, physical=False, patients=choices(tmp_path, fractions=count))
        assert row["Dmean"] == pytest.approx(box_eqd2(1, count), rel=1e-3)


@pytest.mark.parametrize(("plan", "stated"), [(WRITER.plan([15]), None), (None, 15)])
def test_one_session_of_a_short_course_does_not_pass_for_all_of_it(tmp_path, plan, stated):
    write_export(tmp_path, RP=plan, RD=make_dose(0.045))
    assert_no_dose(measure(tmp_path, fractions=stated), "one session of 15")
    assert_measures(measure(tmp_path, patients=choices(tmp_path, fractions="15 of 1")), mean_gy=47 * 0.045 * 15)


def test_beam_doses_count_once_and_never_with_the_plans(tmp_path):
    beams = {"B1": part_dose(0.4, "BEAM", beams=[1]), "B2": part_dose(0.6, "BEAM", beams=[2])}
    write_export(tmp_path, RP=plan_with_beams((25, [1, 2])), zeros=part_dose(0, "BEAM", beams=[1, 2]), **beams)
    assert_measures(measure(tmp_path))
    (tmp_path / "RD.dcm").unlink()
    assert_measures(measure(tmp_path, physical=False), mean_gy=box_eqd2(1, 25))
    save(tmp_path, again=part_dose(0.5, "BEAM", beams=[2], label="recalculated"))
    assert_no_dose(measure(tmp_path), "exactly once")
    (tmp_path / "again.dcm").unlink()
    (tmp_path / "B2.dcm").unlink()
    assert_no_dose(measure(tmp_path), "exactly once")
    (tmp_path / "RP.dcm").unlink()
    assert_no_dose(measure(tmp_path), "without its plan")


@pytest.mark.parametrize(("summation", "share"), [("FRACTION", 1), ("FRACTION_SESSION", 0.04), ("BEAM_SESSION", 0.04)])
def test_only_a_session_dose_is_multiplied(tmp_path, summation, share):
    write_export(tmp_path, RP=plan_with_beams((25, [1])), RD=part_dose(share, summation, beams=[1]))
    assert_measures(measure(tmp_path))


def test_a_session_dose_needs_a_count(tmp_path):
    assert_no_dose(measure(write_export(tmp_path, RP=None, RD=part_dose(0.04, "FRACTION_SESSION"))), "one session")


def test_fraction_groups_with_their_own_doses_are_converted_one_by_one(tmp_path):
    plan = plan_with_beams((25, [1]), (3, [2]))
    write_export(tmp_path, RP=plan, G1=part_dose(0.7, "FRACTION", 1), G2=part_dose(0.3, "BEAM", 2, [2]))
    assert_measures(measure(tmp_path, physical=False), mean_gy=box_eqd2(0.7, 25) + box_eqd2(0.3, 3))
    (tmp_path / "RD.dcm").unlink()
    (tmp_path / "G2.dcm").unlink()
    assert_no_dose(measure(tmp_path), "fraction group 2")


def test_one_dose_over_fraction_groups_needs_the_sites_consent(tmp_path):
    write_export(tmp_path, RP=WRITER.plan([25, 7, 3]))
    mean = Predictor("Parotid_L.Dmean", "eqd2")

    def run(settings):
        patients = choose_sources(discover_site(tmp_path, settings, tmp_path / ".cache"), settings, {"p1": 35})
        return dict(
            measure_patients(FeatureRequest((mean,), FeatureDefinition(), reading_of(settings)), patients, None, None)
        )

    assert "25 + 7 + 3" in run(ImageSettings())["p1"].problems[0]
    (accepted,) = run(ImageSettings(patients=choices(tmp_path, fractions=35))).values()
    assert accepted.summed_fractions
    assert accepted.values[0] == pytest.approx(box_eqd2(1, 35), abs=0.02)


@pytest.fixture
def two_plans(tmp_path):
    return write_export(tmp_path, RP2=WRITER.plan([5], "Boost"), RD2=make_dose(0.2, plan="Boost"))


@pytest.mark.parametrize(
    ("cells", "mean_gy"),
    [
        ({"plan": "boost"}, box_eqd2(0.2, 5)),
        ({"plan": "Plan\N{NO-BREAK SPACE}+  Boost"}, box_eqd2(1, 25) + box_eqd2(0.2, 5)),
        ({"plan": "RD.dcm"}, box_eqd2(1, 25)),
        ({"plan": "Plan + Boost"}, box_eqd2(1, 25) + box_eqd2(0.2, 5)),
        ({"plan": "Boost+Plan", "fractions": "2 of 5+25"}, box_eqd2(1, 25) + box_eqd2(0.08, 2)),
    ],
)
def test_the_site_chooses_or_adds_plans(two_plans, cells, mean_gy):
    assert_measures(measure(two_plans, physical=False, patients=choices(two_plans, **cells)), mean_gy=mean_gy)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({"plan": ""}, "'Plan', 'Boost'"),
        ({"plan": "Bost"}, "is not one of"),
        ({"plan": "Plan + RD.dcm"}, "is not one of"),
        ({"plan": "Plan + Boost", "fractions": 30}, "2 phases"),
    ],
)
def test_two_plans_are_never_guessed_at(two_plans, cells, words):
    assert_no_dose(measure(two_plans, physical=False, patients=choices(two_plans, **cells)), words)


def test_phases_in_different_frames_are_not_added(two_plans):
    boost = make_dose(0.2, plan="Boost")
    boost.FrameOfReferenceUID = "1.2.3"
    save(two_plans, RD2=boost)
    assert_no_dose(measure(two_plans, patients=choices(two_plans, plan="Plan + Boost")), "frames of reference")


def test_a_plan_without_a_dose_may_be_a_lost_phase_unless_it_is_for_verification(tmp_path):
    other = WRITER.plan([5], "Boost")
    assert_no_dose(measure(write_export(tmp_path, RP2=other)), "without a dose")
    assert_no_dose(measure(tmp_path, patients=choices(tmp_path, plan="Boost")), "has no dose")
    other.PlanIntent = "VERIFICATION"
    assert_measures(measure(write_export(tmp_path, RP2=other)))


def test_two_doses_of_one_plan_are_rivals_even_under_one_uid(tmp_path):
    assert_no_dose(measure(write_export(tmp_path, RD2=make_dose(0.9))), "'RD.dcm', 'RD2.dcm'")
    assert_no_dose(measure(tmp_path, patients=choices(tmp_path, plan="RD.dcm + RD2.dcm")), "twice")
    assert_no_dose(measure(write_export(tmp_path / "other", RP2=WRITER.plan([30]))), "share one UID")


def test_a_second_copy_of_the_export_changes_nothing(tmp_path):
    shutil.copytree(write_export(tmp_path / "a"), tmp_path / "backup")
    assert_measures(measure(tmp_path))


def test_the_structure_set_is_the_one_that_the_plan_refers_to(tmp_path):
    write_export(tmp_path, RS2=WRITER.structure_set({"Parotid_L": box(x=(20, 40))}, "Research"))
    assert_measures(measure(tmp_path))
    (tmp_path / "RS.dcm").unlink()
    assert_no_dose(measure(tmp_path), "was not exported", "'Research'")
    assert_measures(measure(tmp_path, patients=choices(tmp_path, structure_set="Research")), mean_gy=50)
    assert_no_dose(measure(tmp_path, patients=choices(tmp_path, structure_set="Other")), "is not one of")
    (tmp_path / "RP.dcm").unlink()
    assert_no_dose(measure(write_export(tmp_path, RP=None)), "several structure sets")


def test_files_linked_by_uid_may_differ_in_patient_id(tmp_path):
    structures = WRITER.structure_set({"Parotid_L": box()})
    structures.PatientID = "renamed"
    row = measure(write_export(tmp_path, RS=structures))
    assert_measures(row)
    assert row["patient_id"] == "p1"


def test_patients_in_one_folder_stay_apart_even_with_equal_uids(tmp_path):
    for name, share in (("007", 1.0), ("7", 0.5)):
        files = {"a": WRITER.structure_set({"Parotid_L": box()}), "b": WRITER.plan([25]), "c": make_dose(share)}
        for dataset in files.values():
            dataset.PatientID = name
        save(tmp_path, **{f"{key}{name}": dataset for key, dataset in files.items()})
    table = fedntcp.extract(tmp_path, "Parotid_L", "Dmean", physical=True).set_index("patient_id")
    assert table["Parotid_L.Dmean"].to_dict() == pytest.approx({"007": 47, "7": 23.5}, abs=0.01)


def test_a_folder_names_a_patient_whose_id_was_blanked(tmp_path):
    assert measure(write_export(tmp_path / "case 3", writer=DicomWriter("")))["patient_id"] == "case 3"


def test_two_rois_for_one_organ_are_a_problem_that_the_site_settles(tmp_path):
    write_export(tmp_path, {"Parotid_L": box(x=(20, 40)), "Lt Parotid": box(), "L Parotid": [], "Parotid_L-PTV": box()})
    assert_no_dose(measure(tmp_path), "'Parotid_L' and 'Lt Parotid' could each be it")
    assert_measures(measure(tmp_path, roi_names={"Parotid_L": ["Absent", "lt parotid"]}))
    assert_measures(measure(tmp_path, patients=choices(tmp_path, Parotid_L="Lt Parotid")))
    assert_no_dose(measure(tmp_path, patients=choices(tmp_path, Parotid_L="Lt Parotd")), "Did you mean 'Lt Parotid'")
    assert_measures(measure(tmp_path, "Parotid_L-PTV"))
    assert_no_dose(measure(tmp_path, "Cavity_Oral"), "no ROI was found")


def test_sides_are_checked_against_the_geometry(tmp_path):
    write_export(tmp_path, {"Parotid_R": box(), "Parotid_L": right_box()})
    assert_no_dose(measure(tmp_path), "left and right are swapped")
    assert_no_dose(measure(tmp_path, "Parotids"), "left and right are swapped")
    assert_measures(measure(tmp_path, patients=choices(tmp_path, Parotid_L="Parotid_R", Parotid_R="Parotid_L")))
    write_export(tmp_path, {"Parotid_L": right_box(), "Spinal Cord": box(x=(-4, 4))})
    assert_no_dose(measure(tmp_path), "left side of 'Spinal Cord'")


def test_combined_ipsilateral_and_contralateral_organs(tmp_path):
    write_export(tmp_path, PAIR | {"Lt Parotid": box(y=(-5, 15))})
    assert_measures(measure(tmp_path, "Parotids"), volume_cc=12.6, mean_gy=43)
    assert_measures(measure(tmp_path, "Parotid_Ipsi"), volume_cc=8.4)
    assert_measures(measure(tmp_path, "Parotid_Contra"), mean_gy=35)
    assert measure(tmp_path, "Parotids", ["cluster1_10"])["cluster1_10"] == pytest.approx(2 / 3)


def test_a_missing_gland_is_a_problem_unless_it_was_removed(tmp_path):
    write_export(tmp_path, {"Lt Parotid": box()})
    assert_no_dose(measure(tmp_path, "Parotids"), "Parotid_R: ")
    removed = choices(tmp_path, Parotid_R="Removed")
    for structure in ("Parotids", "Parotid_Contra"):
        assert_measures(measure(tmp_path, structure, patients=removed))
    for structure in ("Parotid_R", "Parotid_Ipsi"):
        assert_no_dose(measure(tmp_path, structure, patients=removed), "removed by surgery")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("patient_id,fraction\np1,35\n", "Did you mean 'fractions'"),
        ("patient_id,comment\np1,none\n", "needs a column"),
        ("patient_id,fractions\np1,3.5\n", "row 2: fractions is '3.5'"),
        ("patient_id,fractions\np1,0\n", "from 1 to 100"),
        ("patient_id,Parotid_L,Lt Parotid\np1,a,b\n", "two columns"),
        ("patient_id,fractions\np11,35\n", "no patient 'p11'"),
    ],
)
def test_a_faulty_per_patient_table_is_refused(tmp_path, text, words):
    (table := tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        discover_site(write_export(tmp_path), ImageSettings(patients=table), tmp_path / ".cache")


def test_a_choice_is_not_lost_with_the_leading_zeros_of_its_id(tmp_path):
    (table := tmp_path / "table.csv").write_text("patient_id,fractions\n7,35\n")
    with pytest.raises(InputError, match="spell '7' as '007'"):
        measure(write_export(tmp_path, writer=DicomWriter("007")), patients=table)


def test_patients_without_an_id_are_told_apart_by_their_own_folders(tmp_path):
    for name in ("a", "b"):
        writer = DicomWriter(name)
        files = {"RTDOSE": make_dose(writer=writer), "RTSTRUCT": writer.structure_set({"Parotid_L": box()})}
        for kind, dataset in files.items():
            dataset.PatientID = ""
            save(tmp_path / name / "DICOM" / kind, image=dataset)
    table = fedntcp.extract(tmp_path, metrics="Dmean", physical=True)
    assert table.round(1).to_numpy().tolist() == [["a", 47, ""], ["b", 47, ""]]


def test_an_edited_copy_of_the_other_gland_is_not_on_its_side(tmp_path):
    write_export(tmp_path, {"Parotid_L": box(), "Parotid_R": box(x=(8, 30))})
    assert_no_dose(measure(tmp_path, "Parotid_R"), "right side")


def test_a_cause_is_given_once_and_the_other_side_is_never_offered(tmp_path):
    write_export(tmp_path, {"Parotid_L": box(), "PTV": box()})
    table = fedntcp.extract(tmp_path, ["Parotids", "Parotid_Contra", "Parotid_R", "Heart"])
    assert table.problems[0] == "Parotid_R, Heart: no ROI was found."
