"""The coordinator's only view of the sites: masked totals, open summaries and blinded checks."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import MAX_STRUCTURE_BYTES, MalformedError, decode, encode
from fedntcp_common.protocol.blinding import has_small_cell
from fedntcp_common.protocol.requests.base import CountCheck, Reply, Request, SummaryRequest, SumRequest
from fedntcp_common.protocol.rounds import MAX_REQUESTS, Participant, RefusalCode, Round, RoundReply
from fedntcp_common.protocol.vectors import VECTORS, RoundVectors
from fedntcp_common.statistics.arrays import Bools
from fedntcp_server.federation.batching import Task, ask, drive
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

    def envelope(self, requests: list[Request[Any]]) -> Round:
        if len(requests) > MAX_REQUESTS:
            raise InputError(
                f"The study needs {len(requests):,} requests in one round, over the limit of {MAX_REQUESTS:,}. "
                "Use fewer models, repeats or folds."
            )
        return Round(
            study=self._fingerprint,
            version=__version__
            if self.participants
            else None,  # any version can read a request to join, and name its own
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
        sites = sorted({site for request in requests for site in request.part.sites})
        payloads = self._link.exchange(dict.fromkeys(sites, _encoded(batch)))
        round_vectors = RoundVectors(batch)
        replies = {site: _checked(site, payloads[site], batch, round_vectors) for site in sites}
        totals = {
            name: VECTORS[name].total([getattr(replies[site], name) for site in round_vectors.sites])
            for name, length in round_vectors.lengths.items()
            if length
        }
        summaries = {site: iter(reply.summaries) for site, reply in replies.items()}
        return [
            _unpacked(request, round_vectors, index, totals)
            if index in round_vectors.slots
            else {site: next(summaries[site]) for site in request.part.sites}
            for index, request in enumerate(requests)
        ]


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
    asked = [
        request for request in batch.requests if isinstance(request, SummaryRequest) and site in request.part.sites
    ]
    if [type(summary) for summary in reply.summaries] != [request.reply for request in asked]:
        raise BadReplyError(site)
    for name, length in round_vectors.lengths.items():
        words = getattr(reply, name)
        expected = (np.uint32, (length, VECTORS[name].limbs)) if length and site in round_vectors.sites else None
        if (None if words is None else (words.dtype, words.shape)) != expected:
            raise BadReplyError(site)
    return reply


def _unpacked(request: Request[Any], round_vectors: RoundVectors, index: int, totals: dict[str, NDArray[Any]]) -> Reply:
    slot = round_vectors.slots[index]
    vector = totals.get(slot.vector, np.zeros(0))
    fields = {
        name: vector[where].reshape(shape) if shape else vector[where].item() for name, where, shape in slot.fields()
    }
    return request.reply(**fields)
