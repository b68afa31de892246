"""Sharing the sites of a large simulation among the processor's cores.

The standard library's pools need a `__main__` guard in the user's script, so these are plain subprocesses. Each reads
its sites' approvals from their state folders, as a daemon does.
"""

import gc
import logging
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

import numpy as np

from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.gate.gate import Gate
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.processes import start_module, take_output, usable_cores
from fedntcp_common.io.wire import Array, Message, decode, encode
from fedntcp_server.federation.link import Link, in_process_link

_SITES_WORTH_A_PROCESS = 10
_MAX_PROCESSES = 8
_LENGTH_BYTES = 8

M = TypeVar("M", bound=Message)


class SiteFolders(Message):
    """Each site's file, and the folder of its records."""

    paths: dict[str, tuple[Path, Path]]


class _Payloads(Message):
    distinct: tuple[Array, ...]
    of_site: dict[str, int]

    @classmethod
    def of(cls, payloads: Mapping[str, bytes]) -> "_Payloads":
        places: dict[bytes, int] = {}
        of_site = {site: places.setdefault(payload, len(places)) for site, payload in payloads.items()}
        return cls(distinct=tuple(np.frombuffer(payload, np.uint8) for payload in places), of_site=of_site)

    def by_site(self) -> dict[str, bytes]:
        distinct = [payload.tobytes() for payload in self.distinct]
        return {site: distinct[place] for site, place in self.of_site.items()}


class SharedLink:
    """The other processes answer for their sites while this one answers for the rest."""

    def __init__(self, own: Link, others: Mapping["subprocess.Popen[bytes]", SiteFolders]) -> None:
        self._own, self._others = own, others

    def exchange(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        left = dict(payloads)
        try:
            for process, sites in self._others.items():
                _write(process.stdin, _Payloads.of({site: left.pop(site) for site in sites.paths if site in left}))
            replies = self._own.exchange(left)
            for process in self._others:
                replies |= _read(process.stdout, _Payloads).by_site()
        except (EOFError, BrokenPipeError):
            raise InputError("A process that simulates some of the sites crashed or ran out of memory.") from None
        return {site: replies[site] for site in payloads}


@contextmanager
def other_processes(sites: SiteFolders) -> Iterator[dict["subprocess.Popen[bytes]", SiteFolders]]:
    """Each with its share of the sites. The first share is left to this process."""
    count = min(usable_cores(), len(sites.paths) // _SITES_WORTH_A_PROCESS, _MAX_PROCESSES)
    shares = {}
    with ExitStack() as ending:
        for first in range(1, count):
            process = start_module(__name__)
            ending.enter_context(suppress(BrokenPipeError))
            ending.enter_context(process)
            ending.callback(process.kill)
            shares[process] = SiteFolders(paths=dict(list(sites.paths.items())[first::count]))
            _write(process.stdin, shares[process])
        yield shares


def _write(pipe: IO[bytes] | None, message: Message) -> None:
    assert pipe
    payload = encode(message)
    pipe.writelines([len(payload).to_bytes(_LENGTH_BYTES), payload])
    pipe.flush()


def _read(pipe: IO[bytes] | None, schema: type[M]) -> M:
    assert pipe
    length = int.from_bytes(pipe.read(_LENGTH_BYTES))
    if not 0 < length == len(payload := pipe.read(length)):
        raise EOFError
    return decode(payload, schema)


def _serve() -> None:
    gc.set_threshold(100_000)
    logging.disable(logging.WARNING)  # the first process has read the same files, and has warned
    replies = take_output()
    sites = _read(sys.stdin.buffer, SiteFolders).paths
    requests = _read(sys.stdin.buffer, _Payloads)  # by now they have approved
    link = in_process_link({name: Gate(Approvals(*paths, False)).handle for name, paths in sites.items()})
    while True:
        _write(replies, _Payloads.of(link.exchange(requests.by_site())))
        requests = _read(sys.stdin.buffer, _Payloads)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError, EOFError):
        _serve()
