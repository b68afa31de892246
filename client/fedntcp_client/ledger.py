"""The site's record of what it agreed to and what it sent: append-only, hash-chained and signed.

Each line is `<signature in hex> <JSON>`, and its JSON holds the SHA-256 of the line before. A chain cannot show that
its own end was cut off, so a signed head file beside it holds the number of lines and the hash of the last.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from filelock import FileLock

from fedntcp_common.errors import InputError
from fedntcp_common.files import private_folder, write_atomically

FORMAT = 1
_HEAD_BYTES = 256  # fixed, and within one disk sector, so that overwriting it in place is atomic
_START = "0" * 64


class LedgerError(InputError):
    """The ledger is not as the site wrote it."""


@dataclass(frozen=True)
class Entry:
    number: int
    """From 1."""
    time: datetime
    event: dict[str, Any]
    hash: str


class Ledger:
    """Safe to use from several threads and processes at once."""

    def __init__(self, path: Path, signing_key: Ed25519PrivateKey) -> None:
        private_folder(path.parent)
        self.path = path
        self._head_path = path.with_suffix(".head")
        self._key = signing_key
        self._lock = FileLock(path.with_suffix(".lock"))
        self._count, self._bytes, self._last_hash = 0, 0, _START
        self._verified_stamp: tuple[int, ...] | None = None

    def append(self, event: Mapping[str, Any]) -> None:
        """Add an event of JSON values. It is on disk when this returns."""
        with self._lock:
            if self._stamp() != self._verified_stamp:  # someone else has written
                self._verify()
            if not self._count:
                write_atomically(self._head_path, self._head(), private=True)
                write_atomically(self.path, b"", private=True)
            time = datetime.now(UTC).isoformat(timespec="milliseconds")
            line = self._signed({"number": self._count + 1, "time": time, "previous": self._last_hash, "event": event})
            with self.path.open("r+b") as file:
                file.seek(self._bytes)
                file.write(line + b"\n")
                file.truncate()  # what a crash left of an entry; nothing was sent on the strength of it
                os.fsync(file.fileno())
            self._count, self._bytes, self._last_hash = self._count + 1, self._bytes + len(line) + 1, _hash(line)
            with self._head_path.open("r+b") as file:  # may lag after a power cut, but is never ahead
                file.write(self._head())
            self._verified_stamp = self._stamp()

    def entries(self) -> list[Entry]:
        """Read and verify the whole ledger."""
        with self._lock:
            return self._verify()

    def _verify(self) -> list[Entry]:
        self._verified_stamp = None
        content = self.path.read_bytes() if self.path.exists() else b""
        *lines, unfinished = content.split(b"\n")
        entries: list[Entry] = []
        last_hash = _START
        for line in lines:
            entries.append(self._parsed(line, len(entries) + 1, last_hash))
            last_hash = entries[-1].hash
        # Each line holds the hash of the one before, so the last signature vouches for them all.
        if lines and not self._is_signed(lines[-1]):
            raise self._error(f"entry {len(entries)} does not carry this site's signature")
        self._check_head(entries)
        self._count, self._bytes, self._last_hash = len(entries), len(content) - len(unfinished), last_hash
        self._verified_stamp = self._stamp()
        return entries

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
            return Entry(number, time, record["event"], _hash(line))
        except LedgerError:
            raise
        except (ValueError, KeyError, TypeError):
            raise self._error(f"entry {number} cannot be read") from None

    def _check_head(self, entries: list[Entry]) -> None:
        if not entries and not self._head_path.exists():
            return
        line = self._head_path.read_bytes().rstrip() if self._head_path.exists() else b""
        if not self._is_signed(line):
            raise self._error(f"{self._head_path.name}, which records its length, is missing or was changed")
        head = json.loads(line.partition(b" ")[2])
        if "entries" not in head:  # a line of the ledger is signed too
            raise self._error(f"{self._head_path.name}, which records its length, was changed")
        if head["entries"] > len(entries):
            raise self._error(f"its end has been cut off ({len(entries)} of {head['entries']} entries are left)")
        if head["entries"] and entries[head["entries"] - 1].hash != head["last"]:
            raise self._error(f"entry {head['entries']} was changed")

    def _head(self) -> bytes:
        return self._signed({"entries": self._count, "last": self._last_hash}).ljust(_HEAD_BYTES)

    def _signed(self, record: Mapping[str, Any]) -> bytes:
        body = json.dumps({"format": FORMAT, **record}, allow_nan=False, separators=(",", ":")).encode()
        return self._key.sign(body).hex().encode() + b" " + body

    def _is_signed(self, line: bytes) -> bool:
        signature, _, body = line.partition(b" ")
        try:
            self._key.public_key().verify(bytes.fromhex(signature.decode()), body)
        except (InvalidSignature, ValueError):
            return False
        return True

    def _error(self, problem: str) -> LedgerError:
        return LedgerError(
            f"{self.path}: the ledger fails verification: {problem}. The site sends nothing until it verifies. "
            "Keep the file as evidence, and restore the state folder from a backup."
        )


def _hash(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()
