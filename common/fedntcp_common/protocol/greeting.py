"""What a site and the coordinator tell each other outside any study, so that each remembers the other's latest state.

A folder that was restored from a backup looks sound from the inside. Only someone who saw it later can tell.
"""

import json
from dataclasses import dataclass
from typing import Annotated, Literal

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import Field, NonNegativeInt

from fedntcp_common.io.settings import Name
from fedntcp_common.io.wire import Message

HEAD_BYTES = 256
"""Fixed, and within one disk sector, so that overwriting a head in place is atomic."""
GREET_EVERY_S = 5.0
DAEMON_GONE_S = 20.0
"""After so long a silence, another daemon may answer for the site."""
MAX_REVOCATIONS = 400
"""The latest. They must fit into a greeting."""
MAX_OFFERS = 20
"""The latest open proposals."""
APPROVED = "APPROVED"
GREETING_OUTPUT = (
    "The site also tells the coordinator its fedntcp version, the number of entries in its ledger with the hash of "
    "the last, and two numbers that tell its daemon from a second one. These show a restored or copied state folder. "
    "For each proposed study, it tells whether it has approved it or, as one reason from a fixed list, why not."
)
_HEAD_FOLLOWS = b"\0fedntcp ledger head 1\0"

_Hex = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
_Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_Version = Annotated[str, Field(max_length=40)]
_SignedHead = Annotated[str, Field(pattern="^[ -~]*$", max_length=HEAD_BYTES)]


@dataclass(frozen=True)
class Head:
    """How far a site's ledger has got. The site signs it, so anyone may keep it, and nobody can make one up."""

    entries: int
    last: str
    """The hash of the last entry."""
    since: str = ""
    """The start of the hash of the latest entry that recorded a loss, if there is one."""


def signed_body(line: bytes, key: Ed25519PublicKey) -> bytes | None:
    """Of `<signature in hex> <body>`. None unless the signature is by this key."""
    signature, _, body = line.partition(b" ")
    try:
        key.verify(bytes.fromhex(signature.decode()), body)
    except (InvalidSignature, ValueError):
        return None
    return body


def read_head(line: bytes, key: Ed25519PublicKey) -> Head | None:
    """None unless it is a head that this key has signed."""
    match json.loads(signed_body(line.rstrip(), key) or b"{}"):
        case {"entries": int(entries), "last": str(last), **rest}:  # a line of the ledger is signed too
            return Head(entries, last, str(rest.get("since", "")))
    return None


def with_head(reply: bytes, head: bytes) -> bytes:
    """In one message, so that the coordinator never holds a reply without knowing the entry that recorded it."""
    return b"".join((reply, _HEAD_FOLLOWS, head.ljust(HEAD_BYTES)))


def without_head(payload: bytes) -> tuple[bytes, bytes]:
    """The reply, and the head. A simulated site sends none."""
    start = len(payload) - HEAD_BYTES - len(_HEAD_FOLLOWS)
    if start < 0 or not payload.startswith(_HEAD_FOLLOWS, start):
        return payload, b""
    return payload[:start], payload[-HEAD_BYTES:].rstrip()


class Revocation(Message):
    keys: _Hex
    """The fingerprint of the revoked site."""
    proof: _Hex
    """Only the coordinator can compute it, so no site can revoke another."""


class Daemon(Message):
    process: _Hex
    """Random."""
    folder: _Hex
    """A keyed hash of the computer's name and the state folder's path. A daemon that is started again keeps it."""
    stopping: bool = False


class Offer(Message, extra="ignore"):
    """A proposal that the site can fetch."""

    name: Name
    digest: _Digest
    size_bytes: NonNegativeInt
    study: _Digest
    roster: _Digest
    """With these two fingerprints, a daemon can tell whether it is approved without reading it."""


class Greeting(Message, extra="ignore"):
    """From a site. With its defaults it only asks, and changes nothing."""

    format: Literal[1] = 1
    version: _Version
    protocol: _Version | None = None
    daemon: Daemon | None = None
    head: _SignedHead | None = None
    follows: _SignedHead | None = None
    """The head that the coordinator holds. It takes the new one only from a site that has compared itself with this."""
    acknowledged: NonNegativeInt = 0
    """The entries of the last head that the coordinator said that it held."""
    revocations: tuple[Revocation, ...] = Field(default=(), max_length=MAX_REVOCATIONS)
    proposals: dict[_Digest, _Version] = Field(default_factory=dict, max_length=MAX_OFFERS)
    """For each that was offered: `APPROVED`, or the name of an `Obstacle`."""


class Welcome(Message, extra="ignore"):
    """From the coordinator. Fields that a later version adds must not keep a site from reading `version`."""

    version: _Version | None = None
    protocol: _Version | None = None
    head: _SignedHead | None = None
    """The latest that it holds of this site."""
    revocations: tuple[Revocation, ...] = Field(default=(), max_length=MAX_REVOCATIONS)
    other_daemon: Literal["answers", "was turned away"] | None = None
    offers: tuple[Offer, ...] = Field(default=(), max_length=MAX_OFFERS)
