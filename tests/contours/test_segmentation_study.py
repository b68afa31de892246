"""Training and judging a segmentation network across sites."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.metrics import compute_average_surface_distance, compute_dice, compute_hausdorff_distance

from contours.scans import GLANDS, LEAST_DICE, STUDY, Patient, write_site
from fedntcp.api.simulation import Observer, approved_sites, simulate
from fedntcp_client.networks.gradient_check import Trial
from fedntcp_client.networks.learner import Batch
from fedntcp_common.dosimetry.geometry import Grid, Image
from fedntcp_common.dosimetry.occupancy import Occupancy
from fedntcp_common.io.errors import InputError
from fedntcp_common.models.model_file import read_model, read_segmenter
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.segmentation import ContourStep, CountAutomatic, JudgeContours, OrganVolumes
from fedntcp_common.protocol.rounds import RefusalCode
from fedntcp_common.segmentation.agreement import agreement
from fedntcp_common.segmentation.model import Layout
from fedntcp_common.segmentation.unet import build, contouring_engine, initial_weights
from fedntcp_common.study.study_file import read_study
from fedntcp_server.federation.federation import Federation, SiteRefusedError
from fedntcp_server.federation.joining import join
from fedntcp_server.federation.link import in_process_link


def test_it_learns_every_gland_though_patients_and_a_whole_site_lack_some(trained):
    for organ, own in trained.results["segmentation"]["sites"]["ext"].items():
        assert own["dice"]["n"] == 4 and own["dice"]["mean"] > LEAST_DICE[organ], organ
        assert own["surface_distance_mm"]["mean"] < 3 and own["absolute_dose_error_gy"]["mean"] < 0.5
        assert own["implausible"] == 0 or organ.startswith("Glnd")
    low, high = trained.results["segmentation"]["plausible_cc"]["Glnd_Submand_L"]
    assert 1 < low < Patient(20).glands["Glnd_Submand_L"].volume_cc < high < 30


def test_an_organ_that_few_patients_have_is_withheld_and_only_summaries_leave(trained):
    assert "fewer than 3" in trained.results["segmentation"]["sites"]["b"]["Glnd_Submand_L"]["dice"]["reason"]
    (replies,) = [reply for request, reply in trained.link.answers() if isinstance(request, JudgeContours)]
    assert set(replies["b"].measures) == set(replies["b"].implausible) == {"Parotid_L", "Parotid_R"}
    spreads = [spread for reply in replies.values() for own in reply.measures.values() for spread in own.values()]
    assert all(set(dict(spread)) == {"n", "mean", "sd"} for spread in spreads)
    counts = {organ: {spread.n for spread in own.values()} for organ, own in replies["a"].measures.items()}
    assert counts["Parotid_R"] == {8} and counts["Parotid_L"] == {None}  # 6 would tell that two lack it
    steps = [replies for layout, replies in trained.link.masked() if layout.lengths["compact"]]
    assert len(steps) == 110 and all(set(replies) == {"a", "b"} for replies in steps)
    assert abs(steps[0]["a"].compact.mean() / 2**32 - 0.5) < 0.01  # as uniform as its mask


def test_no_total_counts_the_patients_who_lack_an_organ(trained):
    """Two of site a's eight patients lack the left parotid, and site b teaches no submandibular gland."""
    totals = list(trained.link.answers())
    (volumes,) = [reply for request, reply in totals if isinstance(request, OrganVolumes)]
    assert dict(zip(GLANDS, volumes.patients, strict=True)) == dict(zip(GLANDS, (14, 14, 8, 8), strict=True))
    shares = [reply.share for request, reply in totals if isinstance(request, ContourStep)]
    assert shares == pytest.approx([1] * 110, abs=1e-6)


def test_a_run_first_tells_what_it_will_take(trained):
    weights = trained.results["segmentation"]["parameters"]
    (plan,) = trained.plans
    assert plan.startswith(
        f"segmentation: 1 fit of {weights:,} weights, in 110 rounds. About {weights * 884e-6:.3g} MB"
    )


def test_the_report_and_the_saved_model(trained):
    page = (trained.out / "report.html").read_text(encoding="utf-8")
    dice = trained.results["segmentation"]["sites"]["ext"]["Parotid_L"]["dice"]
    assert f"{dice['mean']:.2f} ({dice['sd']:.2f})" in page and "Events" not in page
    assert {path.name for path in trained.model.iterdir()} == {"model.toml", "parameters.safetensors"}
    assert read_segmenter(trained.model).training_sites == ("a", "b")
    with pytest.raises(InputError, match=r"predicts no outcome"):
        read_model(trained.model)


def test_the_fast_convolutions_give_the_gradients_of_plain_ones():
    layout = Layout(organs=["Parotids"], channels=8)
    batch = Batch((200 * torch.randn(1, 1, 16, 24, 24),), torch.randn(1, 2, 16, 24, 24))
    trial = Trial(lambda: build(layout, initial_weights(layout, 0)), lambda size: batch)
    assert trial.network_error(contouring_engine(), 1) < 0.01


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.tuples(*[st.sampled_from([2.0, 2.5, 4.0])] * 3))
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_agreement_equals_monai(seed, spacing_mm):
    grid = Grid.centred(np.array([56.0, 14.0, 4.0]), (44, 36, 30), spacing_mm)
    masks = [Patient(own).inside("Parotid_L", grid) for own in (seed, seed + 1)]
    found = agreement(*(Occupancy.of_mask(Image(mask.astype(np.float32), grid)) for mask in masks), grid)
    pair = [torch.from_numpy(mask)[None, None] for mask in masks]
    expected = {
        "dice": compute_dice(*pair),
        "surface_distance_mm": compute_average_surface_distance(*pair, True, symmetric=True, spacing=spacing_mm),
        "hausdorff95_mm": compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing_mm),
    }
    assert found == pytest.approx({name: value.item() for name, value in expected.items()}, rel=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Parotids"', '"Parotid_L"', "Add 'Parotid_R'"),
        ('"Parotids"', '"Parodits"', "Did you mean 'Parotids'"),
        ("[segmentation]", 'outcome = "xerostomia"\n[segmentation]', "outcome: a study with .segmentation."),
        ("[segmentation]", "leave_one_site_out = true\n[segmentation]", "leave_one_site_out: a study with"),
    ],
)
def test_a_faulty_study_is_refused(tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text(STUDY.format(rounds=1).replace(old, new))
    with pytest.raises(InputError, match=message):
        read_study(tmp_path / "study.toml")


def test_an_organ_that_no_site_can_teach_stops_the_study_and_a_small_site_declines(trained, tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDY.format(rounds=1))
    with pytest.raises(InputError, match="no training site has 3 patients with a contour of Glnd_Submand_L"):
        simulate(study, [trained.sites["b"], trained.sites["ext"]], tmp_path / "out")
    small = write_site(tmp_path / "small", {1: GLANDS, 2: GLANDS, 3: ()})
    with pytest.raises(InputError, match="Too few patients with a CT and a contour: small"):
        simulate(study, [small, trained.sites["ext"]], tmp_path / "out")


def test_the_gate_refuses_what_the_study_does_not_describe(trained, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY.format(rounds=1))
    study, model = read_study(tmp_path / "study.toml"), read_segmenter(trained.model)
    link = in_process_link(approved_sites(study, trained.sites, tmp_path, Observer()))
    federation = Federation(link, study.fingerprint)
    federation.run(join(study, federation, list(trained.sites)))

    def refusal(task):
        with pytest.raises(SiteRefusedError) as caught:
            federation.run(task)
        return caught.value.code

    def step(site="a", round=0, patients=8, fit="0" * 16):
        request = ContourStep(part=Part(sites=(site,)), weights=model.weights, fit=fit, round=round, patients=patients)
        return federation.total(request)

    other = model.model_copy(update={"layout": model.layout.model_copy(update={"box_mm": 100.0})})
    assert refusal(step(site="ext")) == RefusalCode.VALIDATION_ONLY
    assert refusal(step(round=1)) == refusal(step(patients=1)) == RefusalCode.OUTSIDE_STUDY
    assert refusal(federation.each(JudgeContours(part=Part(sites=("a",)), model=other))) == RefusalCode.OUTSIDE_STUDY
    assert refusal(federation.each(CountAutomatic(part=Part(sites=("a",))))) == RefusalCode.OUTSIDE_STUDY
    assert [federation.run(step(fit=digit * 16)).share for digit in "12"] == [1, 1]
    assert refusal(step(fit="3" * 16)) == RefusalCode.BUDGET_SPENT


def test_a_changed_contour_needs_a_new_approval(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY.format(rounds=1))
    study, site = read_study(tmp_path / "study.toml"), write_site(tmp_path / "a", dict.fromkeys(range(3), GLANDS))
    federation = Federation(
        in_process_link(approved_sites(study, {"a": site}, tmp_path, Observer())), study.fingerprint
    )
    federation.run(join(study, federation, ["a"]))
    (tmp_path / "a" / "images" / "p1" / "Parotid_L.nii").unlink()
    with pytest.raises(SiteRefusedError, match="cohort has changed"):
        federation.run(join(study, federation, ["a"]))
