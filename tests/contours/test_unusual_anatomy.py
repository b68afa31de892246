"""Organs in several pieces, and heads that are turned or tilted."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from contours.scans import FINE, GLANDS, HEAD, LEAST_DICE, Patient, dose_gy, write_site, write_study, write_volume
from fedntcp_client.intake.images import automatic_contours
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.dosimetry.geometry import Grid
from fedntcp_common.models.model_file import read_segmenter
from fedntcp_common.segmentation.drawing import ContourPredictor, _drawing
from fedntcp_common.segmentation.pose import Pose, find_pose
from fedntcp_common.study.study_file import read_study

PATIENT = Patient(30)
ROOM = Grid.centred(np.zeros(3), (40, 60, 80), (3.0, 3.0, 3.0))
Z, Y, X = np.ix_(*ROOM.positions_mm)
JAW = (abs(np.hypot(X, Y - 20) - 45) < 7) & (Y < 40) & (abs(Z) < 12)
JAW_CC = (10, 100)


def drawn(probability, plausible_cc=JAW_CC, partner=None):
    probability = probability.astype(np.float32)
    return _drawing(probability, probability, ROOM, ROOM, plausible_cc, partner)


def ball(x, y, z, radius_mm):
    return (X - x) ** 2 + (Y - y) ** 2 + (Z - z) ** 2 < radius_mm**2


@given(gaps=st.lists(st.tuples(st.integers(-70, 70), st.integers(4, 28)), min_size=1, max_size=2))
def test_a_jaw_keeps_every_piece_between_its_resections(gaps):
    along_mm, left = 45 * np.arctan2(X, 20 - Y), JAW
    for middle_mm, width_mm in gaps:
        left = left & (abs(along_mm - middle_mm) > width_mm / 2)
    drawing = drawn(0.95 * left)
    assert drawing.doubt == "" and np.array_equal(drawing.occupancy.mask_on(ROOM), left)


def test_a_piece_that_is_far_off_or_less_sure_is_a_doubt_and_a_faint_or_tiny_one_is_not():
    near, far = ball(0, 20, 30, 15), ball(100, -70, 40, 15)
    for extra in (0.95 * far, 0.65 * near):
        assert f"another {0.027 * (extra > 0).sum():.1f} cc may be a piece" in drawn(0.95 * JAW + extra).doubt
    for extra in (0.5 * near, 0.5 * far, 0.95 * ball(100, -70, 40, 5)):
        drawing = drawn(0.95 * JAW + extra)
        assert drawing.doubt == "" and np.array_equal(drawing.occupancy.mask_on(ROOM), JAW)


def test_the_other_sides_gland_is_not_taken_for_a_piece():
    left, right = ball(25, 0, 0, 14), ball(-25, 0, 0, 13)
    drawing = drawn(0.95 * left + 0.9 * right, (3, 30), partner=0.95 * right)
    assert "may be a piece" in drawing.doubt and np.array_equal(drawing.occupancy.mask_on(ROOM), left)


@given(degrees=st.tuples(st.integers(-30, 30), st.integers(-30, 30), st.integers(-180, 180)))
def test_the_search_ends_within_the_turns_that_a_network_learns(degrees):
    true = Rotation.from_euler("xyz", degrees, degrees=True)

    def off_degrees(turn):
        return np.degrees((turn.inv() * true).magnitude())

    pose = find_pose(lambda turn, at: Pose(turn, at, 0.75 * np.exp(-((off_degrees(turn) / 45) ** 3))), np.zeros(3))
    assert off_degrees(pose.turn if pose else Rotation.identity()) < 12
    assert pose is None or (off_degrees(Rotation.identity()) > 5 and not pose.is_doubtful)


@pytest.mark.parametrize("degrees", [(0, 0, 25), (0, 0, -40), (0, 35, 0), (-35, 0, 0), (20, -20, 30), (0, 0, 90)])
def test_a_turned_head_gets_its_glands(trained, degrees):
    turn = Rotation.from_euler("xyz", degrees, degrees=True)
    drawings = ContourPredictor(read_segmenter(trained.model)).draw(PATIENT.turned_ct(turn))
    for organ in GLANDS:
        assert drawings[organ].doubt == "", organ
        found = drawings[organ].occupancy.mask_on(Grid(turn.apply(FINE.axes), FINE.positions_mm))
        true = PATIENT.inside(organ, FINE)
        assert 2 * (found & true).sum() / (found.sum() + true.sum()) > LEAST_DICE[organ], organ


def test_a_pose_that_the_network_is_unsure_of_is_named(trained, monkeypatch):
    guess = Pose(Rotation.from_euler("x", 30, degrees=True), np.zeros(3), 0.4)
    monkeypatch.setattr("fedntcp_common.segmentation.drawing.find_pose", lambda look, centre_mm: guess)
    drawings = ContourPredictor(read_segmenter(trained.model)).draw(PATIENT.ct())
    assert all("turned or tilted too far" in drawing.doubt for drawing in drawings.values())


def test_a_study_measures_both_pieces_of_a_divided_gland(trained, tmp_path):
    site, gland = write_site(tmp_path, {30: ()}), PATIENT.inside("Parotid_L", HEAD)
    z, y, x = np.ix_(*HEAD.positions_mm)
    lower = gland & (z < PATIENT.glands["Parotid_L"].centre_mm[2])
    divided = (gland & ~lower) | np.roll(lower, -8, axis=0)
    ct_hu = np.where(divided, -90, PATIENT.ct(glands=GLANDS[1:]).values)
    write_volume(tmp_path / "images" / "p30" / "ct.nii", ct_hu.astype(np.int16))
    found = cohort_for(read_site_file(site), read_study(write_study(tmp_path, trained.model)))
    ((mean_gy,),) = found.columns.values()
    assert mean_gy == pytest.approx(dose_gy(x, y, z)[divided].mean(), abs=0.5)


def test_contours_that_an_earlier_method_cached_are_drawn_again(trained, tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Earlier(automatic_contours.DrawRequest):
        method: int = 1

    Earlier.__qualname__ = "DrawRequest"
    site, study = read_site_file(write_site(tmp_path, {30: ()})), read_study(write_study(tmp_path, trained.model))
    with monkeypatch.context() as patch:
        patch.setattr(automatic_contours, "DrawRequest", Earlier)
        cohort_for(site, study)
    calls, contour_predictor = [], automatic_contours.contour_predictor
    monkeypatch.setattr(
        automatic_contours, "contour_predictor", lambda model: calls.append(model) or contour_predictor(model)
    )
    cohort_for(site, study)
    cohort_for(site, study)
    assert len(calls) == 1
