"""What the ledger says about each approval. The ledger decides, since a restore can bring back any other file."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from fedntcp_client.records.ledger import LOST_ENTRIES, Entry, Ledger
from fedntcp_common.protocol.budget import MAX_RUNS
from fedntcp_common.protocol.requests.joining import Join
from fedntcp_common.protocol.requests.site_groups import FORMING, CountGroup, GroupIsSmall
from fedntcp_common.protocol.rounds import RefusalCode

LOST_FILES = "lost files"
PURGED = "purged"
NEW_KEYS = "new keys"
OBSTACLE = "cannot take part"


@dataclass
class ApprovalHistory:
    id: str
    spent: dict[str, Counter[str]] = field(default_factory=dict)
    """The requests of each run."""
    answers: dict[str, str] = field(default_factory=dict)
    """The digest of the stored answers, by that of the round."""
    array_files: int = 0
    ran_out: bool = False
    is_lost: bool = False
    """Part of its record is gone. The site might then put an old mask on a new answer, so it answers nothing."""

    @property
    def is_unused(self) -> bool:
        return not (self.answers or self.is_lost)

    @property
    def is_used_up(self) -> bool:
        """Whether the site would refuse to start the study once more."""
        return self.ran_out or len(self.spent) >= MAX_RUNS


class History:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._approvals: dict[str, ApprovalHistory] = {}
        self._last: Entry | None = None
        self._unused: set[str] = set()
        self._in_groups: dict[str, bool] = {}
        """For each approval whose group has been checked, whether it went on to give its counts."""

    def approvals(self) -> dict[str, ApprovalHistory]:
        """The latest of each study that was not withdrawn, by the study's fingerprint."""
        for entry in self._ledger.entries_after(self._last):
            if entry.number == 1:  # also where the ledger was replaced meanwhile
                self._approvals = {}
            self._note(entry.event)
            self._last = entry
        return self._approvals

    def unused(self) -> set[str]:
        """The IDs of the approvals that ended before the site answered anything, or whose group was too small."""
        self.approvals()
        return self._unused | {own for own, counted in self._in_groups.items() if not counted}

    def _note(self, event: dict[str, Any]) -> None:
        kind, own = event["kind"], self._approvals.get(event.get("study", ""))
        if kind in ("approved", "withdrawn") and own and own.is_unused:
            self._unused.add(own.id)
        elif kind == "replied":
            self._unused.discard(event["approval"])
            if GroupIsSmall.kind in event["requests"]:
                self._in_groups.setdefault(event["approval"], False)
            if CountGroup.kind in event["requests"]:
                self._in_groups[event["approval"]] = True
        if kind == "approved":
            self._approvals[event["study"]] = ApprovalHistory(event["approval"])
        elif kind == "withdrawn":
            self._approvals.pop(event["study"], None)
        elif kind in (LOST_ENTRIES, LOST_FILES):
            for approval in self._approvals.values():
                approval.is_lost |= kind == LOST_ENTRIES or approval.id in event["approvals"]
        elif own and kind == "refused":
            own.ran_out |= event["code"] in (RefusalCode.BUDGET_SPENT.name, RefusalCode.DEPARTED.name)
        elif own and kind == "replied" and event["approval"] == own.id and not event["repeated"]:
            own.answers[event["round"]] = event["answers"]
            own.array_files = event.get("kept", 0)
            if not event["requests"].keys() & {Join.kind, *FORMING}:
                run = event.get("run") or " ".join(event["sites"])  # version 0.1.0 recorded only the sites
                own.spent.setdefault(run, Counter()).update(event["requests"])
