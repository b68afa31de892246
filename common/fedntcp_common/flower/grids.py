"""Flower `Grid`s that need no ServerApp process."""

import time
from collections.abc import Iterable, Sequence
from itertools import count

from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from fedntcp_common.flower.messages import answer, set_message_id


class ResidentGrid(Grid):
    """The parts of Flower's interface that follow from pushing and pulling."""

    _run = Run.create_empty(run_id=1)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        raise NotImplementedError("Flower has deprecated this method in favour of the Message constructor.")

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        waiting = set(self.push_messages(messages))
        start = time.monotonic()
        replies: list[Message] = []
        while waiting and (timeout is None or time.monotonic() - start < timeout):
            for reply in self.pull_messages(list(waiting)):
                waiting.discard(reply.metadata.reply_to_message_id)
                replies.append(reply)
        return replies


class InProcessGrid(ResidentGrid):
    """Runs each site's `ClientApp` in the calling thread. Node IDs follow the order of `apps`."""

    def __init__(self, apps: Sequence[ClientApp]) -> None:
        self._apps = dict(enumerate(apps, start=2))  # Flower keeps 1 for the SuperLink
        self._message_ids = map(str, count())
        self._requests: dict[str, Message] = {}

    def get_node_ids(self) -> list[int]:
        return list(self._apps)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {next(self._message_ids): message for message in messages}
        for message_id, message in pushed.items():
            set_message_id(message, message_id)
        self._requests |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        requests = [self._requests.pop(message_id) for message_id in message_ids]
        return [answer(self._apps[request.metadata.dst_node_id], request) for request in requests]
