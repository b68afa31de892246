"""Drawing on a whole CT, with nothing to say where the head is."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from contours.scans import FINE, GLANDS, HEAD, LEAST_DICE, Patient
from fedntcp_common.dosimetry.geometry import AXIAL, Grid, Image
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.io.errors import InputError
from fedntcp_common.models.model_file import read_segmenter
from fedntcp_common.segmentation.drawing import ContourPredictor, _drawing
from fedntcp_common.segmentation.scan import working_ct

PATIENT = Patient(30)
WHOLE = Grid.centred(np.array([40.0, -30.0, -150.0]), (130, 90, 130), (5.0, 4.0, 4.0))
UNEVEN = Grid(AXIAL, (np.r_[-300:-100:8.0, -100:80:2.5, 80:150:6.0], *WHOLE.positions_mm[1:]))
TURNED = Grid(
    Rotation.from_euler("xz", [12, 20], degrees=True).apply(AXIAL),
    Grid.centred(np.zeros(3), (80,) * 3, (3.5,) * 3).positions_mm,
)


@pytest.fixture(scope="module")
def model(trained):
    return read_segmenter(trained.model)


def dice(drawing, organ):
    found, true = drawing.occupancy.mask_on(FINE), PATIENT.inside(organ, FINE)
    return 2 * (found & true).sum() / (found.sum() + true.sum())


@pytest.mark.parametrize("grid", [WHOLE, UNEVEN, TURNED, FINE], ids=["whole", "uneven", "turned", "fine"])
def test_any_extent_spacing_and_orientation(model, grid):
    drawings = ContourPredictor(model).draw(PATIENT.ct(grid))
    for organ in GLANDS:
        assert drawings[organ].doubt == "" and dice(drawings[organ], organ) > LEAST_DICE[organ], organ


def test_a_chest_alone_gives_no_plausible_pair(model):
    chest = Grid.centred(np.array([0.0, 0.0, -340.0]), (40, 60, 90), (4.0,) * 3)
    drawings = ContourPredictor(model).draw(PATIENT.ct(chest))
    assert all(drawing.doubt for drawing in drawings.values())


def test_a_gland_that_is_gone_or_cut_off_is_in_doubt(model):
    drawings = ContourPredictor(model).draw(PATIENT.ct(glands=GLANDS[1:]))
    assert drawings["Parotid_L"].doubt and not drawings["Parotid_R"].doubt
    short = Grid(AXIAL, (HEAD.positions_mm[0][HEAD.positions_mm[0] < 14], *HEAD.positions_mm[1:]))
    assert "edge of the CT" in ContourPredictor(model).draw(PATIENT.ct(short))["Parotid_L"].doubt


def test_each_doubt():
    def doubt(direct, mirrored, plausible_cc=(1, 100), ct=HEAD):
        return _drawing(direct, mirrored, HEAD, ct, plausible_cc).doubt

    gland = PATIENT.inside("Parotid_L", HEAD).astype(np.float32)
    assert doubt(gland, gland) == ""
    assert "found nothing" in doubt(0 * gland, 0 * gland)
    assert "where 1.0 to 5.0 cc is plausible" in doubt(gland, gland, (1, 5))
    assert "mirrored CT" in doubt(gland, 0.4 * gland)
    assert "network's box" in doubt(*[np.roll(gland, 9, axis=2)] * 2, ct=WHOLE)


def test_a_larger_but_fainter_look_alike_is_passed_over():
    gland = PATIENT.inside("Parotid_L", HEAD).astype(np.float32)
    probability = gland.copy()
    probability[5:25, 5:25, 5:15] = 0.45
    assert (probability > gland).sum() > gland.sum()
    assert dice(_drawing(probability, probability, HEAD, HEAD, (1, 200)), "Parotid_L") > 0.85


def test_swapped_sides_are_in_doubt(model):
    layout = model.layout.model_copy(update={"organs": (GLANDS[1], GLANDS[0], *GLANDS[2:])})
    drawings = ContourPredictor(model.model_copy(update={"layout": layout})).draw(PATIENT.ct())
    assert all("do not lie on their sides" in drawings[organ].doubt for organ in GLANDS[:2])


def test_what_is_no_ct_or_no_network_is_refused(model):
    ct = PATIENT.ct()
    with pytest.raises(NotComputable, match="not in Hounsfield units"):
        working_ct(Image(ct.values + 1024, ct.grid), 3)
    with pytest.raises(NotComputable, match="too large to contour"):
        working_ct(Image(ct.values, Grid(AXIAL, tuple(1000 * at for at in HEAD.positions_mm))), 3)
    with pytest.raises(InputError, match="do not fit its layout"):
        ContourPredictor(model.model_copy(update={"layout": model.layout.model_copy(update={"channels": 16})}))
