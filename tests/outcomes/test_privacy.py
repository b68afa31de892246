"""What times and grades give away: to an honest coordinator, across studies, and to one that departs from the study."""

import shutil
from collections import defaultdict
from functools import partial
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest

from federations import model, run, timed, write_study
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.gate.gate import Gate
from fedntcp_client.records.answers import read_answers
from fedntcp_common.io.wire import decode, encode
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.follow_up import SumIncidence
from fedntcp_common.protocol.rounds import RoundReply
from outcomes.simulated import GRADED, made_up_grades, made_up_times
from privacy.test_across_studies import answered, approved
from protocol import dishonest
from protocol.dishonest import Sites, changed, on_request, sealed
from protocol.test_checked_releases import Recorded, after, altered, numbers_in

TERMS, BY_SITE = ["dose", "age"], "leave_one_site_out = true\n"
COX = BY_SITE + model("m", "cox", TERMS)
SIZES = {"a": 260, "b": 200, "c": 40}


def events_between(table, ends, cause=1):
    return np.histogram(table.years[table.status == cause], [0, *ends])[0]


@pytest.mark.parametrize("seed", range(4))
def test_no_curve_baseline_or_difference_of_them_rests_on_few_events(tmp_path, seed):
    table = made_up_times({"a": 200, "b": 90, "c": 45, "d": 30, "tiny": 9}, seed, competing=0.05)
    if seed % 2:
        table.loc[(table.site == "c") & (table.years > 1.5), ["years", "status"]] = 1.5, 0
    results, link = run(tmp_path, table, COX, outcome=timed())
    asked = list(link.answers())
    table = table[table.site.isin(next(own.part.sites for own, _ in asked if own.kind == "likelihood"))]
    curves = [own for own, _ in asked if own.kind == "incidence" and not own.check.scores]
    equation = results["models"]["m"]["definition"]["equation"]
    assert len(curves) > 1 and min(total.events.min() for own, total in asked if own.kind == "exposure") >= 5
    pooled = max(curves, key=lambda own: len(own.part.sites))
    for start, end in pairwise((0, *pooled.ends)):
        rest = table[table.site.isin(pooled.part.sites)]
        for own in (own for own in curves if len(own.part.sites) == 1):
            assert events_between(table[table.site == own.part.sites[0]], np.array(own.ends) / 2).min() >= 5
            rest = rest[rest.site != own.part.sites[0]] if {start, end} <= {0, *own.ends} else rest
        for others in (rest, table[~table.site.isin(pooled.part.sites)]):
            assert others.empty or events_between(others, [start / 2, end / 2])[-1] >= 5
    assert set(np.array(pooled.ends) / 2) <= set(equation["times"])


def test_what_is_released_for_validation_does_not_move_with_one_event_time(tmp_path):
    table = made_up_times(SIZES)
    moved = table.copy()
    moved.loc[table.query("status == 1 and years < 1").index[0], "years"] += 1e-4

    def released(folder, table):
        _, link = run(tmp_path / folder, table, COX, outcome=timed())
        kinds = ("incidence", "horizon_totals", "score_totals", "group_totals")
        return [encode(total) for own, total in link.answers() if own.kind in kinds]

    assert released("first", table) == released("second", moved) != []


def with_competing(table, **counts):
    for site, count in counts.items():
        table.loc[table.query(f"site == '{site}' and status == 0 and years < 3").index[:count], "status"] = 2
    return table


@pytest.mark.parametrize("kind", ["cox", "weibull"])
@pytest.mark.parametrize(("at_a", "modelled"), [(3, False), (12, True)])
def test_a_sites_one_competing_event_enters_only_a_fit_with_enough_of_them(tmp_path, kind, at_a, modelled):
    table = with_competing(made_up_times(SIZES), a=at_a, b=1)
    results, link = run(tmp_path, table, BY_SITE + model("m", kind, TERMS), outcome=timed())
    starts = [start for own, _ in link.answers() if own.kind == "likelihood" for start in own.starts]
    assert {own.part for own in starts if own.role == "competing"} == (
        {Part(sites=tuple(SIZES))} if modelled else set()
    )
    assert bool(results["models"]["m"].get("competing")) == modelled


def test_a_rare_grade_cannot_be_told_from_its_neighbour(tmp_path):
    table = made_up_grades(SIZES | {"c": 120})
    table["grade"] = table.grade.mask((table.site == "c") & (table.grade == 3), 2)
    rows = table.query("site == 'c' and grade == 2").index

    def results(folder, severe):
        own = table.assign(grade=table.grade.mask(table.index.isin(severe), 3))
        return run(tmp_path / folder, own, BY_SITE + model("m", "ordinal", TERMS), outcome=GRADED)[0]["models"]

    one, three = results("one", rows[:1]), results("three", rows[-3:])
    assert one == three
    stage = one["m"]["held_out"]["grades"]["3"]
    assert stage["sites"]["c"]["n"] is None and stage["pooled"]["events"] == (table.grade == 3).sum()


@pytest.mark.parametrize("column", ["years", "status", "grade"])
def test_one_patients_update_does_not_show_between_two_studies(tmp_path, column):
    graded = column == "grade"
    table = made_up_grades({"a": 150}) if graded else made_up_times({"a": 150}, competing=0.1)
    kind, outcome = ("ordinal", GRADED) if graded else ("weibull", timed())
    body = "cross_validation.folds = 2" + model("m", kind, TERMS)
    answered(tmp_path, table, body, "first", outcome=outcome)
    row = table.query("grade == 0" if graded else "status == 0 and years < 2").index[0]
    table.loc[row, column] += 1 if graded else 2
    assert len(approved(tmp_path, table, body, "second", outcome)[1]["a"].set_aside) >= 4


def sites_in(folder, graded=False, kind=Sites):
    table = made_up_grades(SIZES) if graded else made_up_times(SIZES, competing=0.08)
    body = BY_SITE + model("m", "ordinal" if graded else "cox", TERMS)
    with patch.object(dishonest, "write_study", partial(write_study, outcome=GRADED if graded else timed())):
        return kind(folder, table, body)


def test_the_ledger_knows_the_fewest_events_behind_a_curve_or_a_baseline(tmp_path):
    sites, table = sites_in(tmp_path), made_up_times(SIZES, competing=0.08).query("site == 'a'")
    results, approvals, smallest = sites.run(), sites.approvals["a"], defaultdict(list)
    for entry in approvals.ledger.entries():
        if entry.event["kind"] == "replied":
            answers = read_answers(approvals.records, entry.event["answers"])
            for kind, alone, size in zip(answers.kinds, answers.alone, answers.smallest_groups, strict=True):
                smallest[kind, alone].append(size)
    assert smallest["incidence", True] == [events_between(table, results.incidence["training"].sites["a"].time).min()]
    causes = enumerate(results.models["m"].saved.equation.causes(), 1)
    counts = np.concatenate([events_between(table, own.times, cause) for cause, own in causes])
    assert min(filter(None, smallest["exposure", False])) == counts[counts > 0].min()


class Restarting(Sites):
    def handle(self, site, payload):
        self.restart()
        return super().handle(site, payload)


@pytest.mark.parametrize("graded", [False, True])
def test_sites_that_restart_before_each_round_give_the_same_results(tmp_path, graded):
    steady, restarted = (sites_in(tmp_path / kind.__name__, graded, kind).run() for kind in (Sites, Restarting))
    assert (restarted.models, restarted.incidence) == (steady.models, steady.incidence)


def of_site(name):
    return lambda own: own.part.sites == (name,)


def finest_curve(check):
    return SumIncidence(part=check.part, check=check, ends=(1, 2, 3, 4, 5, 6), apart=("c", "b", "a"))


CURVES, TWO = "other curves than those", Part(sites=("a", "b"))
ATTACKS = {
    "a small site's curve at every step": (
        on_request("incidence", lambda own: finest_curve(own.check), of_site("c")),
        CURVES,
    ),
    "a curve that leaves a small site's by subtraction": (
        on_request("incidence", lambda own: finest_curve(own.check), of_site("b")),
        CURVES,
    ),
    "a curve with other sites apart": (
        on_request("incidence", lambda own: changed(own, apart=("a",))),
        "without showing",
    ),
    "other sites apart": (
        after("events_are_few", lambda own: changed(own, apart=("a",)), lambda own: own.apart),
        CURVES,
    ),
    "a curve of two sites": (on_request("incidence", lambda own: changed(own, part=TWO)), CURVES),
    "other risk groups": (
        after("events_are_few", lambda own: changed(own, starts=(1, 2)), lambda own: own.scores),
        CURVES,
    ),
    "quarter steps of one site": (
        on_request("events_are_few", lambda own: changed(own, finely=True), of_site("a")),
        "other intervals",
    ),
    "a site's competing events": (
        on_request("events_are_few", lambda own: changed(own, cause=2), of_site("a")),
        "other intervals",
    ),
    "a baseline without one site": (
        on_request("exposure", lambda own: changed(own, part=TWO), lambda own: own.intervals > 1),
        "other sums",
    ),
    "a validation fit's events in intervals": (
        on_request("exposure", lambda own: changed(own, intervals=6), lambda own: own.part == TWO),
        "other sums",
    ),
    "a trend without one site": (on_request("trend", lambda own: changed(own, part=TWO)), "test an assumption"),
    "the C index of two sites": (on_request("horizon_totals", lambda own: changed(own, part=TWO)), "only some of"),
}


@pytest.fixture(scope="module")
def attempts(tmp_path_factory):
    return sites_in(tmp_path_factory.mktemp("attacked")).attacked({name: own[0] for name, own in ATTACKS.items()})


@pytest.mark.parametrize("name", ATTACKS)
def test_a_departure_is_refused_before_anything_leaves(attempts, name):
    assert [ATTACKS[name][1] in reason for reason in attempts[name].reasons] == [True], attempts[name].reasons


@pytest.mark.slow
@pytest.mark.parametrize("graded", [False, True])
def test_an_altered_number_is_refused_unless_it_only_chooses_among_groups_or_grades(tmp_path, graded):
    sites, places = sites_in(tmp_path, graded, Recorded), {}
    sites.run()
    kinds = ("events_are_few", "exposure", "incidence", "trend", "grades_are_rare", "horizon_totals", "score", "vouch")
    for number, batch in enumerate(sites.rounds["a"]):
        for request in (own for own in batch.requests if "a" in own.part.sites and own.kind in kinds):
            for path in numbers_in(request):
                places[".".join(name for name in (request.kind, *path) if isinstance(name, str))] = (
                    number,
                    request,
                    path,
                )
    passed = set()
    for field, (number, request, path) in places.items():
        for change in (1, -1e-6):
            shutil.rmtree(tmp_path / "copy", ignore_errors=True)
            gate = Gate(Approvals(shutil.copytree(tmp_path / "before" / f"a{number}", tmp_path / "copy") / "site.toml"))
            own = altered(request, path, change, 0)
            own = own.named() if own.kind == "score" else own
            if not decode(gate.handle(sealed(changed(sites.rounds["a"][number], requests=(own,)))), RoundReply).refusal:
                passed.add(field)
    print(len(places), passed)
    assert len(places) > 8 and passed <= {"events_are_few.groups", "score.grade"}
