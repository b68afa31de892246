"""A cohort's whole DVHs, which a fit of the LKB model needs."""

import json

import numpy as np
import pytest
from scipy.stats import norm

from fedntcp_common.dosimetry.differential_dvh import WholeDvh
from fedntcp_common.io.errors import InputError
from images.exports import box_eqd2, write_export
from tables.test_dvh_columns import PHYSICAL, RAMP, RECTUM, THYROID, table


def test_from_images_they_give_the_same_geud_as_the_feature(load, tmp_path):
    wanted, site = WholeDvh("Parotid_L", "eqd2"), f"images = '{write_export(tmp_path)}'"
    for predictors in (["Parotid_L.gEUD8"], [], ["Parotid_L.gEUD8"]):  # the last is from the cache
        cohort = load("patient_id,y\np1,1\np2,0\n", predictors, site=site, dvhs=(wanted,))
        assert cohort.patient_ids == ("p1",)
        assert cohort.dvhs[wanted].geud_gy(1) == pytest.approx([box_eqd2(1, 25)], abs=0.02)
        for column in cohort.columns.values():
            assert cohort.dvhs[wanted].geud_gy(8) == pytest.approx(column, rel=1e-12)


def test_rows_follow_the_patients(load):
    wanted = WholeDvh("Rectum", "physical")
    rows = [RAMP, RAMP * np.nan, np.append(RAMP[10:], [0] * 10), np.where(RAMP < 50, 0, RAMP)]
    cohort = load(table(rows), [], site=PHYSICAL, dvhs=(wanted,)).without(["p0"])
    assert cohort.patient_ids == ("p2", "p3")
    assert cohort.dvhs[wanted].geud_gy(1) == pytest.approx([30, 35.25])
    with pytest.raises(InputError, match="no DVH of Heart"):
        load(table(rows), [], dvhs=(WholeDvh("Heart", "eqd2"),))


@pytest.mark.parametrize(
    ("key", "structure", "site"), [("thyroid_any_event", "Glnd_Thyroid", THYROID), ("rectum", "Rectum", RECTUM)]
)
def test_real_dvhs_give_the_lkb_likelihoods_of_r(load, shared_data, key, structure, site):
    """Every patient counts here, so the rising DVHs and the one that is cut off do too."""
    expected = json.loads((shared_data / "cohorts/reference.json").read_text())["lkb"][key]
    path, wanted = shared_data / "cohorts" / expected["file"], WholeDvh(structure, "physical")
    cohort = load(path, [], site=site, outcome=expected["outcome"], dvhs=(wanted,))
    for fit in (expected["best"], *expected["at_fixed_n"]):
        t = (cohort.dvhs[wanted].geud_gy(1 / fit["n"]) - fit["td50"]) / (fit["m"] * fit["td50"])
        assert norm.logcdf(np.where(cohort.outcome, t, -t)).sum() == pytest.approx(fit["loglik"], abs=1e-7)
    if structure == "Glnd_Thyroid":
        noted = [note.partition(":")[0].removeprefix("NCKUH_") for note in cohort.notes]
        assert noted == ["009", "038", "117", "264", "318", "322", "495", "515"]
