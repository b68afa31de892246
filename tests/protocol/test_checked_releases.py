"""A coordinator that departs from the study in validation or description gets nothing, or what the docs say."""

import re
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from federations import fixed, logistic, made_up_cohort
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.gate.gate import Gate
from fedntcp_common.io.wire import decode
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import CountLevels, SumValues
from fedntcp_common.protocol.requests.ranks import Column
from fedntcp_common.protocol.requests.risk_groups import Cut
from fedntcp_common.protocol.requests.scoring import Scores, ScoreTotals, Subgroup
from fedntcp_common.protocol.rounds import RoundReply
from protocol.dishonest import Sites, changed, on_request, sealed

SIZES = {"a": 130, "b": 120, "c": 110, "ext": 90, "far": 80}
TRAINING, EVERYONE = Part(sites=("a", "b", "c")), Part(sites=tuple(SIZES))
FAILED, AGAIN, MALFORMED, SKIPPED = "had skipped, or which had failed", "only once", "malformed", "skipped or changed"


def sites_in(folder, kind=Sites):
    table = made_up_cohort(SIZES)
    table["rare"] = table.index.isin([3, 140, 141, 400]).astype(int)
    table["weight"] = (table.age + 15).where(table.index != 7)
    body = (
        'external_sites = ["ext", "far"]\nleave_one_site_out = true\ninner_folds = 2\nsubgroups = ["smoker", "rare"]\n'
        'describe = ["weight"]\n[cross_validation]\nfolds = 2\nrepeats = 2\n'
        + logistic("tuned", ["dose", "age"], 'ridge = [0, 10]\nrecalibrate = "platt"')
        + logistic("chosen", ["dose", "age"], 'stepwise = "aic"\nmax_correlation = 0.9')
        + fixed(folder, "paper", -3.5, 0.1)
        + fixed(folder, "stepped", -3.5, 0.1, extra='recalibrate = "isotonic"')
    )
    return kind(folder, table, body)


def after(kind, make, where=lambda request: True):
    """In the first round that brings the total of such a request, it asks for `make(request)`."""

    def attack(batch, earlier):
        found = (own for own in (earlier[-1].requests if earlier else ()) if own.kind == kind and where(own))
        return next((changed(batch, requests=(make(own),)) for own in found), None)

    return attack


def of_rare(by_outcome):
    return lambda check: check.category.variable == "rare" and check.by_outcome == by_outcome


def table_of(check):
    return CountLevels(part=check.part, category=check.category, by_outcome=check.by_outcome)


def in_rare_subgroup(request):
    return ScoreTotals(
        part=request.part, scores=Scores(name=request.scores.name, subgroup=Subgroup(variable="rare", level=1))
    )


def with_placements(alter):
    return on_request("concordance", lambda own: changed(own, placements=alter(own.placements.copy())))


def top_patient_alone(table):
    table[1, :-1] = 0
    return table


def with_edges(request, edges):
    return changed(request, ranks=(changed(request.ranks[0], edges=edges), *request.ranks[1:]))


def is_grouped(request):
    return len(request.cuts) > 2


ATTACKS = {
    "a table after a failed check": (after("levels_are_small", table_of, of_rare(False)), FAILED),
    "a table by outcome after a failed check": (after("levels_are_small", table_of, of_rare(True)), FAILED),
    "a table of two sites after a check of three": (
        on_request("count_levels", lambda own: changed(own, part=Part(sites=("a", "b")))),
        FAILED,
    ),
    "a subgroup after a failed check": (on_request("concordance", in_rare_subgroup), FAILED),
    "means that leave out one patient": (
        after(
            "sets_are_close",
            lambda own: SumValues(part=EVERYONE, column=Column(term="weight", dose="eqd2"), outcome=True),
        ),
        FAILED,
    ),
    "groups that were never checked": (
        on_request(
            "group_totals",
            lambda own: changed(own, **dict.fromkeys(("cuts", "checked"), (Cut(name=own.name, logit=3.0),))),
            is_grouped,
        ),
        FAILED,
    ),
    "other groups than were checked": (
        on_request("group_totals", lambda own: changed(own, cuts=(changed(own.cuts[0], logit=3.0),)), is_grouped),
        FAILED,
    ),
    "groups again, with one boundary less": (
        after("group_totals", lambda own: changed(own, cuts=own.cuts[1:]), is_grouped),
        AGAIN,
    ),
    "a search with many boundaries": (
        on_request(
            "cuts_are_nested",
            lambda own: changed(own, cuts=tuple(changed(own.cuts[0], logit=at / 10) for at in range(1, 30))),
        ),
        AGAIN,
    ),
    "many histograms of one score": (
        lambda batch, earlier: next(
            (
                changed(batch, requests=tuple(changed(own, centre=at / 10) for at in range(5)))
                for own in batch.requests
                if own.kind == "histogram" and isinstance(own.of, Scores)
            ),
            None,
        ),
        AGAIN,
    ),
    "placement values that single out a patient": (with_placements(top_patient_alone), MALFORMED),
    "placement values with many digits": (with_placements(lambda table: table * (1 - 1e-9)), MALFORMED),
    "placement values that fall": (with_placements(lambda table: table[:, ::-1].copy()), MALFORMED),
    "bins that do not rise": (
        on_request("count_scores", lambda own: changed(own, edges=own.edges[::-1].copy())),
        MALFORMED,
    ),
    "ranks from other bins than were counted": (
        on_request("describe_ranks", lambda own: with_edges(own, np.array([55.0]))),
        SKIPPED,
    ),
    "a selection's ranks from other bins": (
        on_request("rank_moments", lambda own: with_edges(own, np.array([55.0]))),
        SKIPPED,
    ),
    "a calibration curve that bends at one patient": (
        on_request("calibration_residuals", lambda own: changed(own, basis=changed(own.basis, centre=3.0))),
        "does not follow from the sites' totals",
    ),
    "the metrics of two sites of three": (
        on_request(
            "score_totals", lambda own: changed(own, part=Part(sites=("a", "b"))), lambda own: own.part == TRAINING
        ),
        "only some of the sites",
    ),
}


@pytest.fixture(scope="module")
def attempts(tmp_path_factory):
    return sites_in(tmp_path_factory.mktemp("attacked")).attacked({name: own[0] for name, own in ATTACKS.items()})


@pytest.mark.parametrize("name", ATTACKS)
def test_a_departure_is_refused_before_anything_leaves(attempts, name):
    assert [ATTACKS[name][1] in reason for reason in attempts[name].reasons] == [True], attempts[name].reasons


def numbers_in(value, path=()):
    """The path to each number or array in a request."""
    if isinstance(value, int | float) or (isinstance(value, np.ndarray) and value.size):
        yield path
    elif isinstance(value, BaseModel | dict):
        for name, own in dict(value).items():
            yield from numbers_in(own, (*path, name))
    elif isinstance(value, tuple | list):
        for index, own in enumerate(value):
            yield from numbers_in(own, (*path, index))


def altered(value, path, change, at):
    if path:
        name, *rest = path
        if isinstance(value, BaseModel):
            return changed(value, **{name: altered(getattr(value, name), rest, change, at)})
        own = altered(value[name], rest, change, at)
        return value | {name: own} if isinstance(value, dict) else (*value[:name], own, *value[name + 1 :])
    if isinstance(value, np.ndarray):
        array = value.copy()
        array.flat[at % array.size] = altered(array.flat[at % array.size].item(), (), change, at)
        return array
    if isinstance(value, bool):
        return not value
    return value + (change if isinstance(value, float) else int(np.copysign(np.ceil(abs(change)), change)))


class Recorded(Sites):
    """Keeps a copy of a site's folder from before each round."""

    def handle(self, site, payload):
        if site in ("a", "ext"):
            shutil.copytree(self.folder / site, self.folder / "before" / f"{site}{len(self.rounds[site]) - 1}")
        return super().handle(site, payload)


@pytest.mark.slow
def test_any_altered_number_is_refused_or_the_docs_say_what_it_can_reveal(tmp_path):
    sites = sites_in(tmp_path, Recorded)
    sites.run()
    places = defaultdict(list)
    for site in ("a", "ext"):
        for number, batch in enumerate(sites.rounds[site]):
            for request in (own for own in batch.requests if site in own.part.sites):
                for path in numbers_in(request):
                    field = ".".join(name for name in (request.kind, *path) if isinstance(name, str))
                    places[field].append((site, number, request, path))
    page = (Path(__file__).parents[2] / "docs" / "data-protection.md").read_text(encoding="utf-8")
    listed = re.findall(
        r"`(\w+\.[\w.]+)`", page.partition("## Numbers that a site cannot derive")[2].partition("\n## ")[0]
    )
    answered = set()

    @settings(max_examples=4)
    @given(data=st.data())
    def try_to_alter(field, data):
        site, number, request, path = data.draw(st.sampled_from(places[field]))
        change, at = data.draw(st.sampled_from([1, -1, 1e-6, -0.03, 40])), data.draw(st.integers(0, 10**4))
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        gate = Gate(
            Approvals(shutil.copytree(tmp_path / "before" / f"{site}{number}", tmp_path / "copy") / "site.toml")
        )
        batch = sites.rounds[site][number]
        if decode(
            gate.handle(sealed(changed(batch, requests=(altered(request, path, change, at),)))), RoundReply
        ).refusal:
            assert not decode(gate.handle(sealed(changed(batch, requests=(request,)))), RoundReply).refusal
        else:
            answered.add(field)

    for field in places:
        try_to_alter(field)
    print(len(places), sorted(answered))
    assert (
        len(places) > 60 and {"likelihood.steps", "score.scorers.model.equation.intercept"} <= places.keys() - answered
    )
    assert {field for field in answered if not field.startswith(tuple(listed))} == set()
