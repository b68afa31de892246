"""The ledger's entries as sentences. A series of replies is one line."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from fedntcp_client.records.history import LOST_FILES, NEW_KEYS, OBSTACLE, PURGED
from fedntcp_client.records.ledger import LOST_ENTRIES, Entry
from fedntcp_common.io.messages import listed_briefly
from fedntcp_common.protocol.rounds import RefusalCode

LOSSES = (LOST_ENTRIES, LOST_FILES)


@dataclass(frozen=True)
class LogLine:
    numbers: str
    """Of its entries."""
    time: datetime
    text: str
    needs_attention: bool


def verdict(entries: Sequence[Entry]) -> str:
    """For a ledger that has been verified."""
    if not entries:
        return "The ledger is empty."
    last = f"Entry {len(entries)}, the last, has the hash {entries[-1].hash}"
    if losses := [str(entry.number) for entry in entries if entry.event["kind"] in LOSSES]:
        return f"The ledger verifies, but is not complete: see entry {listed_briefly(losses)} for what is lost. {last}"
    return f"The ledger is intact. {last}"


def log_lines(entries: Sequence[Entry]) -> list[LogLine]:
    names = {entry.event["study"]: entry.event["name"] for entry in entries if entry.event["kind"] == "approved"}
    lines = []
    for _, group in groupby(entries, lambda own: own.event["study"] if own.event["kind"] == "replied" else own.number):
        series = list(group)
        first, last, fingerprint = series[0], series[-1], series[0].event.get("study") or ""
        study = f"'{names[fingerprint]}' ({fingerprint[:8]})" if fingerprint in names else f"study {fingerprint[:8]}"
        numbers = f"{first.number}-{last.number}" if len(series) > 1 else str(first.number)
        text = _sentence(series, study if fingerprint else "no known study")
        lines.append(LogLine(numbers, first.time, text, first.event["kind"] in LOSSES or is_refusal(first)))
    return lines


def is_refusal(entry: Entry) -> bool:
    """To say "not yet" to a coordinator that waits for approval is none."""
    event = entry.event
    return event["kind"] == "refused" and event["code"] != RefusalCode.NOT_APPROVED.name and not event.get("probe")


def sent_in_words(replies: Sequence[Entry]) -> str:
    size = sum(entry.event["bytes"] for entry in replies)
    amount = f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.1f} kB"
    return f"{len(replies):,} {'reply' if len(replies) == 1 else 'replies'} ({amount})"


def _sentence(series: Sequence[Entry], study: str) -> str:
    entry, event = series[0], series[0].event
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
    if event["kind"] == PURGED:
        cohort = "was deleted too" if event["cohort_forgotten"] else "is kept, with hashes in place of the IDs"
        return f"Purged {study}: its patients' data and stored answers were deleted. The record of its cohort {cohort}."
    if event["kind"] == NEW_KEYS:
        return f"Replaced the site's keys. Their fingerprint was {event['old']}, and is now {event['new']}."
    if event["kind"] == OBSTACLE:
        return f"Noted for the coordinator, about the proposal '{event['proposed']}', that {event['reason']}."
    match event["kind"]:
        case "joined":
            return f"Joined '{event['federation']}' at {event['address']} (invitation {event['invitation']})."
        case "approved":
            return f"Approved {study}, with {event['patients']} patients. Sites: {', '.join(event['roster'])}."
        case "withdrawn":
            return f"Withdrew from {study}."
        case "confirmed approval":
            return f"Told the coordinator that {study} is approved."
        case "refused" if not is_refusal(entry):
            why = "" if event["code"] == RefusalCode.NOT_APPROVED.name else f" The site said that {event['reason']}."
            return f"The coordinator was waiting for approval of {study}. No data were sent.{why}"
        case "refused" if "why" in event:
            return f"Refused a request for {study}. The coordinator departed from the study: {event['why']}."
        case "refused":
            return f"Refused a request for {study}: {event['reason']}."
        case "replied":
            again = sum(own.event["repeated"] for own in series)
            repeats = f" Of these, {again:,} repeated an earlier reply." if again else ""
            return f"Sent {sent_in_words(series)} for {study}, until {series[-1].time:%Y-%m-%d %H:%M}.{repeats}"
    return f"{event['kind'].capitalize()} of {study}."
