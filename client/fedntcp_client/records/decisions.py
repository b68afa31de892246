"""What the ledger says that the site has decided about each proposal."""

from typing import Any

from fedntcp_client.records.history import LOST_FILES, OBSTACLE
from fedntcp_client.records.ledger import LOST_ENTRIES, Entry, Ledger
from fedntcp_common.protocol.greeting import APPROVED
from fedntcp_common.protocol.obstacles import Obstacle
from fedntcp_common.protocol.rounds import roster_digest

IN_FORCE = (APPROVED, Obstacle.TOO_FEW.name)


class Decisions:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._last: Entry | None = None
        self._codes: dict[tuple[str, str], str] = {}
        self._approved: dict[str, tuple[str, str]] = {}
        """For each study, the roster and the ID of the approval in force."""

    def about(self, study: str, roster: str) -> str | None:
        """By their fingerprints. `APPROVED`, the name of an `Obstacle`, or None while the proposal waits."""
        for entry in self._ledger.entries_after(self._last):
            if entry.number == 1:  # also where the ledger was replaced meanwhile
                self._codes, self._approved = {}, {}
            self._note(entry.event)
            self._last = entry
        return self._codes.get((study, roster))

    def _note(self, event: dict[str, Any]) -> None:
        kind, study = event["kind"], event.get("study", "")
        if kind == "approved":
            self._end(study)
            self._approved[study] = roster_digest(event["roster"]), event["approval"]
            self._codes[study, self._approved[study][0]] = APPROVED
        elif kind == "withdrawn" and study in self._approved:
            self._codes[study, self._approved.pop(study)[0]] = Obstacle.WITHDRAWN.name
        elif kind in (LOST_ENTRIES, LOST_FILES):
            for own, (_, approval) in list(self._approved.items()):
                if kind == LOST_ENTRIES or approval in event["approvals"]:
                    self._end(own)
        elif kind == OBSTACLE:
            self._codes[study, event["roster"]] = event["code"]

    def _end(self, study: str) -> None:
        if study in self._approved:
            del self._codes[study, self._approved.pop(study)[0]]
