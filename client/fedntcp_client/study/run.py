"""What a site knows of one run: its sites, the totals that it has verified, and what it has been asked already."""

import json

import numpy as np

from fedntcp_client.records.array_store import ArrayStore
from fedntcp_client.records.totals import VerifiedTotals
from fedntcp_client.study.parts import ListedParts
from fedntcp_common.io.wire import Message, content_digest
from fedntcp_common.models.base import trusting_models
from fedntcp_common.protocol.rounds import DepartureError, Round
from fedntcp_common.study.toxicity import ToxicityStudy


class Run:
    """All of it is kept with the site's arrays, so it is stored before a reply leaves, and outlives a restart."""

    def __init__(self, study: ToxicityStudy, batch: Round, store: ArrayStore) -> None:
        self.study = study
        self.name = batch.run
        self.round = ""
        """The digest of the round that is being answered."""
        self.terms = batch.terms
        self.min_count = batch.min_count
        by_name = {own.group or site: own for site, own in batch.participants.items()}
        self.sites = tuple(sorted(by_name))
        self.parts = ListedParts(study, [site for site in self.sites if study.trains_at(site)])
        self.unjudged = {site: own.unjudged for site, own in by_name.items()}
        self.fully_checked = not trusting_models(study.models)
        self.totals = VerifiedTotals(store, self.name)
        self._store = store
        self._prefix = f"once/{self.name}/"
        self._used: dict[str, str] = {}
        self._unstored: dict[str, str] = {}
        for stored in store.starting_with(self._prefix):
            self._used |= json.loads(stored.tobytes())
        self.once("terms", self.terms, "it changed the sites' places or the smallest count during a run")

    def once(self, key: str, value: Message | str, why: str) -> None:
        """Refuses another value for a key that the run has used. `why` completes "The coordinator departed: ..."."""
        own = value if isinstance(value, str) else content_digest(value)
        if key not in self._used:
            self._used[key] = self._unstored[key] = own
        elif self._used[key] != own:
            raise DepartureError(why)

    def at_most(self, count: int, key: str, value: str, why: str) -> None:
        """Like `once`, for up to so many different values."""
        if self.recall(f"{key} has {value}") is None:
            if len(earlier := self.recall_all(key)) >= count:
                raise DepartureError(why)
            self.once(f"{key} has {value}", "", why)
            self.once(f"{key} {len(earlier)}", value, why)

    def recall_all(self, key: str) -> list[str]:
        """The texts that `at_most` was given for the key."""
        texts: list[str] = []
        while (text := self.recall(f"{key} {len(texts)}")) is not None:
            texts.append(text)
        return texts

    def recall(self, key: str) -> str | None:
        """The text that `once` was given for the key."""
        return self._used.get(key)

    def end_round(self) -> None:
        """Hands what the round has used to the store, as one array."""
        if self._unstored:
            self._store.put(self._prefix + self.round, np.frombuffer(json.dumps(self._unstored).encode(), np.uint8))
            self._unstored = {}

    @property
    def is_mid_round(self) -> bool:
        """After a refusal it is, and must be read from the store again."""
        return bool(self._unstored)


def key_of(*pieces: Message | str | float | None) -> str:
    """A key for `once`."""
    return repr([piece if isinstance(piece, str | int | float | None) else piece.model_dump_json() for piece in pieces])
