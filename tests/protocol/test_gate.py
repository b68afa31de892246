"""A coordinator that asks for what it should not."""

import json

import numpy as np
import pytest
import safetensors.numpy
from blake3 import blake3
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from federations import Recording, made_up_cohort, model, write_sites, write_study
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.gate.gate import Gate, read_answers
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import decode, encode
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.logistic import LogisticEquation
from fedntcp_common.protocol.requests.base import Fold, Part
from fedntcp_common.protocol.requests.cohort_table import (
    Category,
    CountLevels,
    CountLevelsAtSite,
    CountOutcomes,
    DescribeAtSite,
)
from fedntcp_common.protocol.requests.ranks import Column, DescribeRanks, Histogram, RankMoments
from fedntcp_common.protocol.requests.risk_groups import GroupSite
from fedntcp_common.protocol.requests.scoring import MeasureSite, Scorer, Scores, ScoreTotals, Subgroup
from fedntcp_common.protocol.requests.training import Loss, Moments, MomentSums
from fedntcp_common.protocol.rounds import RefusalCode, RoundReply, approval_probe, refusal_in
from fedntcp_common.study.study_file import read_study
from fedntcp_common.variables.inputs import Inputs
from fedntcp_server.federation.federation import BadReplyError, Federation, SiteRefusedError
from fedntcp_server.federation.joining import convene
from fedntcp_server.federation.link import in_process_link
from fedntcp_server.federation.scoring import score

BODY = 'external_sites = ["ext"]\n[cross_validation]\nfolds = 4\n' + model(
    "m", "naive_bayes", ["dose", "smoker"], "smoothing = 1e-9"
)
"""Its model trusts the coordinator. These rules hold even then."""
INPUTS = Inputs(terms=("dose", "smoker"), dose="eqd2")
MODEL = Fitted(dose="eqd2", equation=LogisticEquation(intercept=-3, coefficients={"dose": 0.1}))
DOSE = Column(term="dose", dose="eqd2")
SMOKER = Category(variable="smoker", dose="eqd2", levels=2)
A, BOTH, TRAINING = Part(sites=("a",)), Part(sites=("a", "b")), Part(sites=("a", "b", "rare"))


class World:
    def __init__(self, folder):
        self.table = made_up_cohort({"a": 60, "b": 60, "ext": 60, "rare": 30, "tiny": 4})
        self.table.loc[self.table.site == "rare", "outcome"] = [1, 1] + [0] * 28
        self.table.loc[self.table.site == "b", "smoker"] = [1, 1] + [0] * 58
        self.files = write_sites(folder, self.table, "[privacy]\nallow_inferable_counts = true\n")
        self.study = read_study(write_study(folder, BODY))
        self.sites = {name: Approvals(path) for name, path in self.files.items()}
        self.roster = {name: site.keys.mask.public_key().public_bytes_raw() for name, site in self.sites.items()}
        for site in self.sites.values():
            site.approve(self.study, cohort_for(site.site, self.study), self.roster)
        self.gates = {name: Gate(site) for name, site in self.sites.items()}
        self.link = Recording(
            in_process_link({name: lambda p, name=name: self.gates[name].handle(p) for name in self.gates})
        )
        self.federation = Federation(self.link, self.study.fingerprint)
        self.join()

    def join(self):
        self.federation.participants = {}
        self.federation.run(convene(self.study, self.federation, list(self.sites)))

    def restart(self):
        self.gates = {name: Gate(Approvals(path)) for name, path in self.files.items()}

    def ask(self, request):
        return self.federation._exchange([request])[0]

    def refusal(self, request):
        with pytest.raises(SiteRefusedError) as refused:
            self.ask(request)
        return refused.value.code

    def score(self, part):
        return self.federation.run(score(self.federation, part, [Scorer(part=part, model=MODEL)]))


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def folded(**fold):
    return Part(sites=("a", "b"), folds=(Fold(**{"repeat": 0, "count": 4, "index": 0, "held_out": True} | fold),))


REFUSED = {
    "a column that the study lacks": (
        Moments(part=TRAINING, inputs=Inputs(terms=("age",), dose="eqd2")),
        "OUTSIDE_STUDY",
    ),
    "a filter": (Moments(part=TRAINING, inputs=Inputs(terms=("dose>=55",), dose="eqd2")), "OUTSIDE_STUDY"),
    "finer folds": (Moments(part=folded(count=12), inputs=INPUTS), "DEPARTED"),
    "more repeats": (Moments(part=folded(repeat=1), inputs=INPUTS), "DEPARTED"),
    "a kind that the study does not need": (Loss(part=BOTH, models=(MODEL,)), "OUTSIDE_STUDY"),
    "a summary of a fold": (DescribeAtSite(part=folded(), column=DOSE), "OUTSIDE_STUDY"),
    "scores that were never made": (MeasureSite(part=A, name="0" * 32), "OUTSIDE_STUDY"),
    "training at an external site": (Loss(part=Part(sites=("ext",)), models=(MODEL,)), "VALIDATION_ONLY"),
    "a mean where few patients differ": (
        DescribeAtSite(part=Part(sites=("b",)), column=Column(term="smoker", dose="eqd2")),
        "WEAKER_PRIVACY",
    ),
    "rank products of few patients": (DescribeRanks(part=BOTH, ranks=(DOSE,), rows=(0,), patients=2), "WEAKER_PRIVACY"),
    "exact rank sums without a selection": (RankMoments(part=BOTH, ranks=(DOSE,)), "OUTSIDE_STUDY"),
    "a withheld site's summary": (
        DescribeAtSite(part=Part(sites=("rare",)), column=DOSE),
        "WEAKER_PRIVACY",
    ),
    "a histogram without a mask": (Histogram(part=A, of=DOSE, centre=30, scale=10), "WEAKER_PRIVACY"),
    "a fold's histogram": (Histogram(part=folded(), of=DOSE, centre=30, scale=10), "DEPARTED"),
    "one site's table by outcome": (CountLevels(part=A, category=SMOKER, by_outcome=True), "DEPARTED"),
    "a table with a small cell": (CountLevelsAtSite(part=Part(sites=("b",)), category=SMOKER), "WEAKER_PRIVACY"),
    "a sum with a site that is no participant": (CountOutcomes(part=Part(sites=("a", "tiny"))), "UNKNOWN_PEER"),
}


def test_requests_that_break_a_rule_are_refused(world):
    assert {name: world.refusal(request).name for name, (request, _) in REFUSED.items()} == {
        name: code for name, (_, code) in REFUSED.items()
    }
    assert world.ask(Moments(part=TRAINING, inputs=INPUTS)).patients == 150


def test_scores_cannot_be_narrowed(world):
    assert world.refusal(MeasureSite(part=A, name=world.score(folded()))) == RefusalCode.WEAKER_PRIVACY
    name = world.score(TRAINING)
    undeclared = Scores(name=name, subgroup=Subgroup(variable="smoker", level=1))
    assert world.refusal(ScoreTotals(part=TRAINING, scores=undeclared)) == RefusalCode.DEPARTED
    assert world.refusal(GroupSite(part=A, name=name, at_threshold=("a",))) == RefusalCode.WEAKER_PRIVACY


def test_a_site_that_declined_answers_nothing(world):
    approval = world.sites["tiny"].find(world.study.fingerprint).id
    world.federation.participants["tiny"] = world.federation.participants["b"].model_copy(update={"approval": approval})
    assert world.refusal(CountOutcomes(part=Part(sites=("a", "tiny")))) == RefusalCode.WEAKER_PRIVACY


def test_a_round_with_a_lower_min_count_is_refused(world):
    world.federation.min_count = 4
    assert world.refusal(CountOutcomes(part=BOTH)) == RefusalCode.WEAKER_PRIVACY


def test_a_value_that_is_not_finite_is_never_masked(world, monkeypatch):
    sums = MomentSums(patients=1, events=1, sums=np.array([np.nan, 0]), squares=np.zeros(2))
    monkeypatch.setattr("fedntcp_client.gate.gate.answer", lambda request, site: sums)
    assert world.refusal(Moments(part=TRAINING, inputs=INPUTS)) == RefusalCode.OUT_OF_RANGE


def test_a_repeat_gets_the_same_bytes_and_spends_no_budget_even_after_a_restart(world):
    for _ in range(3):
        world.ask(CountOutcomes(part=BOTH))
        world.restart()
    assert world.link.received[-1] == world.link.received[-2] == world.link.received[-3]
    world.ask(CountOutcomes(part=Part(sites=("a", "ext"))))
    world.restart()
    assert world.refusal(CountOutcomes(part=Part(sites=("a", "rare")))) == RefusalCode.BUDGET_SPENT


def test_scores_outlive_a_restart(world):
    name = world.score(TRAINING)
    world.restart()
    assert world.ask(ScoreTotals(part=TRAINING, scores=Scores(name=name))).patients == 150


def test_the_ledger_shows_what_a_masked_reply_stood_for(world):
    total = world.ask(Moments(part=TRAINING, inputs=INPUTS))
    event = world.sites["a"].ledger.entries()[-1].event
    [own] = read_answers(world.sites["a"].records, event["answers"]).replies
    doses = world.table.groupby("site").dose.sum()
    assert (own.sums[0], total.sums[0]) == pytest.approx((doses["a"], doses["a"] + doses["b"] + doses["rare"]))
    next(world.sites["a"].records.glob(f"answers/{event['answers']}*")).write_bytes(b"edited")
    with pytest.raises(InputError, match="changed since the ledger"):
        read_answers(world.sites["a"].records, event["answers"])


def test_another_study_and_a_withdrawn_one_are_refused(world, tmp_path):
    changed = read_study(write_study(tmp_path, "threshold = 0.4\n" + BODY))
    assert refusal_in(world.gates["a"].handle(approval_probe(changed.fingerprint))) == RefusalCode.NOT_APPROVED
    assert refusal_in(world.gates["a"].handle(approval_probe(world.study.fingerprint))) is None
    site = world.sites["a"]
    site.withdraw(site.find(world.study.fingerprint))
    assert world.refusal(CountOutcomes(part=BOTH)) == RefusalCode.NOT_APPROVED
    site.approve(world.study, cohort_for(site.site, world.study), world.roster)
    assert world.refusal(CountOutcomes(part=BOTH)) == RefusalCode.APPROVAL_CHANGED


def test_a_changed_cohort_or_changed_rules_are_refused(world):
    table = world.files["a"].with_name("clinical.csv")
    rows = table.read_text().splitlines()
    table.write_text("\n".join([rows[0], *reversed(rows[1:])]))
    assert world.ask(CountOutcomes(part=BOTH)).patients == 120
    table.write_text("\n".join(rows[:-1]))
    assert world.refusal(CountOutcomes(part=BOTH)) == RefusalCode.COHORT_CHANGED
    world.files["b"].write_text(world.files["b"].read_text() + "min_count = 8\n")
    assert world.refusal(CountOutcomes(part=Part(sites=("b", "ext")))) == RefusalCode.RULES_CHANGED


def test_sites_with_different_rosters_do_not_start(world):
    site = world.sites["b"]
    site.approve(world.study, cohort_for(site.site, world.study), world.roster | {"a": world.roster["ext"]})
    with pytest.raises(InputError, match="b approved another roster"):
        world.join()


@pytest.mark.parametrize(
    "change",
    [
        lambda reply: b"noise",
        lambda reply: encode(RoundReply()),
        lambda reply: encode(RoundReply(exact=reply.exact[:-1])),
        lambda reply: encode(RoundReply(exact=reply.exact.astype(float))),
    ],
)
def test_the_coordinator_refuses_a_reply_of_the_wrong_form(world, change):
    honest = world.gates["b"].handle
    world.gates["b"].handle = lambda payload: change(decode(honest(payload), RoundReply))
    with pytest.raises(BadReplyError, match="site 'b'"):
        world.ask(CountOutcomes(part=BOTH))


def damaged(payload, data):
    payload = bytearray(payload)
    for position in data.draw(st.lists(st.integers(0, len(payload) - 1), min_size=1, max_size=3)):
        payload[position] = data.draw(st.sampled_from(b'0189-e"[{,a\0\xff'))
    return bytes(payload[: data.draw(st.none() | st.integers(0, 900))])


def structure_of(payload):
    """Read without the product's code. None where the bytes are no message at all."""
    try:
        return json.loads(safetensors.numpy.load(payload)["json"].tobytes())
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError):
        return None


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_message_is_refused_unless_it_is_still_a_request_of_the_approved_study(world, data):
    if len(world.link.sent) == 1:
        world.ask(Moments(part=TRAINING, inputs=INPUTS))
    honest, ledger = world.link.sent[1], world.sites["a"].ledger
    payload, before = damaged(honest, data), len(ledger.entries())
    reply = decode(world.gates["a"].handle(payload), RoundReply)
    sent = [entry.event for entry in ledger.entries()[before:] if entry.event["kind"] == "replied"]
    structure, original = structure_of(payload), structure_of(honest)

    def binding(of):
        return [of.get(key) for key in ("study", "protocol")] + [of.get("seats", {}).get("a", {}).get("approval")]

    if structure is None:
        assert reply.refusal == RefusalCode.MALFORMED
    elif binding(structure) != binding(original):
        assert reply.refusal is not None or not reply.model_dump(exclude_defaults=True)
    if reply.exact is None:
        assert (sent, reply.summaries) == ([], ())
    else:
        assert [event["round"] for event in sent] == [blake3(payload).hexdigest()]
        unchanged = np.array_equal(reply.exact, decode(world.link.received[1]["a"], RoundReply).exact)
        assert unchanged == (payload == honest)


def test_each_changed_character_of_the_study_or_the_approval_is_refused(world):
    world.ask(CountOutcomes(part=BOTH))
    honest = world.link.sent[-1]
    for text, code in (
        (world.study.fingerprint, "NOT_APPROVED"),
        (world.federation.participants["a"].approval, "APPROVAL_CHANGED"),
    ):
        for position in range(start := honest.index(text.encode()), start + len(text)):
            other = b"1" if honest[position : position + 1] == b"0" else b"0"
            assert refusal_in(world.gates["a"].handle(honest[:position] + other + honest[position + 1 :])).name == code
    assert refusal_in(world.gates["a"].handle(honest)) is None
