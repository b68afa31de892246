"""The one way out of a site. It admits only what the approved study needs, and records each reply before it leaves."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from fedntcp_client.answers import answer
from fedntcp_client.approvals import Approvals
from fedntcp_client.participation import Participation
from fedntcp_common.errors import InputError
from fedntcp_common.files import write_atomically
from fedntcp_common.protocol.budget import MAX_RUNS, request_budget
from fedntcp_common.protocol.joining import Join
from fedntcp_common.protocol.request import Reply, Request, SummaryRequest
from fedntcp_common.protocol.rounds import Answers, RefusalCode, RefusalError, Round, RoundReply, roster_digest
from fedntcp_common.protocol.wire import MalformedError, decode, digest, encode

log = logging.getLogger(__name__)


@dataclass
class _History:
    """What the ledger holds about one approval."""

    budget: Counter[str]
    spent: dict[tuple[str, ...], Counter[str]] = field(default_factory=dict)
    """For each run, by its sites. Going on without a site starts the study again."""
    answers: dict[str, str] = field(default_factory=dict)
    """The digest of the stored answers, by that of the round."""


class Gate:
    def __init__(self, approvals: Approvals) -> None:
        self._approvals = approvals
        self._histories: dict[str, _History] = {}
        self._last_notice: dict[str, Any] = {}

    def handle(self, payload: bytes) -> bytes:
        """Errors leave as fixed codes, and their text goes to the site's log. Raises only if the ledger fails."""
        study = None
        try:
            batch = _parsed(payload)
            study = batch.study
            return self._reply(batch, digest(payload))
        except RefusalError as refusal:
            code = refusal.code
        except InputError as error:
            log.error("%s", error)
            code = RefusalCode.SITE_ERROR
        except MemoryError as error:
            log.error("Out of memory: %s", error)
            code = RefusalCode.OUT_OF_MEMORY
        except Exception:
            log.exception("A request could not be answered.")
            code = RefusalCode.SITE_ERROR
        self._notice({"kind": "refused", "study": study, "code": code.name, "reason": code.value})
        return encode(RoundReply(refusal=code))

    def _reply(self, batch: Round, round_digest: str) -> bytes:
        joining = any(isinstance(request, Join) for request in batch.requests)
        site = self._approvals.participation(batch.study, joining)
        asked = {index: request for index, request in enumerate(batch.requests) if site.name in request.part.sites}
        if batch.roster not in (None, roster_digest(site.approval.roster)):
            raise RefusalError(RefusalCode.UNKNOWN_PEER)
        if not asked:
            self._notice({"kind": "confirmed approval", "study": batch.study})
            return encode(RoundReply())
        _admit(batch, list(asked.values()), site)
        history = self._history(site)
        kinds: Counter[str] = Counter()
        for request in asked.values():
            kinds[request.kind] += request.cost
        stored = history.answers.get(round_digest)
        if stored:
            answers = dict(zip(asked, self._recall(site, stored).replies, strict=True))
        else:
            _check_budget(history, tuple(sorted(batch.seats)), kinds)
            answers = {index: _checked_answer(request, site) for index, request in asked.items()}
        reply = encode(site.sealer.seal(batch, round_digest, answers))
        event = {
            "kind": "replied",
            "study": batch.study,
            "approval": site.approval.id,
            "round": round_digest,
            "sites": sorted(batch.seats),
            "requests": dict(kinds),
            "repeated": bool(stored),
            "answers": stored or self._store(site, asked, answers),
            "bytes": len(reply),
        }
        self._approvals.ledger.append(event)
        self._last_notice = {}
        _note(history, event)
        return reply

    def _store(self, site: Participation, asked: dict[int, Request[Any]], answers: dict[int, Reply]) -> str:
        site.kept.save()
        whole = Answers(kinds=tuple(request.kind for request in asked.values()), replies=tuple(answers.values()))
        record = encode(whole)
        if any(request.bulky for request in asked.values()):
            write_atomically(_latest_path(site, whole), record, private=True)
            replies = tuple(map(_without_arrays, whole.replies))
            record = encode(Answers(kinds=whole.kinds, replies=replies, complete=digest(record)))
        name = digest(record)
        write_atomically(_answers_path(self._approvals.records, name), record, private=True)
        return name

    def _recall(self, site: Participation, name: str) -> Answers:
        """An answer that is gone is refused and never worked out again, so its mask covers no other."""
        answers = read_answers(self._approvals.records, name)
        if answers.complete is None:
            return answers
        path = _latest_path(site, answers)
        if not path.exists() or digest(record := path.read_bytes()) != answers.complete:
            raise RefusalError(RefusalCode.TRAINING_LOST)
        return decode(record, Answers)

    def _history(self, site: Participation) -> _History:
        approval = site.approval
        if approval.id not in self._histories:
            history = _History(request_budget(site.study, site.name, len(approval.roster)))
            for entry in self._approvals.ledger.entries():
                if entry.event["kind"] == "replied" and entry.event["approval"] == approval.id:
                    _note(history, entry.event)
            self._histories[approval.id] = history
        return self._histories[approval.id]

    def _notice(self, event: dict[str, Any]) -> None:
        """A waiting coordinator asks the same again and again; one line of the ledger stands for the series."""
        if event != self._last_notice:
            self._approvals.ledger.append(event)
            self._last_notice = event


def read_answers(records: Path, name: str) -> Answers:
    """What a reply stood for. `name` is from the ledger, so it also proves that the file is unchanged."""
    path = _answers_path(records, name)
    record = path.read_bytes() if path.exists() else b""
    if digest(record) != name:
        raise InputError(f"{path}: missing, or changed since the ledger recorded it. Restore it from a backup.")
    return decode(record, Answers)


def _answers_path(records: Path, name: str) -> Path:
    return records / "answers" / f"{name}.safetensors"


def _latest_path(site: Participation, answers: Answers) -> Path:
    return site.folder / "latest" / f"{answers.kinds[0]}.safetensors"


def _without_arrays(reply: Reply) -> Reply:
    return reply.model_copy(update={name: np.zeros(0) for name, value in reply if isinstance(value, np.ndarray)})


def _note(history: _History, event: dict[str, Any]) -> None:
    if not event["repeated"]:
        history.answers[event["round"]] = event["answers"]
        if Join.kind not in event["requests"]:
            history.spent.setdefault(tuple(event["sites"]), Counter()).update(event["requests"])


def _check_budget(history: _History, run: tuple[str, ...], kinds: Counter[str]) -> None:
    if Join.kind in kinds:
        return
    if not kinds.keys() <= history.budget.keys():
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    if len(history.spent.keys() | {run}) > MAX_RUNS or not history.spent.get(run, Counter()) + kinds <= history.budget:
        raise RefusalError(RefusalCode.BUDGET_SPENT)


def _parsed(payload: bytes) -> Round:
    try:
        return decode(payload, Round)
    except MalformedError:
        raise RefusalError(RefusalCode.MALFORMED) from None


def _admit(batch: Round, asked: list[Request[Any]], site: Participation) -> None:
    if len(batch.requests) == 1 and isinstance(asked[0], Join):
        return
    named = {name for request in batch.requests for name in request.part.sites}
    if not site.approval.roster.keys() >= batch.seats.keys() >= named:
        raise RefusalError(RefusalCode.UNKNOWN_PEER)
    if batch.seats[site.name].approval != site.approval.id:
        raise RefusalError(RefusalCode.APPROVAL_CHANGED)
    if site.status == "declined" or batch.min_count < site.min_count:
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
    site.first_fold = batch.seats[site.name].first_fold
    site.pool = {name for name in batch.seats if site.study.trains_at(name) == site.study.trains_at(site.name)}
    for request in asked:
        if request.trains and not site.study.trains_at(site.name):
            raise RefusalError(RefusalCode.VALIDATION_ONLY)
        if isinstance(request, Join) or (request.part.folds and not request.of_folds):
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        if request.bulky and len(batch.requests) > 1:
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        if isinstance(request, SummaryRequest) and request.describes_site and site.status != "full":
            raise RefusalError(RefusalCode.WEAKER_PRIVACY)


def _checked_answer(request: Request[Any], site: Participation) -> Reply:
    try:
        reply = answer(request, site)
    except ValidationError as error:
        if any(fault["type"] == "finite_number" for fault in error.errors()):
            raise RefusalError(RefusalCode.OUT_OF_RANGE) from None
        raise
    if type(reply) is not request.reply:
        raise TypeError(f"{request.kind} was answered with {type(reply).__name__}, not its declared reply")
    return reply
