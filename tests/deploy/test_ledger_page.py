"""The ledger's page, and the group sizes behind it, against what is counted here from the site's table."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deploy.hospitals import STUDY, Deployment
from deploy.studies import member_of, run, server
from fedntcp_client.gate.gate import Gate
from fedntcp_client.pages.ledger_page.sent import sent_answers
from fedntcp_client.records.answers import read_answers, store_answers
from fedntcp_client.records.group_sizes import note_selection, watching_selections
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import Array, Message
from fedntcp_common.protocol.proposal import read_proposal
from fedntcp_common.protocol.requests.base import Reply
from fedntcp_common.protocol.rounds import REQUESTS, approval_probe

DESCRIBED = (
    'describe = ["sex", "weight"]\nsubgroups = ["sex"]\n'
    + STUDY
    + '[variables]\nsex = { levels = ["F", "M"] }\nage = { label = "Age <b>at</b> treatment" }\n'
)


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    """Each site has 37 women, and 98 patients with a weight."""
    with Deployment(tmp_path_factory.mktemp("studied")) as federation:
        for site in federation.sites:
            table = pd.read_csv(path := federation.folder / site / "clinical.csv")
            table["sex"] = np.where(table.index < 37, "F", "M")
            table["weight"] = np.where(table.index < 98, 60 + table.index % 31, np.nan)
            table.to_csv(path, index=False)
        (federation.folder / "coordinator" / "study.toml").write_text(DESCRIBED)
        federation.enrol()
        proposal = read_proposal(federation.folder / "coordinator" / "xerostomia.proposal")
        Gate(member_of(federation).approvals).handle(approval_probe(proposal.study.fingerprint, proposal.roster))
        federation.approve()
        with server(federation) as greetings:
            run(federation, greetings)
        yield federation


def page_of(federation, *options, site="north"):
    federation.command(site, "site", "ledger", "site.toml", "--export", "page.html", *options)
    return (federation.folder / site / "page.html").read_text(encoding="utf-8")


def answers_of(federation, kind, site="north"):
    approvals = member_of(federation, site).approvals
    replies = [entry for entry in approvals.ledger.entries() if entry.event["kind"] == "replied"]
    return [own for own in sent_answers(replies, approvals.records, None, site) if own.kind == kind]


def test_the_smallest_groups_are_those_of_the_sites_table(studied):
    def smallest(kind):
        return {answer.smallest_group for answer in answers_of(studied, kind)}

    table = pd.read_csv(studied.folder / "north" / "clinical.csv")
    rarer, by_sex = table.xerostomia.value_counts().min(), pd.crosstab(table.sex, table.xerostomia)
    assert smallest("join") == {rarer}
    assert smallest("count_levels_at_site") == {37}
    described = {own.topic.terms[0]: own.smallest_group for own in answers_of(studied, "describe_at_site")}
    assert described == dict.fromkeys(["Parotids.Dmean", "age", "weight"], 5)  # a quartile is the mean of five
    assert smallest("concordance") == {rarer, *by_sex.min(axis=1)}
    assert smallest("calibration_residuals") >= {120, 37, 83}
    assert smallest("measure_site") == {12}  # ten equal groups
    groups = [group for own in answers_of(studied, "group_site") for group in own.values["groups"]]
    assert min(smallest("group_site")) == min(min(own["events"], own["patients"] - own["events"]) for own in groups)
    assert min(smallest("likelihood")) == min(own.values["patients"] for own in answers_of(studied, "moments")) < 90
    assert smallest("score") == smallest("groups_are_small") == {None}


def test_the_summary_names_recipient_variables_and_the_smallest_group(studied):
    page = page_of(studied)
    assert "<b>at</b>" not in page
    summary = html.unescape(page.partition("<details>")[0])
    assert "without a mask came from at least 5 patients" in summary  # those of a quartile
    assert f"The coordinator of 'test', at {studied.address}" in summary
    assert "<th>Variables<td>Age <b>at</b> treatment (age); sex; weight; dose to Parotids (Dmean)" in summary
    assert re.search("this site's share came from one patient: [^.]*histograms", summary)
    assert "fitting models<td>Age <b>at</b> treatment (age), dose to Parotids (Dmean), in model 'dvh'" in summary
    assert "<td>(F: 37; M: 83)" in page
    text = re.sub("<[^>]*>", " ", page)
    assert not [kind for kind in REQUESTS if "_" in kind and kind in text]


def test_a_sum_over_one_patient_without_a_mask_is_said_plainly(studied):
    """No honest study sends one, so a stored answer is copied with another group size."""
    assert "<td>Only within masked totals" in page_of(studied, site="west")
    approvals = member_of(studied, "west").approvals
    event = answers_of(studied, "measure_site", "west")[0].entry.event
    answers = read_answers(approvals.records, event["answers"])
    sizes = tuple(1 if kind == "measure_site" else None for kind in answers.kinds)
    lone = answers.model_copy(update={"smallest_groups": sizes})
    approvals.ledger.append(event | {"answers": store_answers(approvals.records, lone, None)})
    page = html.unescape(page_of(studied, site="west"))
    assert "<td>Yes, in some counts or sums" in page
    assert "fewer than 5 of this site's patients, the smallest from 1: model performance." in page


def test_waiting_for_approval_is_no_refusal(studied):
    assert "was waiting for approval of 'xerostomia'" in studied.command("north", "site", "ledger", "site.toml")
    page = page_of(studied)
    assert "<th>Refused requests<td>None." in page and 'class="attention"' not in page


def test_many_studies_give_a_small_page_and_each_can_have_its_own(studied):
    approvals = member_of(studied, "south").approvals
    events = [entry.event for entry in approvals.ledger.entries() if "study" in entry.event]
    for number in range(11):
        for event in events:
            approvals.ledger.append(
                event | {"study": f"{number:064}"} | ({"name": f"s{number}"} if "name" in event else {})
            )
    page = page_of(studied, site="south")
    assert page.count("<section") == 12 and len(page) < 600_000
    assert page_of(studied, "--study", "s3", site="south").count("<section") == 1
    with pytest.raises(InputError, match=r"no study named 'xerostomy'.*xerostomia"):
        page_of(studied, "--study", "xerostomy", site="south")


class Interval(Message):
    patients: int
    events: int


class LaterReply(Reply):
    """Of a type that the measurement has never heard of."""

    intervals: tuple[Interval, ...]
    counts: Array


@given(
    st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), max_size=4),
    st.lists(st.integers(0, 50), min_size=1, max_size=4).filter(any),
    st.integers(1, 60),
)
def test_a_new_type_of_reply_is_measured_by_its_selection_and_its_counts(cells, counts, selected):
    intervals = tuple(Interval(patients=events + others, events=events) for events, others in cells)
    with watching_selections() as selections:
        note_selection(np.arange(selected) < 3)
    smallest = selections.smallest(LaterReply(intervals=intervals, counts=np.array(counts)), np.zeros(200, bool))
    assert smallest == min(size for size in (selected, *counts, *sum(cells, ())) if size)
