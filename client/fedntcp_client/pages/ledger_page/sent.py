"""Each answer that a site sent for a study, read from the records that the ledger vouches for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

from fedntcp_client.deployment.masks import peers_in_role
from fedntcp_client.records.answers import answers_path, verified_record
from fedntcp_client.records.ledger import Entry
from fedntcp_common.io.wire import decode_untyped
from fedntcp_common.protocol.disclosure import Disclosure, Form, disclosures
from fedntcp_common.protocol.rounds import REQUESTS, Topic
from fedntcp_common.study.study_file import Study


class SentAs(Enum):
    """Its name, and what the coordinator could read."""

    OPEN = "Open", "The coordinator read this site's own values."
    ALONE = "Not masked", "This site was asked alone, so the coordinator read its own sums."
    UNKNOWN = "Perhaps not masked", "The ledger does not show whether another site was asked too."
    MASKED = "Masked", "The coordinator read only the total of several sites. The groups here are this site's share."
    BLINDED = "Blinded", "The coordinator learned only yes or no."

    @property
    def is_readable(self) -> bool:
        return self not in (SentAs.MASKED, SentAs.BLINDED)


@dataclass(frozen=True)
class SentAnswer:
    entry: Entry
    kind: str
    disclosure: Disclosure
    sent_as: SentAs
    values: dict[str, Any]
    """Before masking."""
    topic: Topic | None
    """None where version 0.1.0 recorded neither this nor the smallest group."""
    smallest_group: int | None
    complete: str | None
    """The digest of the whole record, where its arrays were not kept."""


def sent_answers(replies: Sequence[Entry], records: Path, study: Study | None, site: str) -> Iterator[SentAnswer]:
    """Without those that were only repeated, or whose file is lost."""
    for entry in replies:
        event = entry.event
        if event["repeated"] or not answers_path(records, event["answers"]).exists():
            continue
        # An upgrade can change a reply's fields or drop its request, and the ledger must still show what left.
        stored = decode_untyped(verified_record(records, event["answers"]))
        kinds, unknown = stored["kinds"], [None] * len(stored["kinds"])
        topics = [Topic(**topic) for topic in stored.get("topics", ())]
        for kind, (_, values), alone, place, smallest in zip(
            kinds,
            stored["replies"],
            stored.get("alone") or [_was_alone(event, kind, study, site) for kind in kinds],
            stored.get("topic_of") or unknown,
            stored.get("smallest_groups") or unknown,
            strict=True,
        ):
            disclosure, topic = _disclosure(kind), None if place is None else topics[place]
            sent_as = _sent_as(disclosure.form, alone if kind in REQUESTS else alone or None)
            yield SentAnswer(entry, kind, disclosure, sent_as, values, topic, smallest, stored["complete"])


@cache
def _disclosure(kind: str) -> Disclosure:
    purpose = f"Answers of another version of fedntcp: it called this request '{kind}'."
    return next(iter(disclosures([kind])), Disclosure(kind, Form.MASKED, purpose, {}, (kind,)))


def _sent_as(form: Form, alone: bool | None) -> SentAs:
    if form == Form.MASKED:
        return {True: SentAs.ALONE, None: SentAs.UNKNOWN, False: SentAs.MASKED}[alone]
    return SentAs.OPEN if form == Form.OPEN else SentAs.BLINDED


def _was_alone(event: dict[str, Any], kind: str, study: Study | None, site: str) -> bool | None:
    """For a reply of version 0.1.0, which recorded the sites of the run but not those of each request."""
    if event["sites"] == [site]:
        return True
    if study and kind in REQUESTS and REQUESTS[kind].trains and not peers_in_role(study, site, event["sites"]):
        return True
    return None
