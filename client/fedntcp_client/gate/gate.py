"""The one way out of a site. It admits only what the approved study needs, and records each reply before it leaves."""

import logging
from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import ValidationError

from fedntcp_client.answers import answer
from fedntcp_client.gate.approvals import Approvals, UnreadableError
from fedntcp_client.gate.checks import check
from fedntcp_client.gate.release_checks import check_release
from fedntcp_client.gate.topics import topics_of
from fedntcp_client.records.answers import answers_path, read_answers, store_answers, with_arrays
from fedntcp_client.records.group_sizes import watching_selections
from fedntcp_client.records.history import ApprovalHistory
from fedntcp_client.records.ledger import LostEntriesError
from fedntcp_client.study.approval import budget_of
from fedntcp_client.study.participation import Participation
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import describe_os_error
from fedntcp_common.io.wire import MalformedError, decode, encode
from fedntcp_common.protocol.budget import MAX_RUNS
from fedntcp_common.protocol.requests.base import CountCheck, Counts, Reply, Request, SummaryRequest, SumRequest
from fedntcp_common.protocol.requests.joining import Join
from fedntcp_common.protocol.requests.likelihood import Knots
from fedntcp_common.protocol.requests.networks import NetworkSpeed
from fedntcp_common.protocol.requests.scoring import Done, Score
from fedntcp_common.protocol.requests.site_groups import FORMING, groups_of
from fedntcp_common.protocol.rounds import (
    Answers,
    DepartureError,
    RefusalCode,
    RefusalError,
    Round,
    RoundReply,
    roster_digest,
)
from fedntcp_common.protocol.vectors import Slot, reply_shapes
from fedntcp_common.protocol.version import PROTOCOL
from fedntcp_common.statistics.rounding import dithered

_SHARED_BYTES = 2**20

log = logging.getLogger(__name__)


class Gate:
    def __init__(self, approvals: Approvals) -> None:
        self._approvals = approvals
        self._budgets: dict[str, Counter[str]] = {}
        self._unrecorded: tuple[Participation, str, Answers] | None = None
        """Answers that the disk did not take, with their round's digest. Working them out again could take hours."""
        self._notices: list[dict[str, Any]] = []
        """For the ledger, once the disk takes them."""
        self._last_notice: dict[str, Any] = {}
        self._last_fault = ""

    def handle(self, payload: bytes) -> bytes:
        """Errors leave as fixed codes, and their text goes to the site's log. Raises only for an edited ledger."""
        study = None
        why: dict[str, Any] = {}
        try:
            batch = (_parsed_once if len(payload) < _SHARED_BYTES else _parsed)(payload)
            study = batch.study
            why = {} if batch.requests else {"probe": True}  # it only asks whether the study is approved
            self._write_notices()
            reply = self._reply(batch, batch.digest(payload))
            self._last_fault = ""
            return reply
        except DepartureError as departure:
            code, why = departure.code, {"why": departure.why}
            log.error(
                "The coordinator departed from the approved study: %s. This site refused, and sent nothing. Tell the "
                "study's lead and the other sites, and withdraw the study unless they can explain it.",
                departure.why,
            )
        except RefusalError as refusal:
            code = refusal.code
        except LostEntriesError:
            code = RefusalCode.RESTORED
        except (OSError, UnreadableError) as error:
            self._log_fault(error)
            code = RefusalCode.UNAVAILABLE
        except InputError as error:
            log.error("%s", error)
            code = RefusalCode.SITE_ERROR
        except MemoryError as error:
            log.error("Out of memory: %s", error)
            code = RefusalCode.OUT_OF_MEMORY
        except Exception:
            log.exception("A request could not be answered.")
            code = RefusalCode.SITE_ERROR
        try:
            self._notice({"kind": "refused", "study": study, "code": code.name, "reason": code.value} | why)
        except OSError as error:
            self._log_fault(error)
        return encode(RoundReply(refusal=code))

    def _reply(self, batch: Round, round_digest: str) -> bytes:
        joining = any(isinstance(request, Join) for request in batch.requests)
        if batch.participants and batch.protocol != PROTOCOL:
            raise RefusalError(RefusalCode.OTHER_VERSION)
        site = self._approvals.participation(batch.study, joining)
        names = {site.name, site.approval.site}
        asked = {index: own for index, own in enumerate(batch.requests) if not names.isdisjoint(own.part.sites)}
        if batch.roster not in (None, roster_digest(site.approval.roster)):
            raise RefusalError(RefusalCode.UNKNOWN_PEER)
        if not asked:
            self._notice({"kind": "confirmed approval", "study": batch.study})
            return encode(RoundReply())
        _admit(batch, list(asked.values()), site)
        for totals in batch.totals:
            site.sealer.verify(batch, totals)
        history = self._approvals.history_in_force(site.approval)
        kinds: Counter[str] = Counter()
        for request in asked.values():
            kinds[request.kind] += request.cost
        stored = history.answers.get(round_digest)
        # Joining tells what is installed now, and has no mask, so it is never answered from the store.
        recalled = None if joining else stored
        if recalled:
            answers = self._recall(site, recalled)
        else:
            if not (joining or batch.is_forming):
                self._check_budget(site, history, batch.run, kinds)
            answers = self._answer(site, batch, round_digest, list(asked.values()))
        reply = encode(site.sealer.seal(batch, round_digest, dict(zip(asked, answers.replies, strict=True))))
        name = recalled or self._store(site, answers, any(request.bulky for request in asked.values()))
        self._approvals.ledger.append(
            {
                "kind": "replied",
                "study": batch.study,
                "approval": site.approval.id,
                "round": round_digest,
                "run": batch.run,
                "sites": sorted(batch.participants),
                "requests": dict(kinds),
                "repeated": name == stored,
                "answers": name,
                "kept": site.arrays.files,
                "bytes": len(reply),
            }
        )
        self._unrecorded, self._last_notice = None, {}
        return reply

    def _answer(self, site: Participation, batch: Round, round_digest: str, asked: list[Request[Any]]) -> Answers:
        if self._unrecorded and self._unrecorded[:2] == (site, round_digest):
            return self._unrecorded[2]
        self._unrecorded = None
        site.begin(batch, round_digest)
        replies, smallest_groups = zip(*(_checked_answer(request, site) for request in asked), strict=True)
        topics, topic_of = topics_of(asked)
        answers = Answers(
            kinds=tuple(request.kind for request in asked),
            replies=replies,
            topics=topics,
            topic_of=topic_of,
            smallest_groups=smallest_groups,
            alone=tuple(set(request.part.sites) == {site.approval.site} for request in asked),
        )
        site.end_round()
        self._unrecorded = site, round_digest, answers
        return answers

    def _store(self, site: Participation, answers: Answers, bulky: bool) -> str:
        site.arrays.save()
        latest = site.folder / "latest" if bulky else None
        return store_answers(self._approvals.records, answers, latest, self._approvals.resumable)

    def _recall(self, site: Participation, name: str) -> Answers:
        if not answers_path(self._approvals.records, name).exists():
            self._approvals.record_losses()
            raise RefusalError(RefusalCode.RESTORED)
        return with_arrays(read_answers(self._approvals.records, name), site.folder / "latest")

    def _check_budget(self, site: Participation, history: ApprovalHistory, run: str, kinds: Counter[str]) -> None:
        if history.id not in self._budgets:
            self._budgets[history.id] = budget_of(site.approval.study, site.approval.site, len(site.approval.roster))
        budget = self._budgets[history.id]
        if not kinds.keys() <= budget.keys():
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        if len(history.spent.keys() | {run}) > MAX_RUNS or not history.spent.get(run, Counter()) + kinds <= budget:
            raise RefusalError(RefusalCode.BUDGET_SPENT)

    def _notice(self, event: dict[str, Any]) -> None:
        """A waiting coordinator asks the same again and again; one line of the ledger stands for the series."""
        if event != self._last_notice and event not in self._notices:
            self._notices.append(event)
            self._last_notice = event
        self._write_notices()

    def _write_notices(self) -> None:
        while self._notices:
            self._approvals.ledger.record_loss()
            self._approvals.ledger.append(self._notices[0])
            del self._notices[0]

    def _log_fault(self, error: Exception) -> None:
        fault = describe_os_error(error) if isinstance(error, OSError) else str(error)
        if fault != self._last_fault:
            log.error("%s", fault)
        self._last_fault = fault


def _parsed(payload: bytes) -> Round:
    try:
        return decode(payload, Round)
    except MalformedError:
        raise RefusalError(RefusalCode.MALFORMED) from None


_parsed_once = lru_cache(maxsize=1)(_parsed)
"""The sites of a simulation get the same bytes in turn. A network's weights are too large to keep."""


def _admit(batch: Round, asked: list[Request[Any]], site: Participation) -> None:
    if len(batch.requests) == 1 and isinstance(asked[0], Join):
        if batch.participants or batch.totals:
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        return
    named = {name for request in batch.requests for name in request.part.sites}
    if not site.approval.roster.keys() >= batch.participants.keys() >= set(batch.sites_behind(named)):
        raise RefusalError(RefusalCode.UNKNOWN_PEER)
    _admit_groups(batch, named, site)
    own_place = batch.participants[site.approval.site]
    if own_place.approval != site.approval.id:
        raise RefusalError(RefusalCode.APPROVAL_CHANGED)
    if site.status == "declined" or batch.min_count < site.min_count:
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    if any(own.trains != site.approval.study.trains_at(name) for name, own in batch.participants.items()):
        raise DepartureError("it gave a site another role than the study does")
    site.first_fold = own_place.first_fold
    trains_at = site.approval.study.trains_at
    site.pool = {
        own.group or name for name, own in batch.participants.items() if trains_at(name) == trains_at(site.name)
    }
    for request in asked:
        if request.trains and not trains_at(site.name):
            raise RefusalError(RefusalCode.VALIDATION_ONLY)
        if isinstance(request, Join) or (request.part.folds and not request.of_folds):
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        if request.bulky and len(batch.requests) > 1:
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        if isinstance(request, SummaryRequest) and not _may_answer_openly(request, site):
            raise RefusalError(RefusalCode.WEAKER_PRIVACY)


def _may_answer_openly(request: SummaryRequest[Any], site: Participation) -> bool:
    if site.group:  # only what rests on no patient
        return isinstance(request, Score | NetworkSpeed) or (isinstance(request, Knots) and bool(request.knots))
    return site.status == "full" or not request.describes_site


def _admit_groups(batch: Round, named: set[str], site: Participation) -> None:
    """Every group is whole, and is asked only as a whole."""
    groups = groups_of(site.approval.study)
    present = {group: sorted(own) for group, own in groups.items() if batch.participants.keys() & {group, *own}}
    whole = present == {group: sorted(own) for group, own in batch.groups.items()}
    if (
        not whole
        or batch.participants.keys() & groups.keys()
        or any(named.intersection(own) for own in groups.values())
    ):
        raise DepartureError("it asked only some of the sites of a group")
    if any((request.kind in FORMING) != batch.is_forming for request in batch.requests) or (
        batch.is_forming and not (site.group and batch.participants.keys() == set(site.group.members))
    ):
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)


def _nothing(request: Request[Any]) -> Reply | None:
    """What a member without patients adds."""
    if isinstance(request, CountCheck):
        return Counts(cells=np.zeros(request.tables(), np.int64))
    if isinstance(request, SumRequest):
        slot = Slot("exact", 0, reply_shapes(request))
        zeros: Reply = slot.reply(request, np.zeros(slot.length))
        return zeros
    return Done() if request.reply is Done else None


def _checked_answer(request: Request[Any], site: Participation) -> tuple[Reply, int | None]:
    """With the fewest patients behind one of its numbers. A blinded check releases no number."""
    is_empty = site.group and not (site.cohort.patient_ids or request.kind in FORMING)
    if is_empty and (nothing := _nothing(request)):
        return nothing, None
    if not (isinstance(request, Join) or site.approval.study.needs.segmentation):
        site.run.parts.admit(request)
        check_release(request, site)
        if site.run.fully_checked:
            check(request, site)
    try:
        with watching_selections() as selections, dithered(site.secret("dither") if site.group else None):
            reply = answer(request, site)
    except ValidationError as error:
        if any(fault["type"] == "finite_number" for fault in error.errors()):
            raise RefusalError(RefusalCode.OUT_OF_RANGE) from None
        raise
    if type(reply) is not request.reply:
        raise TypeError(f"{request.kind} was answered with {type(reply).__name__}, not its declared reply")
    if isinstance(request, CountCheck):
        return reply, None
    counts_only = isinstance(request, SummaryRequest) and not request.describes_site
    return reply, selections.smallest(reply, None if counts_only else site.cohort.strata)
