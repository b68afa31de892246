"""The ledger as a page that a data-protection officer can read, with what each reply stood for before masking."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import BaseModel

from fedntcp_client.deployment.membership import Membership
from fedntcp_client.gate import read_answers
from fedntcp_client.ledger import Entry
from fedntcp_common.disclosure import Disclosure, disclosures
from fedntcp_common.files import write_atomically

MAX_SHOWN_VALUES = 2000
"""Of one array. A network's weights are of no use on a page."""


@dataclass(frozen=True)
class _Answer:
    kind: str
    disclosure: Disclosure
    values: dict[str, str]


def verified_entries(member: Membership) -> list[Entry]:
    """The whole ledger, once its chain, its signature and every stored answer have been verified."""
    entries = member.approvals.ledger.entries()
    for name in {entry.event["answers"] for entry in entries if entry.event["kind"] == "replied"}:
        read_answers(member.approvals.records, name)
    return entries


def describe_entries(entries: Sequence[Entry]) -> Iterator[tuple[Entry, str]]:
    names = {entry.event["study"]: entry.event["name"] for entry in entries if entry.event["kind"] == "approved"}
    for entry in entries:
        fingerprint = entry.event.get("study") or ""
        study = f"'{names[fingerprint]}' ({fingerprint[:8]})" if fingerprint in names else f"study {fingerprint[:8]}"
        yield entry, _sentence(entry.event, study if fingerprint else "no known study")


def write_ledger_page(member: Membership, entries: Sequence[Entry], path: Path) -> None:
    """The page holds this site's unmasked sums, so only its owner can read the file."""
    kinds = {kind for entry in entries for kind in entry.event.get("requests", ())}
    by_kind = {kind: disclosure for disclosure in disclosures(kinds) for kind in disclosure.kinds}

    def answers(entry: Entry) -> list[_Answer]:
        if entry.event["kind"] != "replied" or entry.event["repeated"]:
            return []
        stored = read_answers(member.approvals.records, entry.event["answers"])

        def shown(value: Any) -> str:
            gone = stored.complete and isinstance(value, np.ndarray)
            return (
                f"too large to keep for every round; the record's SHA-256 was {stored.complete}"
                if gone
                else _shown(value)
            )

        return [
            _Answer(kind, by_kind[kind], {name: shown(value) for name, value in reply})
            for kind, reply in zip(stored.kinds, stored.replies, strict=True)
        ]

    templates = Environment(
        loader=PackageLoader("fedntcp_client.deployment", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("ledger_page.html").render(
        identity=member.identity, entries=list(describe_entries(entries)), answers=answers
    )
    write_atomically(path, page, private=True)


def _sentence(event: dict[str, Any], study: str) -> str:
    match event["kind"]:
        case "joined":
            return f"Joined '{event['federation']}' at {event['address']} (invitation {event['invitation']})."
        case "approved":
            return f"Approved {study}, with {event['patients']} patients, among: {', '.join(event['roster'])}."
        case "withdrawn":
            return f"Withdrew from {study}."
        case "refused":
            return f"Refused a request for {study}: {event['reason']}."
        case "replied":
            requests = ", ".join(f"{count} × {kind}" for kind, count in event["requests"].items())
            return f"Sent {event['bytes']:,} bytes{' again' * event['repeated']} for {study}: {requests}."
    return f"{event['kind'].capitalize()} of {study}."


def _shown(value: Any) -> str:
    match value:
        case None:
            return "withheld"
        case float():
            return f"{value:.8g}"
        case np.ndarray():
            return _shown_array(value)
        case BaseModel() | dict():
            return "(" + "; ".join(f"{name}: {_shown(part)}" for name, part in dict(value).items()) + ")"
        case tuple() | list():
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
