"""A round: one message with a batch of requests, and one reply from each site that it asks."""

import json
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal

from blake3 import blake3
from pydantic import ConfigDict, Field, PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from fedntcp_common.io.wire import Array, MalformedError, Message, decode, digest, encode
from fedntcp_common.protocol.requests import (
    classifiers,
    cohort_table,
    discrimination,
    follow_up,
    imputation,
    joining,
    likelihood,
    networks,
    ranks,
    relations,
    risk_groups,
    scoring,
    segmentation,
    site_groups,
    sparseness,
    training,
)
from fedntcp_common.protocol.requests.base import CountCheck, Digest, Reply, Request

REQUESTS: dict[str, type[Request[Any]]] = {
    request.kind: request
    for module in (
        joining,
        site_groups,
        cohort_table,
        sparseness,
        training,
        likelihood,
        follow_up,
        imputation,
        relations,
        classifiers,
        networks,
        segmentation,
        scoring,
        ranks,
        discrimination,
        risk_groups,
    )
    for request in vars(module).values()
    if isinstance(request, type) and issubclass(request, Request) and hasattr(request, "kind")
}
"""All that a site can be asked, and so, through each one's `reply`, all that can leave it."""


MAX_REQUESTS = 200_000
"""In one round."""


class RefusalCode(StrEnum):
    """All that a site says about a round that it does not answer. The cause is in its own log."""

    MALFORMED = "the message was malformed or too large"
    NOT_APPROVED = "it has not approved this study, or has withdrawn"
    APPROVAL_CHANGED = "it has approved the study again since the run began"
    COHORT_CHANGED = "its cohort has changed since it approved the study"
    RULES_CHANGED = "its privacy rules have changed since it approved the study"
    UNKNOWN_PEER = "the sites or their keys are not those of the roster that it approved"
    OUTSIDE_STUDY = "the request is outside the approved study"
    DEPARTED = "the request does not follow from the approved study and the totals so far"
    WEAKER_PRIVACY = "the request would break its privacy rules"
    VALIDATION_ONLY = "it takes part in validation only"
    BUDGET_SPENT = "the study has used all the requests that were approved"
    RESTORED = "its state folder was restored from a backup, or has lost files, since it approved the study"
    OTHER_VERSION = "its release of fedntcp has another protocol than the coordinator's"
    UNAVAILABLE = "it cannot read its data or write its records at present; its own log names the file"
    OUT_OF_RANGE = "a sum was not finite or too large to mask; check the predictors' units"
    DIVERGED = "a network's update was not finite, or huge; lower its learning_rate"
    OUT_OF_MEMORY = "it ran out of memory; for a network, lower batch_size or raise voxel_mm"
    TRAINING_LOST = "it no longer holds the state of this round of a network's training"
    SITE_ERROR = "it met an error, which its own log describes"


class RefusalError(Exception):
    def __init__(self, code: RefusalCode) -> None:
        super().__init__(code.value)
        self.code = code


class DepartureError(RefusalError):
    """No honest coordinator asks this. `why` says what it did, in the site's own words, and stays at the site."""

    def __init__(self, why: str) -> None:
        super().__init__(RefusalCode.DEPARTED)
        self.why = why


def _tagged(message: Request[Any] | Reply, tag: str, info: SerializationInfo) -> tuple[str, Any]:
    return tag, message.model_dump(mode="json", context=info.context)


def _untagged(value: Any, types: dict[str, Any], info: ValidationInfo) -> Any:
    match value:
        case [str(tag), dict(fields)] if tag in types:
            return types[tag].model_validate(fields, context=info.context)
        case Message():
            return value
    raise ValueError("not a declared type")


_REPLIES = {request.reply.stored_name(): request.reply for request in REQUESTS.values()}

AnyRequest = Annotated[
    Request[Any],
    PlainValidator(lambda value, info: _untagged(value, REQUESTS, info)),
    PlainSerializer(lambda request, info: _tagged(request, request.kind, info)),
]
AnyReply = Annotated[
    Reply,
    PlainValidator(lambda value, info: _untagged(value, _REPLIES, info)),
    PlainSerializer(lambda reply, info: _tagged(reply, reply.stored_name(), info)),
]


class Participant(Message):
    """A site's place in a run."""

    approval: Digest
    sealed_seed: Digest | None
    """From the first site by name, which itself needs none."""
    first_fold: tuple[int, int]
    """Where the site starts to deal its non-event and event shards, so that folds are stratified over all sites."""
    trains: bool = False
    unjudged: tuple[int | None, ...] = Field(default=(), exclude_if=lambda grades: not grades)
    """As the site said when it joined, or as its group's checks showed."""
    group: str | None = Field(default=None, exclude_if=lambda group: group is None)
    """The name that it is asked under, together with the group's other members."""


class ReturnedTotals(Message):
    """The totals of an earlier round that are for the same sites."""

    round: Digest
    contents: Array
    """Each total's key and size; see `vectors.keys_and_sizes`."""
    words: Array
    tag: Digest


class Round(Message):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal[1] = 1
    study: Digest
    roster: Digest | None = None
    """A probe can ask whether the approval is of this roster."""
    version: str | None = Field(default=None, exclude_if=lambda version: version is None)
    """The coordinator's release, once the sites have joined. Another release may ask otherwise, so it names the run."""
    protocol: str | None = Field(default=None, exclude_if=lambda protocol: protocol is None)
    """The coordinator's, once the sites have joined. A site that has another refuses the round."""
    participants: dict[str, Participant] = Field(default_factory=dict, alias="seats")
    """Empty until the sites have joined."""
    min_count: int = Field(default=1, ge=1, le=1000)
    """For pooled tables: the strictest of the sites' rules."""
    requests: tuple[AnyRequest, ...] = Field(default=(), max_length=MAX_REQUESTS)
    totals: tuple[ReturnedTotals, ...] = Field(default=(), exclude_if=lambda totals: not totals)
    """Those that this site has not been brought yet. They alone differ between the sites of a round."""
    digest_without_totals: Digest | None = Field(default=None, exclude_if=lambda own: own is None)

    def digest(self, payload: bytes) -> str:
        """The same at all sites of the round. If it were not, their masks would silently fail to cancel."""
        if not self.totals:
            return round_digest(payload)
        own = round_digest(encode(self.model_copy(update={"totals": (), "digest_without_totals": None})))
        if own != self.digest_without_totals:
            raise RefusalError(RefusalCode.MALFORMED)
        return own

    @property
    def terms(self) -> str:
        """A digest of all that stays the same during a run."""
        return digest(self.model_dump_json(include={"study", "version", "participants", "min_count"}).encode())

    @property
    def is_forming(self) -> bool:
        """Whether it is one of the rounds that form a group of sites."""
        return any(request.kind in site_groups.FORMING for request in self.requests[:1])

    @property
    def run(self) -> str:
        """Names the run. Other sites, a new approval at any of them, or another version starts the study again."""
        return self.forming_run(self.participants) if self.is_forming else self._run_among(self.participants)

    def forming_run(self, members: Iterable[str]) -> str:
        return self._run_among(members, "forming")

    def _run_among(self, sites: Iterable[str], *purpose: str) -> str:
        approvals = {site: self.participants[site].approval for site in sites}
        return digest(json.dumps([self.version, approvals, *purpose], sort_keys=True).encode())[:32]

    @property
    def groups(self) -> dict[str, list[str]]:
        """Each one's members."""
        groups: dict[str, list[str]] = {}
        for site, own in self.participants.items():
            if own.group:
                groups.setdefault(own.group, []).append(site)
        return groups

    def sites_behind(self, names: Iterable[str]) -> list[str]:
        """Those that answer for these names of a part, in order."""
        groups = self.groups
        return sorted({site for name in names for site in groups.get(name, (name,))})

    def never_zero(self, check: CountCheck) -> list[int]:
        """The cells in which a zero counts as small.

        Where each site counts from a usual value or set of its own, a zero shows only whole sites. That does no harm,
        unless one of them is a member of a group. And an empty reference group would not hide a level that joins it.
        """
        if isinstance(check, sparseness.TermsAreSparse | cohort_table.SpreadIsSparse):
            cells = [4, 5] if check.by_outcome else [2]
        else:
            cells = [0] if isinstance(check, risk_groups.CutsAreClose) else []
        if self.groups.keys().isdisjoint(check.part.sites):
            cells = []
        if isinstance(check, sparseness.TermsAreSparse):
            cells += range(check.tables()[1] - check.groups, check.tables()[1])
        return cells


class RoundReply(Message):
    refusal: RefusalCode | None = None
    summaries: tuple[AnyReply, ...] = ()
    """One for each summary request that names the site, in order."""
    exact: Array | None = None
    compact: Array | None = None
    """The masked words of all the round's sums and checks."""
    tags: tuple[Digest, ...] = Field(default=(), exclude_if=lambda tags: not tags)
    """The masked tag of the site's share of each bundle of totals that will be brought back."""


class Topic(Message):
    """What a request was about."""

    terms: tuple[str, ...] = ()
    """In the order of the reply's values."""
    model_terms: tuple[str, ...] = ()
    """Those that only enter through a model."""
    model: str = ""
    scores: tuple[str, ...] = ()
    outcome: bool | None = None


class Answers(Message):
    """A site's own record of a round: what its reply stood for, before masking. It never leaves the site."""

    format: Literal[1] = 1
    kinds: tuple[str, ...]
    replies: tuple[AnyReply, ...]
    alone: tuple[bool, ...] | None = None
    """For each reply, whether its request named no other site. Version 0.1.0 did not record it."""
    topics: tuple[Topic, ...] = ()
    topic_of: tuple[int, ...] | None = None
    smallest_groups: tuple[int | None, ...] | None = None
    """For each reply, its place in `topics` and the fewest patients behind a number. Version 0.1.0 has neither."""
    complete: Digest | None = None
    """Where a network's arrays are left out: the BLAKE3 digest of the record that had them (SHA-256 in 0.1.0)."""


def round_digest(payload: bytes) -> str:
    """Names a round's requests. They can hold a network, on which BLAKE3 is four times as fast as SHA-256."""
    return blake3(payload).hexdigest()


def roster_digest(hex_keys: Mapping[str, str]) -> str:
    return digest(json.dumps(hex_keys, sort_keys=True).encode())


def approval_probe(fingerprint: str, roster: Mapping[str, bytes] | None = None) -> bytes:
    """A round without requests. A site refuses it unless it has approved the study; it spends no budget."""
    keys = {site: key.hex() for site, key in (roster or {}).items()}
    return encode(Round(study=fingerprint, roster=roster_digest(keys) if keys else None))


def refusal_in(payload: bytes) -> RefusalCode | None:
    """A refusal is short, so a long reply need not be parsed to tell."""
    if len(payload) > 1024:
        return None
    try:
        return decode(payload, RoundReply).refusal
    except MalformedError:
        return RefusalCode.MALFORMED
