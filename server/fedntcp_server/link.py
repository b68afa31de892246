"""One round of opaque payloads between the coordinator and the sites."""

from collections.abc import Callable, Mapping
from typing import Protocol

from fedntcp_common.errors import InputError
from fedntcp_common.flower.grids import InProcessGrid
from fedntcp_common.flower.messages import Grid, Message, client_app, payload_of, request_message

MAX_MESSAGE_BYTES = 2**30


class Link(Protocol):
    def exchange(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        """Send each named site its payload, and return every reply, in the same order."""
        ...


class LinkError(InputError):
    """A site's reply cannot be used."""


class GridLink:
    """A link over any Flower `Grid`. `nodes` gives each site's node ID."""

    def __init__(self, grid: Grid, nodes: Mapping[str, int]) -> None:
        self._grid = grid
        self._nodes = nodes

    def exchange(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        for site, payload in payloads.items():
            _check_size(payload, f"The request to site '{site}'")
        run_id = self._grid.run.run_id
        requests = [request_message(payload, run_id, self._nodes[site]) for site, payload in payloads.items()]
        waiting = dict(zip(self._grid.push_messages(requests), payloads, strict=True))
        replies = {}
        while waiting:
            for reply in self._grid.pull_messages(list(waiting)):
                site = waiting.pop(reply.metadata.reply_to_message_id)
                replies[site] = self._checked(site, reply)
        return {site: replies[site] for site in payloads}

    def _checked(self, site: str, reply: Message) -> bytes:
        if reply.metadata.src_node_id != self._nodes[site]:
            raise LinkError(f"The reply for site '{site}' came from another sender, and was not used.")
        payload = payload_of(reply)
        if payload is None:
            raise LinkError(f"Site '{site}' sent no usable reply. Its administrator will find the cause in its log.")
        _check_size(payload, f"The reply of site '{site}'")
        return payload


def in_process_link(handlers: Mapping[str, Callable[[bytes], bytes]]) -> GridLink:
    """A link to sites that run in this process, each as a Flower `ClientApp` around its handler."""
    grid = InProcessGrid([client_app(handle) for handle in handlers.values()])
    return GridLink(grid, dict(zip(handlers, grid.get_node_ids(), strict=True)))


def _check_size(payload: bytes, what: str) -> None:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise LinkError(f"{what} is larger than the limit of {MAX_MESSAGE_BYTES // 2**20} MiB for a message.")
