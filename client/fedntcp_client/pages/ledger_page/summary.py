"""What left a site for one study: to whom, when, about what, and how few patients stood behind a number."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from fedntcp_client.deployment.approval_screen import leaves_site_out, unchecked_briefly
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.pages.ledger_page.log import LOSSES, is_refusal, log_lines, sent_in_words
from fedntcp_client.pages.ledger_page.naming import Names
from fedntcp_client.pages.ledger_page.sent import SentAnswer, SentAs, sent_answers
from fedntcp_client.records.answers import answers_path
from fedntcp_client.records.history import PURGED
from fedntcp_client.records.ledger import LOST_ENTRIES, Entry
from fedntcp_client.study.group import Group
from fedntcp_common.io.messages import listed_briefly
from fedntcp_common.protocol.disclosure import EXCEPTIONS
from fedntcp_common.protocol.rounds import REQUESTS, Topic


@dataclass
class Row:
    """The answers that share a title and left in the same way."""

    title: str
    sent_as: SentAs
    answers: int = 0
    smallest_group: int | None = None
    unmeasured: bool = False
    topics: dict[Topic, None] = field(default_factory=dict)
    examples: list[SentAnswer] = field(default_factory=list)


class StudySummary:
    def __init__(self, member: Membership, fingerprint: str, entries: Sequence[Entry], examples: float) -> None:
        """It keeps so many answers of each readable kind, and a tenth as many of each other kind."""
        self.fingerprint, self._member, self._ledger = fingerprint, member, entries
        self.entries = [entry for entry in entries if entry.event.get("study") == fingerprint]
        self.approvals, self.replies = self._of_kind("approved"), self._of_kind("replied")
        self.name: str = self.approvals[-1].event["name"]
        self.min_count: int = min(entry.event["privacy"]["min_count"] for entry in self.approvals)
        self.study = member.approvals.study(fingerprint)
        self.names = Names(self.study)
        self.log = log_lines(self.entries)
        self._kinds = {kind for entry in self.replies for kind in entry.event["requests"]}
        rows: dict[tuple[SentAs, str], Row] = {}
        seen: Counter[tuple[SentAs, str]] = Counter()
        for answer in sent_answers(self.replies, member.approvals.records, self.study, member.site.name):
            key = answer.sent_as, answer.disclosure.title
            row = rows[key] = rows.get(key) or Row(answer.disclosure.title, answer.sent_as)
            row.answers += 1
            row.smallest_group = _least([row.smallest_group, answer.smallest_group])
            row.unmeasured |= answer.topic is None
            if answer.topic and answer.topic not in row.topics:
                row.topics[answer.topic] = None
                self.names.learn(answer.topic)
            if seen[answer.sent_as, answer.kind] < (examples if answer.sent_as.is_readable else examples / 10):
                row.examples.append(answer)
                seen[answer.sent_as, answer.kind] += 1
        self.rows = [row for sent_as in SentAs for row in rows.values() if row.sent_as == sent_as]
        self._readable = [row for row in self.rows if row.sent_as.is_readable]
        self._masked = [row for row in self.rows if row.sent_as == SentAs.MASKED]

    @property
    def status(self) -> str:
        last = self._of_kind("approved", "withdrawn")[-1]
        if last.event["kind"] == "withdrawn":
            return f"Withdrawn on {last.time:%Y-%m-%d}"
        approval = self._member.approvals.find(self.fingerprint)
        history = self._member.approvals.history(approval) if approval else None
        return "Approved" if history and not history.is_lost else "Approval ended"

    @property
    def smallest_read(self) -> str:
        return smallest_in_words(self._readable)

    @property
    def per_patient(self) -> str:
        """The answer in a few words."""
        if any(row.smallest_group == 1 for row in self._readable):
            return "Yes, in some counts or sums"
        if self._of_kind(PURGED):
            return "No longer recorded"
        if self._is_incomplete or any(row.unmeasured for row in self.rows):
            return "Not fully recorded"
        return "Only within masked totals" if any(row.smallest_group == 1 for row in self._masked) else "No"

    def statement(self) -> Iterator[str]:
        """Whether anything was per patient, from what was measured. The first sentence is the answer."""
        if not self.replies:
            yield "The ledger records no data sent for this study."
        elif self._kinds <= REQUESTS.keys():
            yield "No patient's ID, record or image was sent. All numbers are counts, sums or other summaries."
        else:
            yield (
                "The answers that this version of fedntcp can describe hold no patient's ID, record or image. "
                "Another version also sent kinds of answer that this one does not know. Their values are shown below."
            )
        if few := [row for row in self._readable if (row.smallest_group or self.min_count) < self.min_count]:
            yield (
                f"Some numbers left without a mask and came from fewer than {self.min_count} of this site's "
                f"patients, the smallest from {_least(row.smallest_group for row in few)}: {_titles(few)}."
            )
        elif smallest := _least(row.smallest_group for row in self._readable):
            where = ", where that was recorded" if any(row.unmeasured for row in self.rows) else ""
            yield (
                f"Each number that left without a mask came from at least {smallest} patients{where}. "
                "Only the count of patients who were left out of the study can be smaller."
            )
        if single := [row for row in self._masked if row.smallest_group == 1]:
            yield (
                f"In some masked totals, this site's share came from one patient: {_titles(single)}. The coordinator "
                "received only the totals of several sites."
            )
        if any(row.unmeasured for row in self.rows):
            yield (
                "Version 0.1.0 did not record group sizes or the variable of each value, so they are not known for "
                f"its answers. Its rule was that a released group has at least {self.min_count} patients."
            )
        if purges := self._of_kind(PURGED):
            yield f"The study was purged on {purges[-1].time:%Y-%m-%d}, so the values sent before then cannot be shown."
        if self._is_incomplete:
            yield "Part of the ledger or of its stored answers is lost, so more may have been sent than is shown here."
        yield from (text for kind, text in EXCEPTIONS.items() if kind in self._kinds)
        if self.replies and self.study:
            if group := Group.of(self.study, self._member.site.name):
                yield (
                    f"The site took part together with {', '.join(group.others)}. The rule on small counts held for "
                    "them as a whole. The coordinator could work out their joint sums, but not this site's."
                )
            elif leaves_site_out(self.study, self._member.site.name):
                yield (
                    "Each training site was left out in turn. So the coordinator could work out this site's own sums "
                    "from the totals, although they were masked."
                )
            if unchecked := unchecked_briefly(self.study):
                yield (
                    f"The site had to trust the coordinator for {unchecked}. A dishonest coordinator could have used "
                    "those requests to work out single patients' values."
                )

    def facts(self) -> Iterator[tuple[str, str]]:
        last = self.approvals[-1].event
        times = listed_briefly([f"{entry.time:%Y-%m-%d %H:%M}" for entry in self.approvals])
        yield "Approved", f"{times}, for {last['patients']} patients of this site."
        if self.status != "Approved":
            yield "Status now", f"{self.status}."
        if self.study:
            needs = self.study.needs
            read = self.names.variables(predictor.name for predictor in needs.predictors)
            read += [maps.describe() for maps in needs.maps]
            read += ["CT images and contours"] if needs.segmentation or needs.contours else []
            yield "Outcome", self.study.outcome_in_words
            yield "Variables", "; ".join(read) or "None."
        elif about := self.names.about(topic for row in self.rows for topic in row.topics):
            yield "Variables", about
        else:
            yield "Variables", "Not known, because the site no longer has the study's definition."
        if self.replies:
            first, final = self.replies[0].time, self.replies[-1].time
            yield "Sent", f"{sent_in_words(self.replies)}, from {first:%Y-%m-%d %H:%M} to {final:%Y-%m-%d %H:%M}."
            yield "Recipient", "; ".join(self._recipients()) + "."
        others = {site for entry in self.approvals for site in entry.event["roster"]} - {self._member.site.name}
        if others:
            returned = any(REQUESTS[kind].returned for kind in self._kinds & REQUESTS.keys())
            totals = " The coordinator passes some totals on to them, so that they can check the study's steps."
            yield "Other sites", f"{', '.join(sorted(others))}.{totals if returned else ''}"
        refusals = sum(map(is_refusal, self.entries))
        yield "Refused requests", f"{refusals}. The history below gives the reasons." if refusals else "None."

    @property
    def _is_incomplete(self) -> bool:
        """Lost entries can be of any study that was approved before the loss."""
        losses = [entry for entry in self._ledger[self.approvals[0].number :] if entry.event["kind"] in LOSSES]
        records = self._member.approvals.records
        return any(entry.event["kind"] == LOST_ENTRIES for entry in losses) or (
            bool(losses) and not all(answers_path(records, own.event["answers"]).exists() for own in self.replies)
        )

    def _of_kind(self, *kinds: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.event["kind"] in kinds]

    def _recipients(self) -> list[str]:
        current, recipients = "The coordinator", {}
        for event in (entry.event for entry in self._ledger):
            if event["kind"] == "joined":
                current = f"The coordinator of '{event['federation']}', at {event['address']}"
            elif event["kind"] == "replied" and event["study"] == self.fingerprint:
                recipients[current] = True
        return list(recipients)


def smallest_in_words(rows: Sequence[Row]) -> str:
    smallest = _least(row.smallest_group for row in rows)
    if any(row.unmeasured for row in rows):
        return f"{smallest} where recorded" if smallest else "not recorded"
    return str(smallest or "\N{EN DASH}")


def _least(sizes: Iterable[int | None]) -> int | None:
    return min(filter(None, sizes), default=None)


def _titles(rows: Iterable[Row]) -> str:
    return "; ".join(dict.fromkeys(row.title[0].lower() + row.title[1:] for row in rows))
