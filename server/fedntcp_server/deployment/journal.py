"""A study's replies, kept so that running it again asks the sites only for what is new."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from fedntcp_common.io.files import private_folder, write_atomically
from fedntcp_common.io.wire import digest
from fedntcp_common.protocol.rounds import round_digest
from fedntcp_server.federation.link import Link

FORMAT = 1
MAX_KEPT_BYTES = 2**18
"""Larger replies come from networks, whose training keeps checkpoints. Any other is repeated by its site."""


class Journal:
    """A link that answers from disk where it can: a study's requests are the same each time that it runs.

    The first round is always asked. Its replies name each site's approval, which all later requests repeat, so the
    answers under an earlier approval, perhaps of another cohort, are never mixed with new ones.

    A round is written while the next is under way, or when the study has ended well. So a refusal or a bad reply,
    which stops the study, is never kept. A crash can lose the last round or two; the sites then repeat their stored
    answers, free of charge.
    """

    def __init__(self, link: Link, folder: Path) -> None:
        self.rounds = 0
        self.replayed_rounds = 0
        self._link = link
        self._folder = private_folder(folder / f"replies-{FORMAT}")
        self._unwritten: dict[Path, bytes] = {}
        self._writer = ThreadPoolExecutor(max_workers=1)
        self._writing: Future[None] = self._writer.submit(_write, {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._writer.shutdown()
        if error is None:
            self._writing.result()
            _write(self._unwritten)

    def exchange(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        self.rounds += 1
        if self.rounds == 1:
            return self._link.exchange(payloads)
        self._writing.result()  # a full disk stops the study, and a slow one holds it back
        self._writing, self._unwritten = self._writer.submit(_write, self._unwritten), {}
        paths = self._paths(payloads)
        replies = {site: path.read_bytes() for site, path in paths.items() if path.exists()}
        if missing := {site: payload for site, payload in payloads.items() if site not in replies}:
            replies |= self._link.exchange(missing)
            self._unwritten = {paths[site]: replies[site] for site in missing if len(replies[site]) <= MAX_KEPT_BYTES}
        else:
            self.replayed_rounds += 1
        return {site: replies[site] for site in payloads}

    def _paths(self, payloads: Mapping[str, bytes]) -> dict[str, Path]:
        distinct = {id(payload): payload for payload in payloads.values()}
        digests = {key: round_digest(payload) for key, payload in distinct.items()}
        return {
            site: self._folder / digest(f"{digests[id(payload)]} {site}".encode()) for site, payload in payloads.items()
        }


def _write(replies: Mapping[Path, bytes]) -> None:
    for path, reply in replies.items():
        write_atomically(path, reply, private=True)
