"""The ledger as a page that a data-protection officer can read, with what each reply stood for before masking."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedntcp_client.deployment.masks import form_in_words, peers_in_role
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.records.answers import answers_path, verified_record
from fedntcp_client.records.history import LOST_FILES
from fedntcp_client.records.ledger import LOST_ENTRIES, Entry
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.messages import listed_briefly
from fedntcp_common.io.wire import decode_untyped
from fedntcp_common.protocol.disclosure import Disclosure, disclosures
from fedntcp_common.protocol.rounds import REQUESTS
from fedntcp_common.study.study_file import Study

MAX_SHOWN_VALUES = 2000
"""Of one array. A network's weights are of no use on a page."""


@dataclass(frozen=True)
class _Answer:
    kind: str
    purpose: str
    form: str
    fields: list[tuple[str, str, str]]
    """Each one's name, value and meaning."""


def verdict(entries: Sequence[Entry]) -> str:
    """For a ledger that has been verified."""
    if not entries:
        return "The ledger is empty."
    last = f"Entry {len(entries)}, the last, has the hash {entries[-1].hash}"
    if losses := [str(entry.number) for entry in entries if entry.event["kind"] in (LOST_ENTRIES, LOST_FILES)]:
        return f"The ledger verifies, but is not complete: see entry {listed_briefly(losses)} for what is lost. {last}"
    return f"The ledger is intact. {last}"


def describe_entries(entries: Sequence[Entry]) -> Iterator[tuple[Entry, str]]:
    names = {entry.event["study"]: entry.event["name"] for entry in entries if entry.event["kind"] == "approved"}
    for entry in entries:
        fingerprint = entry.event.get("study") or ""
        study = f"'{names[fingerprint]}' ({fingerprint[:8]})" if fingerprint in names else f"study {fingerprint[:8]}"
        yield entry, _sentence(entry, study if fingerprint else "no known study")


def write_ledger_page(member: Membership, entries: Sequence[Entry], path: Path) -> None:
    """The page holds this site's unmasked sums, so only its owner can read the file."""
    kinds = {kind for entry in entries for kind in entry.event.get("requests", ())}
    by_kind = {kind: disclosure for disclosure in disclosures(kinds) for kind in disclosure.kinds}
    studies = {approval.study.fingerprint: approval.study for approval in member.approvals.all()}
    records = member.approvals.records

    def answers(entry: Entry) -> list[_Answer]:
        event = entry.event
        if event["kind"] != "replied" or event["repeated"] or not answers_path(records, event["answers"]).exists():
            return []
        # An upgrade can change a reply's fields or drop its request, and the ledger must still show what left.
        stored = decode_untyped(verified_record(records, event["answers"]))
        study, site = studies.get(event["study"]), member.site.name
        alone = stored.get("alone") or [_was_alone(event, kind, study, site) for kind in stored["kinds"]]
        return [
            _answer(kind, by_kind.get(kind), values, was_alone, stored["complete"])
            for kind, (_, values), was_alone in zip(stored["kinds"], stored["replies"], alone, strict=True)
        ]

    templates = Environment(
        loader=PackageLoader("fedntcp_client.pages", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("ledger_page.html").render(
        identity=member.identity, entries=list(describe_entries(entries)), answers=answers, verdict=verdict(entries)
    )
    write_atomically(path, page, private=True)


def _answer(
    kind: str, disclosure: Disclosure | None, values: dict[str, Any], alone: bool | None, complete: str | None
) -> _Answer:
    gone = f"too large to keep for every round; the record's SHA-256 was {complete}"
    meanings = disclosure.fields if disclosure else {}
    fields = [
        (
            name,
            gone if complete and isinstance(value, np.ndarray) else _shown(value),
            meanings.get(name, "A field of another version of fedntcp."),
        )
        for name, value in values.items()
    ]
    if disclosure is None:
        form = "Not masked: this site was asked alone" if alone else "Perhaps not masked: this version cannot tell"
        return _Answer(kind, "A request of another version of fedntcp.", form, fields)
    return _Answer(kind, disclosure.purpose, form_in_words(disclosure.form, alone), fields)


def _was_alone(event: dict[str, Any], kind: str, study: Study | None, site: str) -> bool | None:
    """For a reply of version 0.1.0, which recorded the sites of the run but not those of each request."""
    if event["sites"] == [site]:
        return True
    if study and kind in REQUESTS and REQUESTS[kind].trains and not peers_in_role(study, site, event["sites"]):
        return True
    return None


def _sentence(entry: Entry, study: str) -> str:
    event = entry.event
    if event["kind"] == LOST_ENTRIES:
        return (
            f"Lost entries: the state folder was restored from a backup, or the ledger was cut short. It once had "
            f"{event['entries']} entries or more, and is complete only up to entry {entry.number - 1} at most. What "
            "the lost entries recorded may have been sent. All approvals end here."
        )
    if event["kind"] == LOST_FILES:
        return (
            f"Lost files: {len(event['answers'])} stored answers are missing, so their values cannot be shown. "
            f"Approvals that end here for a missing file: {len(event['approvals'])}."
        )
    match event["kind"]:
        case "joined":
            return f"Joined '{event['federation']}' at {event['address']} (invitation {event['invitation']})."
        case "approved":
            return f"Approved {study}, with {event['patients']} patients, among: {', '.join(event['roster'])}."
        case "withdrawn":
            return f"Withdrew from {study}."
        case "refused" if "why" in event:
            return f"Refused a request for {study}. The coordinator departed from the study: {event['why']}."
        case "refused":
            return f"Refused a request for {study}: {event['reason']}."
        case "replied":
            requests = ", ".join(f"{count} × {kind}" for kind, count in event["requests"].items())
            again = " again" if event["repeated"] else ""
            return f"Sent {event['bytes']:,} bytes{again} for {study}: {requests}."
    return f"{event['kind'].capitalize()} of {study}."


def _shown(value: Any) -> str:
    match value:
        case None:
            return "withheld"
        case float():
            return f"{value:.8g}"
        case np.ndarray():
            return _shown_array(value)
        case dict():
            return "(" + "; ".join(f"{name}: {_shown(part)}" for name, part in value.items()) + ")"
        case list():
            return "[" + ", ".join(map(_shown, value)) + "]"
    return str(value)


def _shown_array(array: np.ndarray[Any, Any]) -> str:
    positions = np.flatnonzero(array)
    if array.size > 100 and len(positions) <= min(array.size // 2, MAX_SHOWN_VALUES):
        filled = dict(zip(positions.tolist(), array.ravel()[positions].tolist(), strict=True))
        return f"{array.size:,} numbers, all zero but at these positions: {_shown(filled)}"
    if array.size > MAX_SHOWN_VALUES:
        return f"{array.size:,} numbers, all in this entry's file. The first: {_shown(array.ravel()[:20].tolist())}"
    return _shown(array.tolist())
