"""The site's record of what it agreed to and what it sent: append-only, hash-chained and signed.

Each line is `<signature in hex> <JSON>`, and its JSON holds the SHA-256 of the line before. A chain cannot show that
its own end was cut off, so a signed head holds the number of lines and the hash of the last. One copy lies beside the
ledger, one outside the state folder, where a restore leaves it alone, and one at the coordinator.
"""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from filelock import FileLock

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import naming, overwrite, private_folder, write_atomically
from fedntcp_common.protocol.greeting import HEAD_BYTES, Head, read_head, signed_body

FORMAT = 1
LOST_ENTRIES = "lost entries"
_SINCE_DIGITS = 8  # what a head has room for
_START = "0" * 64


class LedgerError(InputError):
    """The ledger is not as the site wrote it."""


class LostEntriesError(LedgerError):
    """The ledger is sound as far as it goes, but it once went further."""

    def __init__(self, path: Path, head: Head) -> None:
        super().__init__(
            f"{path}: the ledger fails verification: it once had {head.entries} entries or more, and the last are "
            "gone. The state folder was restored from a backup or copied while in use, or the ledger was cut short. "
            "To go on, start `fedntcp site run`, which records the loss, and approve each study again."
        )


@dataclass(frozen=True)
class Entry:
    number: int
    """From 1."""
    time: datetime
    event: dict[str, Any]
    hash: str


class Ledger:
    """Safe to use from several threads and processes at once."""

    def __init__(
        self, path: Path, signing_key: Ed25519PrivateKey, outside_head: Path | None = None, durable: bool = True
    ) -> None:
        private_folder(path.parent)
        self.path = path
        self._head_path = path.with_suffix(".head")
        self._handover_path = path.with_suffix(".handover")
        self._outside_head = outside_head
        self._key = signing_key
        self._durable = durable
        self._file_lock, self._thread_lock = FileLock(path.with_suffix(".lock")), threading.RLock()
        self._entries: list[Entry] = []
        self._bytes = 0
        self._since = ""
        self._known_heads: set[Head] = set()
        """That the ledger must hold, besides those on disk: the coordinator's, and what this process has seen."""
        self._verified_stamp: tuple[int, ...] | None = None

    def append(self, event: Mapping[str, Any]) -> None:
        """Add an event of JSON values. It is on disk when this returns."""
        with self._locked():
            self._catch_up()
            self._write(event)

    def entries(self) -> list[Entry]:
        """Read and verify the whole ledger."""
        with self._locked():
            self._verify()
            return list(self._entries)

    def entries_after(self, seen: Entry | None) -> list[Entry]:
        """All entries, if the ledger no longer holds that one. Cheap enough for every round."""
        with self._thread_lock:
            self._catch_up()
            return self._entries[seen.number if seen and self._holds(Head(seen.number, seen.hash)) else 0 :]

    def head(self) -> bytes:
        """Signed, and as of the last time that the ledger was read or written."""
        with self._thread_lock:
            return self._signed_head()

    def expect(self, signed_head: bytes) -> int:
        """From now on the ledger verifies only if it holds this head. Returns its number of entries."""
        head = read_head(signed_head, self._key.public_key())
        with self._thread_lock:
            if head and not self._holds(head):
                self._known_heads.add(head)
                self._verified_stamp = None
        return head.entries if head else 0

    def record_loss(self) -> bool:
        """If entries are lost, say so in a new one, after which the ledger verifies again."""
        with self._locked():
            recorded = False
            while self._stamp() != self._verified_stamp and (lost := self._read()):
                head = lost[-1]
                self._write({"kind": LOST_ENTRIES, "entries": head.entries, "last": head.last, "since": head.since})
                self._verified_stamp, recorded = None, True
            self._verified_stamp = self._stamp()
            return recorded

    @contextmanager
    def handing_over(self) -> Iterator[Callable[[Ed25519PrivateKey], None]]:
        """For a change of keys. The function signs the present head with the new key, which so vouches for all entries.

        The ledger then verifies with either key until the next entry, so a crash in between does no harm.
        """
        with self._locked():
            self._verify()
            yield lambda key: write_atomically(self._handover_path, self._signed_head(key), private=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._thread_lock, self._file_lock:
            yield

    def _catch_up(self) -> None:
        if self._stamp() != self._verified_stamp:  # someone else has written
            with self._locked():
                self._verify()

    def _write(self, event: Mapping[str, Any]) -> None:
        self._verified_stamp = None
        if not self._entries:
            write_atomically(self._head_path, self._signed_head().ljust(HEAD_BYTES), private=True)
            write_atomically(self.path, b"", private=True)
        number, previous = len(self._entries) + 1, self._head().last
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = self._signed({"number": number, "time": time, "previous": previous, "event": event})
        with naming(self.path), self.path.open("r+b") as file:
            file.seek(self._bytes)
            file.write(line + b"\n")
            file.truncate()  # what a crash left of an entry; nothing was sent on the strength of it
            if self._durable:
                os.fsync(file.fileno())
        self._entries.append(self._parsed(line, number, previous))
        self._bytes += len(line) + 1
        if event.get("kind") == LOST_ENTRIES:
            self._since = self._entries[-1].hash[:_SINCE_DIGITS]
        head = self._signed_head().ljust(HEAD_BYTES)
        if self._handover_path.exists():
            write_atomically(self._head_path, head, private=True)
            self._handover_path.unlink()
        overwrite(self._head_path, head)  # may lag after a power cut, but is never ahead
        if self._outside_head:
            with suppress(OSError):  # a site may be allowed to write only inside its state folder
                overwrite(self._outside_head, head)
        self._verified_stamp = self._stamp()

    def _verify(self) -> None:
        if lost := self._read():
            raise LostEntriesError(self.path, lost[-1])
        self._verified_stamp = self._stamp()

    def _read(self) -> list[Head]:
        """Returns the heads that the ledger neither holds nor has recorded as lost, the furthest last."""
        self._verified_stamp = None
        content = self.path.read_bytes() if self.path.exists() else b""
        *lines, unfinished = content.split(b"\n")
        entries: list[Entry] = []
        for line in lines:
            entries.append(self._parsed(line, len(entries) + 1, entries[-1].hash if entries else _START))
        # Each line holds the hash of the one before, so the last signature vouches for them all.
        handover = self._head_in(self._handover_path)
        handed_over = handover and entries and handover.last == entries[-1].hash
        if lines and not handed_over and signed_body(lines[-1], self._key.public_key()) is None:
            raise self._error(f"entry {len(entries)} does not carry this site's signature")
        inside, outside = self._head_in(self._head_path) or handover, None
        with suppress(OSError):
            outside = self._head_in(self._outside_head)
        if inside is None and (entries or self._head_path.exists()):
            raise self._error(f"{self._head_path.name}, which records its length, is missing or was changed")
        heads = self._known_heads | {head for head in (inside, outside, self._head()) if head}
        self._entries, self._bytes = entries, len(content) - len(unfinished)
        # A loss ends all approvals, so a head of a branch that had parted from this one before it says nothing new.
        self._since, settled = "", set[str]()
        for entry in entries:
            if entry.event.get("kind") == LOST_ENTRIES:
                settled |= {self._since, entry.event["since"]}
                self._since = entry.hash[:_SINCE_DIGITS]
        self._known_heads = {head for head in heads if not self._holds(head) and head.since not in settled}
        return sorted(self._known_heads, key=lambda head: head.entries)

    def _head_in(self, path: Path | None) -> Head | None:
        return read_head(path.read_bytes(), self._key.public_key()) if path and path.exists() else None

    def _holds(self, head: Head) -> bool:
        if head.entries > len(self._entries):
            return False
        return not head.entries or self._entries[head.entries - 1].hash == head.last

    def _stamp(self) -> tuple[int, ...]:
        stat = self.path.stat() if self.path.exists() else None
        return (stat.st_ino, stat.st_size, stat.st_mtime_ns) if stat else ()

    def _parsed(self, line: bytes, number: int, previous: str) -> Entry:
        try:
            record = json.loads(line.partition(b" ")[2])
            if record["format"] != FORMAT:
                raise self._error(f"entry {number} was changed, or written by another version of fedntcp")
            if (record["number"], record["previous"]) != (number, previous):
                raise self._error(f"an entry was changed, removed or moved at or just before line {number}")
            time = datetime.fromisoformat(record["time"])
            return Entry(number, time, record["event"], hashlib.sha256(line).hexdigest())
        except LedgerError:
            raise
        except (ValueError, KeyError, TypeError):
            raise self._error(f"entry {number} cannot be read") from None

    def _head(self) -> Head:
        return Head(len(self._entries), self._entries[-1].hash if self._entries else _START, self._since)

    def _signed_head(self, key: Ed25519PrivateKey | None = None) -> bytes:
        head = self._head()
        since = {"since": head.since} if head.since else {}
        return self._signed({"entries": head.entries, "last": head.last, **since}, key)

    def _signed(self, record: Mapping[str, Any], key: Ed25519PrivateKey | None = None) -> bytes:
        body = json.dumps({"format": FORMAT, **record}, allow_nan=False, separators=(",", ":")).encode()
        return (key or self._key).sign(body).hex().encode() + b" " + body

    def _error(self, problem: str) -> LedgerError:
        return LedgerError(
            f"{self.path}: the ledger fails verification: {problem}. The site sends nothing until it verifies. "
            "Keep the file as evidence, and restore the state folder from a backup."
        )
