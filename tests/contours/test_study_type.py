"""A segmentation study is a type of its own, stored as version 0.1.0 stored it."""

import pytest

from contours.scans import GLANDS, write_site
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.rounds import RefusalError
from fedntcp_common.study.segmentation import SegmentationStudy
from fedntcp_common.study.study_file import read_study

STUDY = """name = "glands"
external_sites = ["ext"]
seed = 3
[segmentation]
organs = ["Parotids"]
[privacy]
min_count = 6
"""
FINGERPRINT_IN_0_1_0 = "4d0c08ec405b6477ec4299e9d36f66f4f06f6e8f4b220aa5bd836efe714c3acf"


def study_of(folder, top=""):
    (folder / "study.toml").write_text(top + STUDY)
    return read_study(folder / "study.toml")


@pytest.mark.parametrize("top", ["", "leave_one_site_out = false\ndescribe = []\n", "features.alpha_beta_gy = 3\n"])
def test_its_fingerprint_is_unchanged(tmp_path, top):
    assert study_of(tmp_path, top).fingerprint == FINGERPRINT_IN_0_1_0


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("features.alpha_beta_gy = 10\n", "features: a study with .segmentation."),
        ('models.m.kind = "logistic"\n', "models: a study with .segmentation."),
        ("sead = 1\n", "Did you mean 'seed'"),
    ],
)
def test_a_key_that_it_does_not_use_is_refused(tmp_path, top, message):
    with pytest.raises(InputError, match=message):
        study_of(tmp_path, top)


def test_a_site_that_approves_it_holds_no_outcome(tmp_path):
    study, site = study_of(tmp_path), Approvals(write_site(tmp_path / "a", dict.fromkeys(range(6), GLANDS)))
    cohort = cohort_for(site.site, study)
    assert (cohort.outcomes, cohort.headcount()) == (None, "6 patients")
    site.approve(study, cohort, {"a": site.keys.mask.public_key().public_bytes_raw()})
    stored = site.find(study.fingerprint)
    assert isinstance(stored.study, SegmentationStudy)
    assert (stored.study.fingerprint, stored.shards) == (FINGERPRINT_IN_0_1_0, ())
    with pytest.raises(RefusalError, match="outside the approved study"):
        _ = stored.toxicity_study
