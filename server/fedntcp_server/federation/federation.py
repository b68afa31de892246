"""The coordinator's only view of the sites: masked totals, open summaries and blinded checks."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import MAX_STRUCTURE_BYTES, MalformedError, decode, encode
from fedntcp_common.protocol.blinding import has_small_cell
from fedntcp_common.protocol.masking import EXACT
from fedntcp_common.protocol.requests.base import CountCheck, Reply, Request, SummaryRequest, SumRequest
from fedntcp_common.protocol.rounds import (
    MAX_REQUESTS,
    Participant,
    RefusalCode,
    ReturnedTotals,
    Round,
    RoundReply,
    round_digest,
)
from fedntcp_common.protocol.tags import MODULUS
from fedntcp_common.protocol.vectors import VECTORS, RoundVectors
from fedntcp_common.protocol.version import PROTOCOL
from fedntcp_common.statistics.arrays import Bools
from fedntcp_server.federation.batching import Task, ask, both, drive
from fedntcp_server.federation.merging import exchange_merged

if TYPE_CHECKING:
    from fedntcp_server.federation.link import Link

R = TypeVar("R", bound=Reply)
T = TypeVar("T")
OnRound = Callable[[int, str], None]
"""Called before each round with its number and what it mostly asks."""

REMEDIES = {
    RefusalCode.MALFORMED: "Does it run the same fedntcp version?",
    RefusalCode.APPROVAL_CHANGED: "Run the same command, which starts the study again.",
    RefusalCode.DEPARTED: "Its log says how. If this coordinator runs fedntcp unchanged, have every site approve the "
    "study again, and run the same command.",
    RefusalCode.BUDGET_SPENT: "Have every site approve the study again, and run the same command.",
} | dict.fromkeys(
    (RefusalCode.NOT_APPROVED, RefusalCode.COHORT_CHANGED, RefusalCode.RULES_CHANGED, RefusalCode.RESTORED),
    "Have it approve the study again, and run the same command.",
)


class SiteRefusedError(InputError):
    def __init__(self, site: str, code: RefusalCode) -> None:
        super().__init__(f"Site '{site}' refused a request: {code.value}. {REMEDIES.get(code, '')}".strip())
        self.site = site
        self.code = code


class BadReplyError(InputError):
    def __init__(self, site: str) -> None:
        super().__init__(f"The reply of site '{site}' does not fit the request. Does it run the same fedntcp version?")


class Federation:
    def __init__(
        self, link: "Link", fingerprint: str, on_round: OnRound | None = None, checkpoints: Path | None = None
    ) -> None:
        self.rounds = 0
        self.activity = ""
        """What the rounds are for, where that says more than the kind of their requests."""
        self.checkpoints = checkpoints
        """The folder where long fits keep their state."""
        self.min_count = 1
        self.participants: dict[str, Participant] = {}
        self._owed: dict[str, list[ReturnedTotals]] = {}
        """The totals that each site gets with its next round."""
        self._link = link
        self._fingerprint = fingerprint
        self._on_round = on_round

    def run(self, task: Task[T]) -> T:
        """Called from within a task, it gives the inner one rounds of its own while all the others wait."""
        return drive(task, partial(exchange_merged, self._exchange))

    async def total(self, request: SumRequest[R]) -> R:
        """The sum of the sites' answers. Only the sum is seen."""
        total: R = await ask(request)
        return total

    async def each(self, request: SummaryRequest[R]) -> dict[str, R]:
        """One disclosure-checked summary for each site."""
        summaries: dict[str, R] = await ask(request) if request.part.sites else {}
        return summaries

    async def check(self, request: CountCheck) -> Bools:
        """For each of the request's tables: does its sum over the sites have a small cell?"""
        return has_small_cell((await ask(request)).cells)

    both = staticmethod(both)

    def envelope(self, requests: list[Request[Any]]) -> Round:
        if len(requests) > MAX_REQUESTS:
            raise InputError(
                f"The study needs {len(requests):,} requests in one round, over the limit of {MAX_REQUESTS:,}. "
                "Use fewer models, repeats or folds."
            )
        return Round(
            study=self._fingerprint,
            version=__version__ if self.participants else None,
            protocol=PROTOCOL if self.participants else None,  # any release can read a request to join
            participants=self.participants,
            min_count=self.min_count,
            requests=tuple(requests),
        )

    def _exchange(self, requests: list[Request[Any]]) -> list[Any]:
        self.rounds += 1
        if self._on_round:
            kinds = Counter(request.kind for request in requests)
            self._on_round(self.rounds, self.activity or kinds.most_common(1)[0][0])
        batch = self.envelope(requests)
        sites = batch.sites_behind({name for request in requests for name in request.part.sites})
        plain = _encoded(batch)
        payloads = self._link.exchange(self._with_totals(batch, plain, sites))
        round_vectors = RoundVectors(batch)
        replies = {site: _checked(site, payloads[site], batch, round_vectors) for site in sites}
        totals = {
            name: VECTORS[name].total([getattr(replies[site], name) for site in round_vectors.sites])
            for name, length in round_vectors.lengths.items()
            if length
        }
        self._owe(plain, round_vectors, [replies[site] for site in round_vectors.sites])
        summaries = {site: iter(reply.summaries) for site, reply in replies.items()}
        groups = batch.groups

        def summary(name: str) -> Reply:
            """Members only confirm, or tell of their computers, so the first speaks for its group."""
            return [next(summaries[site]) for site in groups.get(name, (name,))][0]  # noqa: RUF015 (all must advance)

        return [
            slot.reply(request, totals.get(slot.vector, np.zeros(0)))
            if (slot := round_vectors.slots.get(index))
            else {name: summary(name) for name in request.part.sites}
            for index, request in enumerate(requests)
        ]

    def _with_totals(self, batch: Round, plain: bytes, sites: list[str]) -> dict[str, bytes]:
        encoded: dict[tuple[str, ...], bytes] = {(): plain}
        payloads = {}
        for site in sites:
            totals = tuple(self._owed.pop(site, ()))
            if (tags := tuple(own.tag for own in totals)) not in encoded:
                encoded[tags] = _encoded(
                    batch.model_copy(update={"totals": totals, "digest_without_totals": round_digest(plain)})
                )
            payloads[site] = encoded[tags]
        return payloads

    def _owe(self, plain: bytes, round_vectors: RoundVectors, replies: list[RoundReply]) -> None:
        for number, bundle in enumerate(round_vectors.bundles):
            totals = ReturnedTotals(
                round=round_digest(plain),
                contents=bundle.contents,
                words=EXACT.summed_words(
                    [reply.exact[bundle.positions] for reply in replies if reply.exact is not None]
                ),
                tag=f"{sum(int(reply.tags[number], 16) for reply in replies) % MODULUS:064x}",
            )
            for site in bundle.sites:
                self._owed.setdefault(site, []).append(totals)


def _encoded(batch: Round) -> bytes:
    try:
        return encode(batch, limit_bytes=MAX_STRUCTURE_BYTES)
    except MalformedError:
        raise InputError(
            f"The study's requests in one round are larger than the limit of {MAX_STRUCTURE_BYTES // 2**20} MiB. "
            "Use fewer models, repeats or folds."
        ) from None


def _checked(site: str, payload: bytes, batch: Round, round_vectors: RoundVectors) -> RoundReply:
    try:
        reply = decode(payload, RoundReply)
    except MalformedError:
        raise BadReplyError(site) from None
    if reply.refusal:
        raise SiteRefusedError(site, reply.refusal)
    name = (site in batch.participants and batch.participants[site].group) or site
    asked = [own for own in batch.requests if isinstance(own, SummaryRequest) and name in own.part.sites]
    if [type(summary) for summary in reply.summaries] != [request.reply for request in asked]:
        raise BadReplyError(site)
    if site in round_vectors.sites and len(reply.tags) != len(round_vectors.bundles):
        raise BadReplyError(site)
    for name, length in round_vectors.lengths.items():
        words = getattr(reply, name)
        expected = (np.uint32, (length, VECTORS[name].limbs)) if length and site in round_vectors.sites else None
        if (None if words is None else (words.dtype, words.shape)) != expected:
            raise BadReplyError(site)
    return reply
