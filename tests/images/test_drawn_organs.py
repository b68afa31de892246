"""`extract` with a segmentation model. A stand-in draws boxes here; tests/contours has the real network."""

from types import SimpleNamespace

import numpy as np
import pytest

import fedntcp
from fedntcp_common.dosimetry.geometry import Grid, Image
from fedntcp_common.models.model_file import write_model
from fedntcp_common.segmentation.model import Layout, Segmenter
from images.exports import box, write_export
from images.test_volumes import write_ct

ORGANS = ("Parotid_L", "Parotid_R")


def drawn_at(x_mm, doubt=""):
    grid = Grid.centred(np.array([x_mm, 0, 0]), (7, 7, 7), (2, 2, 2))
    return SimpleNamespace(mask=Image(np.pad(np.ones((5, 5, 5), np.float32), 1), grid), doubt=doubt)


@pytest.mark.parametrize(
    ("replace", "doubt", "means_gy", "automatic"),
    [
        (False, "", [47, 31], "Parotid_R"),
        (True, "", [49, 31], "Parotid_L Parotid_R"),
        (True, "it is too small", [np.nan, 31], "Parotid_R"),
    ],
)
def test_organs_are_filled_in_or_replaced(tmp_path, monkeypatch, replace, doubt, means_gy, automatic):
    write_ct(write_export(tmp_path / "p1", {"Parotid_L": box()}))
    about = {"title": "boxes", "source": "", "training_sites": (), "plausible_cc": dict.fromkeys(ORGANS, (1, 9))}
    write_model(Segmenter(layout=Layout(organs=ORGANS), weights={}, **about), tmp_path / "model")
    drawings = {"Parotid_L": drawn_at(30, doubt), "Parotid_R": drawn_at(-30)}
    network = SimpleNamespace(draw=lambda ct_hu: drawings)
    monkeypatch.setattr("fedntcp_client.intake.images.automatic_contours.contour_predictor", lambda model: network)

    table = fedntcp.extract(tmp_path / "p1", None, "Dmean", True, contours=tmp_path / "model", replace_contours=replace)
    ((_, *found_gy, named, problems),) = table.to_numpy()
    assert found_gy == pytest.approx(means_gy, abs=0.02, nan_ok=True)
    assert (named, bool(problems), doubt in problems) == (automatic, bool(doubt), True)
