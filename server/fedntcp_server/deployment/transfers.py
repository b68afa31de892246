"""The coordinator's side of the transfers. It keeps one call for each site, so at most `MAX_BODY_BYTES` of data."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple

from fedntcp_common.flower import resumption
from fedntcp_common.flower.resumption import PUSH_ROUTES, Position

log = logging.getLogger(__name__)


class Response(NamedTuple):
    status: int
    body: bytes = b""


class Transfer:
    def __init__(self, site: str, route: str, position: Position) -> None:
        self.name = f"The reply from site '{site}'" if route in PUSH_ROUTES else f"The request to site '{site}'"
        self.call = (route, position.transfer_id, position.size_bytes)
        self.arrived_bytes = 0
        self.moved_at = time.monotonic()
        self.is_stalled = False
        self._id = position.transfer_id
        self._size_bytes = position.size_bytes
        self._pieces: list[bytes] = []
        self._latest_request = 0
        self._answering = asyncio.Lock()
        self._response: Response | None = None
        self._delivered_bytes = 0

    async def take(self, position: Position, pieces: AsyncIterator[bytes]) -> bool:
        """Add one HTTP request's share of the body. True if that leaves nothing for the site to ask or send."""
        self._latest_request = request = self._latest_request + 1
        self.note_delivery(position)
        if position.sent_bytes != self.arrived_bytes:
            return False
        async for piece in pieces:
            if request != self._latest_request:  # the site has given this connection up, but its bytes still arrive
                return False
            if piece:
                self._pieces.append(piece)
                self.arrived_bytes += len(piece)
                self._has_moved()
        return self.arrived_bytes == self._size_bytes

    async def answer(self, call: Callable[[bytes], Awaitable[Response | None]]) -> Response | None:
        """Make the call once, however often the site comes back for its response. None leaves it to the next time."""
        async with self._answering:
            if self._response is None:
                self._pieces = [b"".join(self._pieces)]
                self._response = await call(self._pieces[0])
                self._has_moved()
            if self._response is not None:
                self._pieces = []
            return self._response

    def note_delivery(self, position: Position) -> None:
        if position.transfer_id == self._id and position.received_bytes > self._delivered_bytes:
            self._delivered_bytes = position.received_bytes
            self._has_moved()

    def is_delivered(self) -> bool:
        return self._response is not None and self._delivered_bytes >= len(self._response.body) > 0

    def is_under_way(self) -> bool:
        """Not so while a poll waits, nor after it has brought nothing."""
        if self._response is None:
            return not self._answering.locked()
        return self._response.status == HTTPStatus.OK and self._delivered_bytes < len(self._response.body)

    def _has_moved(self) -> None:
        if self.is_stalled:
            log.info("%s goes on from where it stopped.", self.name)
        self.moved_at, self.is_stalled = time.monotonic(), False


class Transfers:
    def __init__(self) -> None:
        self._by_site: dict[str, Transfer] = {}

    def find(self, site: str, route: str, position: Position) -> Transfer | None:
        """A new transfer replaces the site's last. None if the site has the start of a response that is gone."""
        transfer = self._by_site.get(site)
        if transfer is None or transfer.call != (route, position.transfer_id, position.size_bytes):
            if position.received_bytes:
                return None
            transfer = self._by_site[site] = Transfer(site, route, position)
        return transfer

    def note_delivery(self, site: str, position: Position) -> None:
        if transfer := self._by_site.get(site):
            transfer.note_delivery(position)
            if transfer.is_delivered():
                self.drop(site)

    def drop(self, site: str) -> None:
        self._by_site.pop(site, None)

    def stalled(self) -> list[str]:
        """The sites' names. Safe to ask from another thread."""
        return [site for site, transfer in self._by_site.copy().items() if transfer.is_stalled]

    async def watch(self) -> None:
        """Report the transfers that stall, and free those that their sites have given up."""
        while True:
            await asyncio.sleep(resumption.STALL_S / 10)
            self._look()

    def _look(self) -> None:
        for site, transfer in list(self._by_site.items()):
            still_s = time.monotonic() - transfer.moved_at
            if still_s >= resumption.GIVE_UP_S:
                self.drop(site)
            elif still_s >= resumption.STALL_S and transfer.is_under_way() and not transfer.is_stalled:
                transfer.is_stalled = True
                log.warning(
                    "%s has stalled: nothing has moved for %.0f s. If this lasts, ask the site for its log.",
                    transfer.name,
                    still_s,
                )
