"""What a site knows of one run: its sites, the totals that it has verified, and what it has been asked already."""

import json

import numpy as np

from fedntcp_client.records.array_store import ArrayStore
from fedntcp_client.records.totals import VerifiedTotals
from fedntcp_client.study.parts import ListedParts
from fedntcp_common.io.wire import Message, content_digest, digest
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
        self.sites = tuple(sorted(batch.participants))
        self.parts = ListedParts(study, [site for site in self.sites if study.trains_at(site)])
        self.fully_checked = not trusting_models(study.models)
        self.totals = VerifiedTotals(store, self.name)
        self._store = store
        self.once("terms", self.terms, "it changed the sites' places or the smallest count during a run")

    def once(self, key: str, value: Message | str, why: str) -> None:
        """Refuses another value for a key that the run has used. `why` completes "The coordinator departed: ..."."""
        own = (value if isinstance(value, str) else content_digest(value)).encode()
        if (earlier := self.recall(key)) is None:
            self._store.put(self._stored_as(key), np.frombuffer(own, np.uint8))
        elif earlier.encode() != own:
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
        stored = self._store.get(self._stored_as(key))
        return None if stored is None else stored.tobytes().decode()

    def _stored_as(self, key: str) -> str:
        return f"once/{self.name}/{digest(key.encode())[:32]}"


def key_of(*pieces: Message | str | float | None) -> str:
    """A key for `once`."""
    return json.dumps([piece.model_dump_json() if isinstance(piece, Message) else piece for piece in pieces])
