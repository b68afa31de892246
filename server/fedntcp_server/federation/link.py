"""One round of opaque payloads between the coordinator and the sites."""

from collections.abc import Callable, Mapping
from typing import Protocol

from fedntcp_common.flower.grids import InProcessGrid
from fedntcp_common.flower.messages import FlowerGrid, Message, client_app, payload_of, request_message
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import MAX_MESSAGE_BYTES
from fedntcp_common.protocol.greeting import without_head


class Link(Protocol):
    def exchange(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        """Send each named site its payload, and return every reply, in the same order."""
        ...


class LinkError(InputError):
    """A site's reply cannot be used."""


class GridLink:
    """A link over any Flower `FlowerGrid`. `nodes` gives each site's node ID.

    While it waits, it keeps passing `on_wait` the sites that owe a reply. That may raise, to give up.
    """

    def __init__(
        self, grid: FlowerGrid, nodes: Mapping[str, int], on_wait: Callable[[list[str]], None] = lambda sites: None
    ) -> None:
        self.on_head: Callable[[str, bytes], None] = lambda site, head: None
        """Gets the head of a site's ledger, before its reply is used."""
        self._grid = grid
        self._nodes = nodes
        self._on_wait = on_wait
        self._waiting: dict[str, str] = {}

    def exchange(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        self.send(payloads)
        replies = {}
        while True:
            for site, reply in self.collect().items():
                if isinstance(reply, LinkError):
                    raise reply
                replies[site] = reply
            if not self._waiting:
                return {site: replies[site] for site in payloads}
            self._on_wait(self.owing())

    def send(self, payloads: Mapping[str, bytes]) -> None:
        for site, payload in payloads.items():
            _check_size(payload, f"The request to site '{site}'")
        run_id = self._grid.run.run_id
        requests = [request_message(payload, run_id, self._nodes[site]) for site, payload in payloads.items()]
        self._waiting.update(zip(self._grid.push_messages(requests), payloads, strict=True))

    def collect(self) -> dict[str, bytes | LinkError]:
        """The replies that have arrived, or what is wrong with them."""
        replies: dict[str, bytes | LinkError] = {}
        for reply in self._grid.pull_messages(list(self._waiting)):
            site = self._waiting.pop(reply.metadata.reply_to_message_id)
            try:
                replies[site] = self._checked(site, reply)
            except LinkError as error:
                replies[site] = error
        return replies

    def owing(self) -> list[str]:
        return list(self._waiting.values())

    def _checked(self, site: str, reply: Message) -> bytes:
        if reply.metadata.src_node_id != self._nodes[site]:
            raise LinkError(f"The reply for site '{site}' came from another sender, and was not used.")
        payload = payload_of(reply)
        if payload is None:
            raise LinkError(f"Site '{site}' sent no usable reply. Its administrator will find the cause in its log.")
        _check_size(payload, f"The reply of site '{site}'")
        payload, head = without_head(payload)
        if head:
            self.on_head(site, head)
        return payload


def in_process_link(handlers: Mapping[str, Callable[[bytes], bytes]]) -> GridLink:
    """A link to sites that run in this process, each as a Flower `ClientApp` around its handler."""
    grid = InProcessGrid([client_app(handle) for handle in handlers.values()])
    return GridLink(grid, dict(zip(handlers, grid.get_node_ids(), strict=True)))


def _check_size(payload: bytes, what: str) -> None:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise LinkError(f"{what} is larger than the limit of {MAX_MESSAGE_BYTES // 2**20} MiB for a message.")
