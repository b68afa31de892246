"""The ledger and the approval screen speak of a mask only where there is one."""

import html
import json
import re
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy

from deploy.hospitals import STUDY
from deploy.studies import failures, member_of, run, server
from fedntcp_client.records.answers import answers_path, read_answers
from fedntcp_client.records.ledger import Ledger
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.wire import decode, digest, encode
from fedntcp_common.protocol.requests.base import SumRequest
from fedntcp_common.protocol.rounds import Round

LEAVING_ONE_OUT = "leave_one_site_out = true\n" + STUDY


def forms_on_page(federation, site="north"):
    """Each answer's kind, and the first words on how it left."""
    federation.command(site, "site", "ledger", "site.toml", "--export", "ledger.html", "--all-values")
    page = html.unescape((federation.folder / site / "ledger.html").read_text())
    return re.findall(r'data-request="(\w+)" data-sent="([^"]+)"', page)


def prepare(federation, study):
    (federation.folder / "coordinator" / "study.toml").write_text(study)
    federation.enrol()
    federation.approve()


def test_the_ledger_says_masked_exactly_where_another_site_was_asked_too(federation):
    prepare(federation, LEAVING_ONE_OUT)
    sent = []
    with server(federation) as greetings:
        run(federation, greetings, sent=sent)
    asked = [
        request for payload in sent for request in decode(payload, Round).requests if "north" in request.part.sites
    ]
    forms = forms_on_page(federation)
    assert Counter(kind for kind, _ in forms) == Counter(request.kind for request in asked)
    sums = Counter(
        (own.kind, "Masked" if len(own.part.sites) > 1 else "Not masked")
        for own in asked
        if isinstance(own, SumRequest)
    )
    assert {form for _, form in sums} == {"Masked", "Not masked"}
    assert Counter(own for own in forms if own[1] not in ("Open", "Blinded")) == sums


def as_released(member):
    """Writes the ledger and the answers again without what version 0.1.0 did not record."""
    approvals = member.approvals
    entries = approvals.ledger.entries()
    for path in (
        approvals.ledger.path,
        approvals.records / "ledger.head",
        approvals.records.with_suffix(".state.head"),
    ):
        path.unlink()
    ledger = Ledger(approvals.ledger.path, approvals.keys.ledger)
    for event in (entry.event for entry in entries):
        if event["kind"] == "replied":
            later = {"alone": None, "topics": (), "topic_of": None, "smallest_groups": None}
            record = encode(read_answers(approvals.records, event["answers"]).model_copy(update=later))
            for name, value in later.items():
                text = f'"{name}":{json.dumps(value)},'.encode()
                record = record.replace(text, len(text) * b" ")
            answers_path(approvals.records, digest(record)).write_bytes(record)
            event = {key: event[key] for key in event if key not in ("run", "kept")} | {"answers": digest(record)}
        ledger.append(event)


@pytest.mark.parametrize(
    ("sites", "fits", "counts"),
    [
        (("north", "south", "west"), "Perhaps not masked", None),
        (("north", "west"), "Not masked", "Perhaps not masked"),
        (("north",), "Not masked", "Not masked"),
    ],
)
def test_a_released_ledger_claims_no_mask_that_it_cannot_show(federation, sites, fits, counts):
    prepare(federation, STUDY if "west" in sites else STUDY.replace('external_sites = ["west"]', ""))
    with server(federation) as greetings:
        run(federation, greetings, sites=sites)
    as_released(member_of(federation))
    forms = forms_on_page(federation)
    assert {form for kind, form in forms if kind == "likelihood"} == {fits}
    assert {form for kind, form in forms if kind == "count_outcomes"} == {counts or fits}
    assert list(failures(federation)) == ["connection"]


def test_answers_of_requests_and_fields_that_have_since_changed_are_still_verified_and_shown(approved):
    approvals = member_of(approved).approvals
    structure = {
        "format": 1,
        "kinds": ["count_outcomes", "dropped"],
        "replies": [["Renamed", {"events": 7.0, "former": 1.5}], ["Gone", {"sums": {"array": "0"}}]],
        "complete": None,
    }
    text = np.frombuffer(json.dumps(structure).encode(), np.uint8)
    record = safetensors.numpy.save({"json": text, "0": np.array([2.5, 4.0])})
    write_atomically(answers_path(approvals.records, digest(record)), record)
    [approval] = approvals.all()
    event = {"kind": "replied", "study": approval.study.fingerprint, "approval": approval.id, "round": "0" * 64}
    event |= {"sites": ["north", "south"], "requests": {"count_outcomes": 1, "dropped": 1}, "repeated": False}
    approvals.ledger.append(event | {"answers": digest(record), "bytes": 1})
    assert ("dropped", "Perhaps not masked") in forms_on_page(approved)
    page = html.unescape((approved.folder / "north" / "ledger.html").read_text())
    assert re.findall(r"<td>([^<]*)</tr>", page) == ["7", "1.5", "[2.5, 4]"]
    assert "'former', a field of another version" in page
    assert "No patient's ID" not in page
    assert "state" not in failures(approved)


@pytest.mark.parametrize(
    ("study", "site", "warning"),
    [
        (STUDY, "north", None),
        (STUDY, "west", "This is the only validating site"),
        (STUDY.replace('["west"]', '["west", "south"]'), "north", "This is the only training site"),
        (LEAVING_ONE_OUT, "north", "The only other training site is left out in turn"),
    ],
)
def test_the_approval_screen_promises_no_mask_that_will_not_exist(federation, study, site, warning):
    (federation.folder / "coordinator" / "study.toml").write_text(study)
    federation.enrol()
    screen = " ".join(federation.approve(site).split())
    assert ("Masked, so that only the total" in screen) == (warning is None)
    assert (f"{warning}, so this site is asked alone" in screen) == (warning is not None)
