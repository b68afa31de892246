"""What the coordinator can work out about a group's members, from all that it received, and what they refuse."""

import json
from contextlib import nullcontext
from unittest.mock import Mock, patch

import numpy as np
import pytest

from federations import Recording, fixed, logistic, made_up_cohort, model, run, timed, unrounded
from fedntcp_client.answers import imputation
from fedntcp_client.gate import gate
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import decode
from fedntcp_common.protocol.requests.base import CountCheck, Part, SumRequest
from fedntcp_common.protocol.requests.joining import JoinReply
from fedntcp_common.protocol.requests.scoring import Done, MeasureSite, Subgroup
from fedntcp_common.protocol.requests.site_groups import GroupTraits, traits_of
from fedntcp_common.protocol.rounds import Round
from fedntcp_common.statistics.ranks import bin_of
from fedntcp_common.statistics.rounding import dithered
from fedntcp_server.run import run_study
from groups.grouped import PREDICTORS, SIZES, SMALL, groups, with_small_hospitals
from outcomes.simulated import made_up_times
from privacy.test_across_studies import answered
from protocol.dishonest import Sites, changed, on_request

GROUP = groups(small=SMALL)
MODEL = logistic("m", PREDICTORS)
EACH_LEFT_OUT = "leave_one_site_out = true\n"
OF_GROUP = Part(sites=("small",))
SPLIT = "it asked only some of the sites of a group"
UNCHECKED = "it asked this site's group for more, without showing that the group passed its checks of size"


def readable(link):
    """Each total and each yes or no, as the coordinator reads them."""
    for request, reply in link.answers():
        if isinstance(request, CountCheck):
            yield request, {"small": (reply.cells % (2**31 - 1) == 0).any(axis=1)}
        elif isinstance(request, SumRequest):
            yield request, dict(reply)


def test_the_coordinator_cannot_tell_which_member_has_a_patient(tmp_path):
    """Bay's one event moves to cove, and another patient to east. Even unrounded, all that is read stays the same.

    Left out are random mixtures, the blurred histogram, and ranks, which follow each site's own order within a bin.
    """
    table = with_small_hospitals()
    moved = table.copy()
    moved.loc[table.index[table.site == "bay"][:2], "site"] = ["cove", "east"]
    with unrounded():
        first, second = (
            run(tmp_path / name, own, GROUP + EACH_LEFT_OUT + MODEL)[1] for name, own in (("a", table), ("b", moved))
        )
    compared = set()
    for (request, ours), (other, theirs) in zip(readable(first), readable(second), strict=True):
        assert (request.kind, request.part) == (other.kind, other.part)
        # The blur follows the name of the scores, and so the last bits of a fit.
        blurred = request.part == OF_GROUP and request.kind in ("histogram", "count_scores", "calibration_residuals")
        if not blurred and request.kind not in ("sketch", "concordance", "rank_folds", "describe_ranks"):
            compared.add(request.kind)
            for field, value in ours.items():
                np.testing.assert_allclose(value, theirs[field], 1e-6, 1e-5, err_msg=f"{request.kind}.{field}")
    assert {"count_group", "group_traits", "likelihood", "score_totals", "count_levels", "sum_values"} <= compared


@pytest.fixture(scope="module")
def cross_validated(tmp_path_factory):
    table = with_small_hospitals()
    body = EACH_LEFT_OUT + "cross_validation = { repeats = 6 }\n" + logistic("m", PREDICTORS, "ridge = [1.0, 10.0]")
    sites = Sites(tmp_path_factory.mktemp("groups"), table, GROUP + body)
    run_study(sites.study, link := Recording(sites), list(SIZES), sites.folder / "out")
    return sites, table, link


def test_a_member_sends_nothing_open_about_its_patients(cross_validated):
    _, _, link = cross_validated
    replies = [
        own for _, by_site in link.masked() for site in SMALL if site in by_site for own in by_site[site].summaries
    ]
    assert {type(own) for own in replies} == {JoinReply, Done}
    technical = {
        "status",
        "approval",
        "roster",
        "version",
        "protocol",
        "phantom",
        "min_count",
        "synthetic",
        "sealed_seeds",
    }
    for reply in (own for own in replies if isinstance(own, JoinReply)):
        assert not [name for name, value in reply if name not in technical and value not in (None, (), {}, False)]


def test_no_combination_of_folds_and_sites_singles_out_a_few_patients(cross_validated):
    """Two patients who lie in the same parts have the same weight in every sum or difference of totals."""
    sites, table, link = cross_validated
    batches = [decode(payload, Round) for payload in link.sent[1:]]
    starts = [start for batch in batches for request in batch.requests for start in getattr(request, "starts", ())]
    parts = list({own.part for own in [*starts, *(request for batch in batches for request in batch.requests)]})
    alike = {}
    for site in (sites.approvals[name].participation(sites.study.fingerprint, joining=False) for name in SMALL):
        inside = site.memberships([part for part in parts if "small" in part.sites])
        for patient, column in zip(site.cohort.patient_ids, inside.T, strict=True):
            alike.setdefault(column.tobytes(), []).append(patient)
    assert len(parts) > 100 and len(alike) >= 5
    rows = table.set_index("patient_id")
    for patients in alike.values():
        assert all(count >= 5 for count in rows.outcome[patients].value_counts())


@pytest.mark.parametrize("protected", [True, False])
def test_the_last_digits_of_a_groups_total_are_not_those_of_its_smallest_member(tmp_path, protected):
    """East rounds its sum of logits to a multiple of a quarter or more. One patient has no spread to round by."""
    table = with_small_hospitals({"east": 60, "cove": 1})
    with nullcontext() if protected else patch.object(gate, "dithered", lambda secret: nullcontext()):
        _, link = run(tmp_path, table, groups(small=["east", "cove"]) + fixed(tmp_path, "old", -3.4, 0.1))
    [total] = [sums["logit"][0] for request, sums in readable(link) if request.kind == "score_totals"]
    rest = total - (-3.4 + 0.1 * table.dose.iloc[-1])
    assert (abs(rest - round(4 * rest) / 4) > 1e-4) == protected


def test_a_groups_histogram_does_not_show_its_patients_risks(tmp_path):
    table = with_small_hospitals({"north": 60, "east": 20, "bay": 4})
    _, link = run(tmp_path, table, groups(small=["east", "bay"]) + fixed(tmp_path, "old", -3.4, 0.1))
    found = {}
    for request, sums in readable(link):
        if request.kind == "histogram" and hasattr(request.of, "name"):
            bins = bin_of(-3.4 + 0.1 * table.dose[table.site != "north"].to_numpy(), request.edges())
            found[request.part.sites] = (sums["counts"][bins] > 0).mean()
    assert found["north", "small"] == 1 and found["small",] < 0.3


def test_the_weight_of_the_c_index_does_not_count_the_members_with_events(tmp_path):
    table = made_up_times({"north": 120, "east": 80, "cove": 2})
    table.loc[table.site == "cove", ["years", "status"]] = 5.0, 0
    _, link = run(tmp_path, table, groups(small=["east", "cove"]) + model("m", "cox", PREDICTORS), outcome=timed())
    weights = [
        sums["c_index"][1] for own, sums in readable(link) if (own.kind, own.part) == ("horizon_totals", OF_GROUP)
    ]
    assert weights and all(abs(weight - 80) > 0.5 for weight in weights)


@pytest.mark.parametrize("coarser", [True, False])
def test_the_sums_for_imputation_do_not_give_the_outcome_of_a_member_that_adds_nothing_to_them(coarser):
    """They are east's alone. The group's exact number of events, less east's rate, leaves cove's one patient."""
    guessed = []
    for seed in range(300):
        outcomes = np.random.default_rng(seed).random(31) < 0.5
        east = outcomes[1:, None].astype(float)
        site = Mock(group=coarser, min_count=5, weight_in_means=1.0, index=lambda part: np.arange(30))
        site.imputer.own_columns.return_value = east[None]
        with (
            dithered(bytes([seed % 256])),
            patch.object(imputation, "ImputationMoments", Mock(of=Mock(return_value=site))),
        ):
            sums = imputation._imputation_moments(site, site)
        guessed.append((outcomes.sum() - 30 * (sums.means / sums.weights).item() > 0.5) == outcomes[0])
    assert np.mean(guessed) < 0.7 if coarser else np.mean(guessed) > 0.9


def test_a_variable_that_marks_a_member_or_that_one_member_alone_has_is_not_summed(tmp_path):
    table = with_small_hospitals()
    table["fraction_gy"] = np.where(table.site == "cove", 2.5, 2.0)
    table["weight"] = table.age.where(~table.site.isin(["bay", "cove"])) + 10
    table["height"] = table.age.where(table.site != "cove") + 100
    body = GROUP + 'describe = ["weight", "height"]\n' + logistic("m", [*PREDICTORS, "fraction_gy"])
    results, _ = run(tmp_path, table, body)
    assert results["models"]["m"]["left_out"] == ["fraction_gy"]
    rows = {row["variable"]: row for row in results["cohort"]["rows"]}
    assert rows["fraction_gy"]["overall"]["mean"] is None
    for name in ("weight", "height"):
        assert (results["sites"]["small"]["missing"][name], rows[name]["overall"]["n"]) == (None, 160)


def test_a_level_that_is_just_one_member_is_not_split_by_outcome(tmp_path):
    table = made_up_cohort({"north": 90, "east": 60, "bay": 40})
    table["protons"] = (table.site == "bay").astype(int)
    results, _ = run(tmp_path, table, groups(small=["east", "bay"]) + 'subgroups = ["protons"]\n' + MODEL)
    [row] = [own for own in results["cohort"]["rows"] if own["variable"] == "protons"]
    assert row["events"]["counts"] is None
    assert all(own["n"] is None for own in results["models"]["m"]["cross_validated"]["subgroups"]["protons"].values())


def test_members_refuse_whatever_would_split_their_group(tmp_path):
    def in_main_run(alter):
        return lambda batch, earlier: None if batch.is_forming or not batch.participants else alter(batch)

    def without_bay(batch):
        return changed(batch, participants={site: own for site, own in batch.participants.items() if site != "bay"})

    def bay_by_itself(batch):
        return changed(batch, participants=batch.participants | {"bay": changed(batch.participants["bay"], group=None)})

    def to_members(attack):
        """The other sites are asked for nothing that would split a group."""
        return lambda batch, earlier: attack(batch, earlier) if earlier[1:] and earlier[1].is_forming else None

    def naming(*sites):
        return lambda request: changed(request, part=Part(sites=sites))

    def of_group(request):
        return request.part == OF_GROUP

    def unjudged(batch):
        places = {site: changed(own, unjudged=(None,)) for site, own in batch.participants.items()}
        return changed(batch, participants=places)

    sites = Sites(tmp_path, with_small_hospitals(), GROUP + 'subgroups = ["smoker"]\n' + EACH_LEFT_OUT + MODEL)
    subgroup = Subgroup(variable="smoker", level=1)
    attacks = {
        "one member": on_request("count_outcomes", naming("bay")),
        "all but one": on_request("moments", naming("cove", "east", "north")),
        "one member's count": on_request("count_group", naming("bay")),
        "a run without a member": to_members(in_main_run(without_bay)),
        "a member as a site": to_members(in_main_run(bay_by_itself)),
        "formed without a member": lambda batch, _: without_bay(batch) if batch.is_forming else None,
    }
    others = {
        "an open summary": on_request("score_totals", lambda own: MeasureSite(part=OF_GROUP, name=own.scores.name)),
        "traits first": on_request(
            "group_is_small", lambda _: GroupTraits(part=OF_GROUP, traits=len(traits_of(sites.study)))
        ),
        "no verdict": lambda batch, _: changed(batch, totals=()) if batch.is_forming and batch.totals else None,
        "its subgroup": on_request(
            "score_totals", lambda own: changed(own, scores=changed(own.scores, subgroup=subgroup)), of_group
        ),
        "unjudged": to_members(in_main_run(unjudged)),
    }
    reasons = {name: attempt.reasons for name, attempt in sites.attacked(attacks | others).items()}
    assert reasons == {name: {SPLIT} for name in attacks} | {
        "an open summary": {"WEAKER_PRIVACY"},
        "traits first": {UNCHECKED},
        "no verdict": {UNCHECKED},
        "its subgroup": {"it asked for a sum over only some of the sites that are validated together"},
        "unjudged": {"it misstated where this site's group takes part in validation"},
    }


def test_a_group_that_failed_its_check_adds_to_nothing(tmp_path):
    sites = Sites(tmp_path, with_small_hospitals(), groups(tiny=["bay", "cove"]) + MODEL)
    with (
        patch("fedntcp_server.federation.site_groups.why_too_small", lambda answers: None),
        pytest.raises(InputError, match="'bay' refused"),
    ):
        sites.run()
    events = [entry.event for entry in sites.approvals["bay"].ledger.entries()]
    assert [kind for event in events for kind in event.get("requests", ())] == ["join", "group_is_small"]
    assert events[-1]["why"] == UNCHECKED


def test_without_one_member_the_whole_group_is_left_out(tmp_path):
    sites = Sites(tmp_path, with_small_hospitals(), GROUP + MODEL)
    results = run_study(
        sites.study, sites, [site for site in SIZES if site != "cove"], tmp_path / "out", left_out=["cove"]
    )
    assert (results.sites["small"].status, results.pools["training"].n) == ("left out", 160)
    assert not sites.rounds["east"]


def test_members_go_on_after_a_restart_at_every_round(tmp_path):
    sites = Sites(tmp_path, with_small_hospitals({"north": 60, "east": 34, "bay": 9, "cove": 2}), GROUP + MODEL)
    handle = sites.handle
    sites.handle = lambda site, payload: (site == "bay" and sites.restart()) or handle(site, payload)
    sites.run()
    expected, _ = run(
        tmp_path, with_small_hospitals({"north": 60, "east": 34, "bay": 9, "cove": 2}), GROUP + MODEL, out="again"
    )
    assert json.loads((tmp_path / "out" / "results.json").read_text())["models"] == expected["models"]


class TestAcrossStudies:
    SIZES = {"north": 60, "east": 40, "bay": 9, "cove": 2, "dale": 9, "edge": 9}  # noqa: RUF012
    QUICK = "cross_validation = { folds = 2 }\n" + logistic("m", ["dose"])

    @pytest.fixture
    def table(self):
        table = with_small_hospitals(self.SIZES)
        for site in ("dale", "edge"):
            table.loc[table.site == site, "outcome"] = [1] * 3 + [0] * 6
        return table

    def test_a_site_that_a_survey_counted_cannot_hide_a_small_one(self, tmp_path, table):
        assert answered(tmp_path, table, 'describe = ["dose"]\n', "survey")["sites"]["east"]["events"] >= 5
        pair = answered(tmp_path, table, groups(small=["east", "bay"]) + self.QUICK, "pair")["sites"]["small"]
        assert (pair["status"], pair["events"]) == ("declined", None)
        assert "an earlier study counted some of its members" in pair["reason"]
        wider = groups(small=["east", "bay", "dale", "edge"]) + self.QUICK
        for name in ("wider", "again"):
            assert answered(tmp_path, table, wider, name)["sites"]["small"]["n"] == 67

    def test_a_group_neither_gains_a_few_patients_nor_splits(self, tmp_path, table):
        members = ["bay", "dale", "edge"]
        assert answered(tmp_path, table, groups(small=members) + self.QUICK, "first")["sites"]["small"]["n"] == 27
        grown = answered(tmp_path, table, groups(small=[*members, "cove"]) + self.QUICK, "grown")
        assert grown["sites"]["small"]["status"] == "declined"
        with pytest.raises(InputError, match=r"in a group of sites \(bay, dale, edge\)"):
            answered(tmp_path, table, groups(small=["dale", "edge"]) + self.QUICK, "split")

    def test_a_member_cannot_take_part_by_itself_later(self, tmp_path, table):
        answered(tmp_path, table, groups(small=["east", "bay"]) + self.QUICK, "first")
        with pytest.raises(InputError, match=r"in a group of sites \(bay, east\)"):
            answered(tmp_path, table, self.QUICK, "alone")

    def test_a_tiny_members_change_is_not_hidden_by_setting_all_its_patients_aside(self, tmp_path, table):
        body = groups(small=["east", "bay", "cove"]) + self.QUICK
        assert answered(tmp_path, table, body, "first")["sites"]["small"]["n"] == 51
        small = answered(tmp_path, table.drop(table.index[table.site == "cove"][0]), body, "second")["sites"]["small"]
        assert "differs from the cohort of an earlier study" in small["reason"]
