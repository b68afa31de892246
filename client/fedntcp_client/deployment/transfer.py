"""The site's side of a transfer: how far it has come, whether to try again, and what to log."""

import logging
import secrets
import time

from fedntcp_common.flower import resumption
from fedntcp_common.flower.resumption import PUSH_ROUTES, UNKNOWN, Position
from fedntcp_common.flower.wire import Route

_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 2.0

log = logging.getLogger(__name__)


class Transfer:
    def __init__(self, route: str, size_bytes: int) -> None:
        self.position = Position(secrets.token_hex(16), size_bytes, 0, 0)
        self._route = route
        self._name = "A reply to the coordinator" if route in PUSH_ROUTES else "A request from the coordinator"
        self._pieces: list[bytes] = []
        self._arrived_bytes = 0
        self._started_at = time.monotonic()
        self._breaks = 0
        self._is_cut_off = False
        """Whether the latest attempt failed."""
        self._stuck_at: float | None = None
        self._pause_s = 0.0
        self._is_stalled = False

    def receive(self, piece: bytes) -> None:
        self._pieces.append(piece)
        _, size_bytes, _, received_bytes = self.position
        self.position = self.position._replace(sent_bytes=size_bytes, received_bytes=received_bytes + len(piece))
        self._has_moved()

    def go_on_from(self, arrived_bytes: int) -> None:
        """The coordinator has this much of the body."""
        self.position = self.position._replace(sent_bytes=arrived_bytes)
        self._is_cut_off = False
        if arrived_bytes > self._arrived_bytes:
            self._has_moved()
        else:
            self._wait(ConnectionError("The coordinator answers, but the data do not get through. Tell IT."))
        self._arrived_bytes = arrived_bytes

    def go_on_after(self, error: ConnectionError) -> None:
        """Raises the error once it is time to give up."""
        if self._is_cut_off and self._is_idle():
            raise error
        if not self.position.received_bytes:
            self.position = self.position._replace(sent_bytes=UNKNOWN)
        self._breaks += 1
        self._is_cut_off = True
        self._wait(error)

    def finish(self) -> bytes:
        """The whole response."""
        self._has_moved()
        elapsed_s = time.monotonic() - self._started_at
        moved_mb = (self.position.size_bytes + self.position.received_bytes) / 1e6
        if elapsed_s > resumption.STALL_S and moved_mb >= 0.1:
            log.info(
                f"{self._name} is slow: {moved_mb:.1f} MB of it took {elapsed_s:.0f} s "
                f"({8 * moved_mb / elapsed_s:.2g} Mbit/s). Broken connections: {self._breaks}."
            )
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    def _is_idle(self) -> bool:
        """A poll that has brought nothing has nothing to lose. A small reply that went with it is stored."""
        return self._route in (Route.PULL_MESSAGES, Route.PUSH_AND_PULL) and not self.position.received_bytes

    def _has_moved(self) -> None:
        if self._is_stalled:
            log.info(f"{self._name} goes on from where it stopped.")
        self._stuck_at, self._pause_s, self._is_stalled, self._is_cut_off = None, 0.0, False, False

    def _wait(self, cause: ConnectionError) -> None:
        now = time.monotonic()
        if self._stuck_at is None:
            self._stuck_at = now
        stuck_s = now - self._stuck_at
        if stuck_s >= (resumption.STALL_S if self._is_idle() else resumption.GIVE_UP_S):
            raise cause
        if stuck_s >= resumption.STALL_S and not self._is_stalled:
            log.warning(f"{self._name} has stalled: nothing has moved for {stuck_s:.0f} s. {cause} Trying again.")
            self._is_stalled = True
        time.sleep(self._pause_s)
        self._pause_s = min(2 * self._pause_s or _FIRST_PAUSE_S, _LONGEST_PAUSE_S)
