"""Every reply of a study, kept so that running it again asks the sites only for what is new."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from fedntcp_common.files import private_folder, write_atomically
from fedntcp_common.protocol.rounds import refusal_in
from fedntcp_server.link import Link

FORMAT = 1


class Journal:
    """A link that answers from disk where it can: a study's requests are the same each time that it runs.

    The first round is always asked. Its replies name each site's approval, which all later requests repeat, so the
    answers under an earlier approval, perhaps of another cohort, are never mixed with new ones.

    Replies are written while the next round is under way. A crash can lose that one round, which the sites then
    answer again with the same bytes, free of charge.
    """

    def __init__(self, link: Link, folder: Path) -> None:
        self._link = link
        self._folder = private_folder(folder / f"replies-{FORMAT}")
        self._writer = ThreadPoolExecutor(max_workers=1)
        self._writing: Future[None] | None = None
        self.rounds = 0
        self.replayed_rounds = 0

    def exchange(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        replies = self._through_journal(payloads) if self.rounds else self._link.exchange(payloads)
        self.rounds += 1
        return replies

    def close(self) -> None:
        self._finish_writing()
        self._writer.shutdown()

    def _through_journal(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        distinct = {id(payload): payload for payload in payloads.values()}
        digests = {key: hashlib.sha256(payload).digest() for key, payload in distinct.items()}
        paths = {
            site: self._folder / hashlib.sha256(digests[id(payload)] + site.encode()).hexdigest()
            for site, payload in payloads.items()
        }
        replies = {site: path.read_bytes() for site, path in paths.items() if path.exists()}
        if missing := {site: payload for site, payload in payloads.items() if site not in replies}:
            new = self._link.exchange(missing)
            self._finish_writing()
            kept = {paths[site]: reply for site, reply in new.items() if refusal_in(reply) is None}
            self._writing = self._writer.submit(_write, kept)
            replies |= new
        else:
            self.replayed_rounds += 1
        return {site: replies[site] for site in payloads}

    def _finish_writing(self) -> None:
        if self._writing is not None:
            self._writing.result()


def _write(replies: Mapping[Path, bytes]) -> None:
    for path, reply in replies.items():
        write_atomically(path, reply, private=True)
