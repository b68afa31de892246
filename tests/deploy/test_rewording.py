"""A study that was proposed before its published model was described anew."""

import pytest

from deploy.hospitals import Deployment
from fedntcp_common.io.errors import InputError
from fedntcp_common.models.published import shipped_models
from fedntcp_common.study.study_file import read_study
from fedntcp_server.deployment.state import CoordinatorState


def test_new_words_find_the_proposal_and_new_numbers_do_not(tmp_path):
    shipped = shipped_models()["dutch-xerostomia-primary-grade2"].read_text()

    def study_with(model):
        (tmp_path / "model.toml").write_text(model)
        (tmp_path / "s.toml").write_text('name = "s"\noutcome = "y"\nmodels.m = { kind = "published", model = "." }')
        return read_study(tmp_path / "s.toml")

    with Deployment(tmp_path) as federation:
        federation.enrol()
    state = CoordinatorState(tmp_path / "coordinator" / "coordinator.state")
    proposal = state.propose(study_with(shipped.replace("item 41", "")), ())
    assert study_with(shipped).fingerprint != proposal.study.fingerprint
    assert state.proposal_for(study_with(shipped)).fingerprint == proposal.fingerprint
    with pytest.raises(InputError, match="has not been proposed"):
        state.proposal_for(study_with(shipped.replace("0.0182", "0.0183")))
