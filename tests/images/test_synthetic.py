"""The demo's simulated patients."""

import numpy as np
import pytest

import fedntcp
from fedntcp.synthetic.anatomy import Anatomy
from fedntcp.synthetic.hospitals import HOSPITALS, true_mean_eqd2_gy, write_patient


@pytest.mark.parametrize("hospital", HOSPITALS, ids=lambda hospital: hospital.name)
def test_the_files_give_back_the_doses_that_the_outcomes_were_drawn_from(tmp_path, hospital):
    head = Anatomy.draw(np.random.default_rng(hospital.fractions))
    write_patient(tmp_path, hospital, head)
    (row,) = fedntcp.extract(tmp_path, ["Parotids", "Glnd_Submands", "Bone_Mandible"], "Dmean").to_dict("records")
    assert row["problems"] == ""
    for stem in ("Parotid", "Glnd_Submand"):
        assert row[f"{stem}s.Dmean"] == pytest.approx(true_mean_eqd2_gy(hospital, head, stem), abs=0.5)
