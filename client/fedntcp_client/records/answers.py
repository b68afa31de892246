"""What each reply stood for, before masking. A repeated round is answered from here."""

from pathlib import Path

import numpy as np
from blake3 import blake3

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.wire import decode, digest, encode
from fedntcp_common.protocol.requests.base import Reply
from fedntcp_common.protocol.rounds import Answers, RefusalCode, RefusalError


def store_answers(records: Path, answers: Answers, latest: Path | None, durable: bool = True) -> str:
    """Returns their name. With the folder `latest`, their arrays are kept there, until the next of their kind."""
    record = encode(answers)
    if latest:
        write_atomically(_latest_path(latest, answers), record, private=True)
        replies = tuple(map(_without_arrays, answers.replies))
        record = encode(answers.model_copy(update={"replies": replies, "complete": blake3(record).hexdigest()}))
    name = digest(record)
    write_atomically(answers_path(records, name), record, private=True, durable=durable)
    return name


def read_answers(records: Path, name: str) -> Answers:
    """Only for answers that this version stored."""
    return decode(verified_record(records, name), Answers)


def verified_record(records: Path, name: str) -> bytes:
    """`name` is from the ledger, so it also proves that the file is unchanged."""
    path = answers_path(records, name)
    record = path.read_bytes()
    if digest(record) != name:
        raise InputError(
            f"{path}: changed since the ledger recorded it. Restore this file from a backup, or move it away as "
            "evidence: the ledger then records it as lost."
        )
    return record


def with_arrays(answers: Answers, latest: Path) -> Answers:
    """An answer that is gone is refused and never worked out again, so its mask covers no other."""
    if answers.complete is None:
        return answers
    path = _latest_path(latest, answers)
    if not path.exists() or blake3(record := path.read_bytes()).hexdigest() != answers.complete:
        raise RefusalError(RefusalCode.TRAINING_LOST)
    return decode(record, Answers)


def answers_path(records: Path, name: str) -> Path:
    return records / "answers" / f"{name}.safetensors"


def _latest_path(latest: Path, answers: Answers) -> Path:
    return latest / f"{answers.kinds[0]}.safetensors"


def _without_arrays(reply: Reply) -> Reply:
    return reply.model_copy(update={name: np.zeros(0) for name, value in reply if isinstance(value, np.ndarray)})
