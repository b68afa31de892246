"""What a site lets a network's training ask, and what it keeps."""

import numpy as np
import pytest
from scipy.special import expit

from federations import Recording
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.gate.gate import Gate, read_answers
from fedntcp_client.networks import fastest
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import decode, encode
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.network import NetworkEquation
from fedntcp_common.models.network_specs import RcnnSpec
from fedntcp_common.models.recalibration import LinearRecalibration
from fedntcp_common.networks.architectures import initial_weights
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.networks import NetworkStep
from fedntcp_common.protocol.requests.scoring import Scorer
from fedntcp_common.protocol.rounds import RefusalCode, RoundReply
from fedntcp_common.study.study_file import read_study
from fedntcp_server.federation.federation import Federation, SiteRefusedError
from fedntcp_server.federation.joining import convene
from fedntcp_server.federation.link import in_process_link
from fedntcp_server.federation.scoring import score
from fedntcp_server.training.networks.checkpoints import CheckpointFile
from networks.heads import RCNN, write_site, write_study

pytestmark = pytest.mark.usefixtures("quickly")

BOTH = Part(sites=("a", "b"))


class World:
    def __init__(self, folder, files):
        self.folder, self.files = folder, files
        self.study = read_study(write_study(folder, 'external_sites = ["ext"]\ninner_folds = 2', net=RCNN))
        sites = self.restart()
        roster = {name: site.keys.mask.public_key().public_bytes_raw() for name, site in sites.items()}
        for site in sites.values():
            site.approve(self.study, cohort_for(site.site, self.study), roster)
        self.link = Recording(
            in_process_link({name: lambda p, name=name: self.gates[name].handle(p) for name in files})
        )
        self.federation = Federation(self.link, self.study.fingerprint)
        self.federation.run(convene(self.study, self.federation, list(files)))

    def restart(self):
        self.sites = {name: Approvals(path, self.folder / "records" / name) for name, path in self.files.items()}
        self.gates = {name: Gate(site) for name, site in self.sites.items()}
        return self.sites

    def step(self, model=RCNN, **changes):
        spec = RcnnSpec(**model)
        architecture = spec.architecture({})
        network = NetworkEquation(architecture=architecture, dose_scale_gy=80, weights=initial_weights(architecture, 0))
        usual = {"part": BOTH, "model": "net", "fit": "f" * 32, "round": 0, "samples": 33, "oversampling": 1}
        return NetworkStep(recipe=spec.recipes()[0], network=network, **usual | changes)

    def ask(self, *requests):
        return self.federation._exchange(list(requests))[0]

    def refusal(self, *requests):
        with pytest.raises(SiteRefusedError) as refused:
            self.ask(*requests)
        return refused.value.code


@pytest.fixture
def world(tmp_path, sites):
    return World(tmp_path, sites)


def test_a_site_trains_only_what_it_approved(world):
    for request in (
        world.step(RCNN | {"batch_size": 1}),
        world.step(RCNN | {"width": 0.125}),
        world.step(RCNN | {"without": "ct"}),
        world.step().model_copy(update={"model": "other"}),
        world.step(round=3),
        world.step(samples=5),
    ):
        assert world.refusal(request) == RefusalCode.OUTSIDE_STUDY
    assert world.refusal(world.step(), world.step(fit="e" * 32)) == RefusalCode.OUTSIDE_STUDY
    assert world.refusal(world.step(part=Part(sites=("ext",)))) == RefusalCode.VALIDATION_ONLY


def test_the_rounds_are_bounded(world):
    for number in range(6):
        world.ask(world.step(fit=f"{number:032}"))
    assert world.refusal(world.step()) == RefusalCode.BUDGET_SPENT


def test_a_sites_words_are_masked_and_only_their_sum_is_small(world):
    total = world.ask(world.step())
    words = decode(world.link.received[-1]["a"], RoundReply).compact
    assert words.std() == pytest.approx(2**32 / 12**0.5, rel=0.02)
    assert total.share == pytest.approx(1, abs=1e-6) and 0 < np.abs(total.change).max() < 0.1


def test_an_update_never_rests_on_a_few_patients(tmp_path, sites):
    rare = write_site(tmp_path / "rare", 10, 1, "min_count = 3\nallow_inferable_counts = true")
    world = World(tmp_path, {"ext": sites["ext"], "rare": rare})
    alone = Part(sites=("rare",))
    assert world.ask(world.step(part=alone, oversampling=2)).change.any()
    dominated = world.ask(world.step(part=alone, oversampling=20))
    assert dominated.share == dominated.loss == 0 and not dominated.change.any()


def test_the_latest_round_is_repeated_exactly_and_an_older_one_is_never_answered_anew(world):
    world.ask(world.step())
    world.ask(world.step(round=1))
    world.restart()
    world.ask(world.step(round=1))
    assert world.link.received[-1] == world.link.received[-2]
    assert world.refusal(world.step()) == RefusalCode.TRAINING_LOST
    assert world.refusal(world.step(round=2, fit="e" * 32)) == RefusalCode.TRAINING_LOST


def test_a_sites_disk_does_not_grow_with_the_rounds_and_its_ledger_still_tells(world):
    site, sizes = world.sites["a"], []
    for number in range(3):
        total = world.ask(world.step(round=number))
        sizes.append(sum(path.stat().st_size for path in site.records.rglob("*")))
    assert sizes[2] - sizes[1] < total.change.nbytes / 100
    answers = read_answers(site.records, site.ledger.entries()[-1].event["answers"])
    assert answers.complete and answers.replies[0].share == pytest.approx(18 / 33)


def test_networks_are_scored_one_to_a_round_and_their_risks_averaged(world):
    first = Fitted(dose="eqd2", equation=world.step().network)
    second = first.recalibrated(LinearRecalibration(method="intercept", intercept=1))
    scorers = [Scorer(part=BOTH, model=first), Scorer(part=Part(sites=("a",)), model=second)]
    name = world.federation.run(score(world.federation, BOTH, scorers))
    for site, models in {"a": [first, second], "b": [first]}.items():
        own = world.sites[site].participation(world.study.fingerprint, joining=False)
        expected = np.mean([expit(model.logit(own.rows(BOTH))) for model in models], axis=0)
        np.testing.assert_allclose(expit(own.logits(name)), expected)
    assert max(map(len, world.link.sent)) < 1.1 * len(encode(first))


def test_a_batch_that_cannot_fit_is_refused_before_it_is_tried():
    architecture = RcnnSpec(kind="rcnn", voxel_mm=1, crop_mm=0).architecture({})
    with pytest.raises(MemoryError, match="training needs about"):
        fastest._require_memory(architecture, 10**6)


def test_a_damaged_checkpoint_names_its_remedy(tmp_path):
    file = CheckpointFile(tmp_path, "fit")
    file.path.write_bytes(b"cut short")
    with pytest.raises(InputError, match="Delete it"):
        file.read()
