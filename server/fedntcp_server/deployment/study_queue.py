"""One study runs at a time. Each `server run` holds a locked file, so a process that dies leaves the queue."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import private_folder
from fedntcp_common.io.locks import is_held
from fedntcp_server.deployment.state import CoordinatorState, study_name

log = logging.getLogger(__name__)


def queued(state: CoordinatorState) -> list[Path]:
    """The studies' folders, in their order. The first is running."""
    with _lock(state):
        return [_folder(state, ticket) for ticket in _tickets(state)]


@contextmanager
def in_turn(state: CoordinatorState, folder: Path) -> Iterator[None]:
    """Waits until the studies that were started earlier have ended."""
    with ExitStack() as stack:
        with _lock(state):
            tickets = _tickets(state)
            if folder in (_folder(state, ticket) for ticket in tickets):
                raise InputError("This study is already running, or waits for its turn. See `fedntcp server status`.")
            number = int(tickets[-1].name.partition(" ")[0]) + 1 if tickets else 1
            stack.enter_context(FileLock(private_folder(state.folder / "queue") / f"{number:09} {folder.name}"))
        ahead = None
        while (first := queued(state)[0]) != folder:
            if first != ahead:
                log.info("Queued: the study '%s' is running. This one starts in its turn.", study_name(first))
            ahead = first
            time.sleep(0.5)
        stack.enter_context(FileLock(state.study_lock))  # the Flower App takes it without queueing
        yield


def _tickets(state: CoordinatorState) -> list[Path]:
    for ticket in list(state.folder.glob("queue/[0-9]* *")):
        if not is_held(ticket):
            ticket.unlink(missing_ok=True)
    return sorted(state.folder.glob("queue/[0-9]* *"))


def _folder(state: CoordinatorState, ticket: Path) -> Path:
    return state.folder / "studies" / ticket.name.partition(" ")[2]


def _lock(state: CoordinatorState) -> FileLock:
    return FileLock(state.folder / "queue.lock")
