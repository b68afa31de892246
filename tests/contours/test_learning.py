"""The parts of a training step: patches, the loss and the optimiser."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.losses import DiceLoss

from fedntcp_client.segmentation.muon import Muon, orthogonalised
from fedntcp_client.segmentation.patches import UNKNOWN, Patches
from fedntcp_client.segmentation.samples import FULL, Label, Sample
from fedntcp_client.segmentation.training import partial_loss
from fedntcp_common.segmentation.model import Layout

LAYOUT = Layout(organs=["Parotids", "Bone_Mandible"], voxel_mm=6)


@given(st.integers(0, 10_000), st.tuples(*[st.integers(0, 32)] * 3))
def test_a_patchs_target_lies_on_its_ct_and_changes_sides_in_a_mirror(seed, first):
    """The CT is bright in the organ. Elsewhere it rises along x, which tells whether the patch is mirrored."""
    ct_hu = np.broadcast_to(np.arange(40), (40, 40, 40)).astype(np.int16)
    shares = np.pad(np.full((6, 6, 6), FULL, np.uint8), 1)
    ct_hu[tuple(slice(at + 1, at + 7) for at in first)] = 10_000
    sample = Sample(ct_hu=ct_hu, labels={"Parotid_L": Label(shares=shares, first=first, volume_cc=47, mean_gy=None)})
    ct, left, right, mandible = Patches(LAYOUT, LAYOUT.organs, np.random.default_rng(seed), "cpu").of(sample)
    drawn, unknown = (right, left) if ct.diff(dim=2).clamp(-0.1, 0.1).sum() < 0 else (left, right)
    assert (unknown == UNKNOWN).all() and (mandible == UNKNOWN).all()
    torch.testing.assert_close(drawn, (ct / 5000 - 0.5).clamp(0, 1), atol=0.01, rtol=0)


def test_the_loss_is_monais_dice_and_torchs_cross_entropy():
    logits, target = 3 * torch.randn(2, 3, 4, 4, 4), torch.rand(2, 3, 4, 4, 4)
    dice = DiceLoss(sigmoid=True, squared_pred=True, smooth_nr=0.032, smooth_dr=0.032)(logits, target)
    entropy = torch.nn.functional.binary_cross_entropy_with_logits(logits, target)
    torch.testing.assert_close(partial_loss(logits, target, torch.zeros(3)), dice + 5 * entropy)


def test_an_unknown_organ_gives_no_gradient():
    logits = torch.randn(1, 2, 4, 4, 4, requires_grad=True)
    target = torch.stack([torch.zeros(4, 4, 4), torch.full((4, 4, 4), UNKNOWN)])[None]
    partial_loss(logits, target, smallness=torch.ones(2)).backward()
    assert (logits.grad[0, 0] > 0).all() and not logits.grad[0, 1].any()


@given(st.integers(0, 1000), st.integers(1, 64), st.integers(0, 64))
def test_orthogonalising_keeps_the_singular_vectors_and_stays_bounded_at_any_rank(seed, rows, rank):
    torch.manual_seed(seed)
    matrix = torch.randn(rows, rank) @ torch.randn(rank, 27 * 8)
    left, values, right = torch.linalg.svd(matrix.double() / (matrix.norm() + 1e-12), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalised(matrix).double(), left * values @ right, atol=0.01, rtol=0)


def test_muon_takes_the_steps_of_torchs_own_and_leaves_the_rest_to_adam():
    torch.manual_seed(0)
    kernel, bias = (torch.zeros(shape, requires_grad=True) for shape in ((8, 4, 3, 3, 3), (8,)))
    matrix, vector = torch.zeros(8, 108, requires_grad=True), torch.zeros(8, requires_grad=True)
    theirs = torch.optim.Muon([matrix], 0.01, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimisers = Muon([kernel, bias], 0.01), theirs, torch.optim.Adam([vector], 0.01)
    for _ in range(4):
        kernel.grad, bias.grad = torch.randn_like(kernel), torch.randn_like(bias)
        matrix.grad, vector.grad = kernel.grad.flatten(1).clone(), bias.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * matrix.norm()  # theirs rounds to bfloat16
    torch.testing.assert_close(bias, vector)
