"""How a call that carries a message goes on after a broken connection. Flower sees only whole calls, each once.

Such a call is a transfer, and a site has one at a time. Each HTTP request for it says in a header how far the site
has come. Until the coordinator has the whole body, it answers 202 with the number of bytes that it has. After that
it answers with the part of Flower's response that the site lacks. An unbroken transfer is one HTTP request.
"""

import re
from typing import NamedTuple, Self

from fedntcp_common.flower.wire import Route

HEADER = "fedntcp-transfer"
PUSH_ROUTES = frozenset({Route.PUSH_MESSAGES, Route.PUSH_OBJECT, Route.PUSH_AND_PULL})
TRANSFER_ROUTES = PUSH_ROUTES | {Route.PULL_MESSAGES, Route.PULL_OBJECT}
UNKNOWN = -1
"""As `sent_bytes`, with no body, it asks the coordinator how much has arrived."""
STALL_S = 30.0
"""Without progress for this long, a transfer is reported."""
GIVE_UP_S = 600.0
"""Without progress for this long, a transfer is dropped, and the site fetches the request again."""


class Position(NamedTuple):
    """Heartbeats carry it too, because only the site knows how much of a response has passed the buffers on the way."""

    transfer_id: str
    size_bytes: int
    """Of the call's whole body."""
    sent_bytes: int
    """Where in the whole body this request's body starts."""
    received_bytes: int
    """Of the response."""

    @property
    def body_bytes(self) -> int:
        return 0 if self.sent_bytes == UNKNOWN else self.size_bytes - self.sent_bytes

    def to_header(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def from_header(cls, header: bytes) -> Self | None:
        match = re.fullmatch(rb"([0-9a-f]{32}) (\d{1,12}) (-1|\d{1,12}) (\d{1,12})", header)
        return cls(match[1].decode(), int(match[2]), int(match[3]), int(match[4])) if match else None
