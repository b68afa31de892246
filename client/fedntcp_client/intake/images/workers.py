"""Running a task for each patient in worker processes, so that a crash costs one patient.

The standard library's pools need a `__main__` guard in the user's script, and lose every pending job to one crash.
These workers are plain subprocesses that exchange lines of JSON, and that end when their input does.
"""

import gc
import importlib
import math
import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import to_json

from fedntcp_client.intake.exports.source_files import EXPENDABLE
from fedntcp_client.intake.exports.sources import Sources
from fedntcp_common.io.processes import start_module, take_output, usable_cores

RequestT = TypeVar("RequestT")
ResultT = TypeVar("ResultT")

_PATIENTS_WORTH_A_WORKER = 8
_MAX_WORKERS = 16


@dataclass(frozen=True)
class Failure:
    """Not a property of the patient's files as far as we know, so it is never cached."""

    cause: str


def map_patients(
    task: Callable[[RequestT, Sources], ResultT], request: RequestT, patients: Sequence[Sources]
) -> Generator[ResultT | Failure, None, None]:
    """Results in the patients' order. A few patients are done in this process, which is quicker than starting one."""
    count = len(patients)
    if count <= _PATIENTS_WORTH_A_WORKER:
        for sources in patients:
            with _thread_pools().limit(limits=1):  # the matrices are small, and further threads only spin
                result = _attempt(task, request, sources)
            yield result
        return
    worthwhile = math.ceil(count / _PATIENTS_WORTH_A_WORKER)
    workers = [_Worker(task, request) for _ in range(min(usable_cores(), worthwhile, _MAX_WORKERS))]
    idle: SimpleQueue[_Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)
    results: TypeAdapter[ResultT | Failure] = TypeAdapter(get_type_hints(task)["return"] | Failure)

    def run(sources: Sources) -> ResultT | Failure:
        worker = idle.get()
        try:
            return results.validate_json(worker.ask(sources))
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(len(workers))
    try:
        pending: deque[Future[ResultT | Failure]] = deque()
        for sources in patients:
            pending.append(threads.submit(run, sources))
            if len(pending) > 8 * len(workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.stop()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _Worker:
    def __init__(self, task: Callable[..., object], request: object) -> None:
        self._task = task.__module__, task.__name__
        self._request = to_json(request)
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, sources: Sources) -> bytes:
        if self._process is None:
            self._process = start_module(__name__, *self._task)
            self._exchange(self._request)
        if answer := self._exchange(to_json(sources)):
            return answer
        self.stop()
        return to_json(Failure("The process that read these files crashed or ran out of memory. Run again to retry."))

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            with suppress(OSError), self._process:
                pass
            self._process = None

    def _exchange(self, line: bytes) -> bytes:
        """Empty if the process has died."""
        assert self._process and self._process.stdin and self._process.stdout
        with suppress(OSError):
            self._process.stdin.write(line + b"\n")
            self._process.stdin.flush()
        answer = self._process.stdout.readline()
        return answer if answer.endswith(b"\n") else b""


def _attempt(task: Callable[[RequestT, Sources], ResultT], request: RequestT, sources: Sources) -> ResultT | Failure:
    try:
        return task(request, sources)
    except OSError as error:
        return Failure(f"The file {error.filename!a} cannot be read ({error.strerror}).")
    except Exception as error:  # one patient's files, however odd, must not stop the rest
        return Failure(f"These files could not be processed ({error!a}).")


def _serve(module: str, name: str) -> None:
    os.environ[EXPENDABLE] = "1"
    answers = take_output()
    task: Any = getattr(importlib.import_module(module), name)
    request = TypeAdapter(get_type_hints(task)["request"]).validate_json(sys.stdin.buffer.readline())
    sources = TypeAdapter(Sources)
    answer = b""
    while True:
        answers.write(answer + b"\n")
        answers.flush()
        if not (line := sys.stdin.buffer.readline()):
            return
        answer = to_json(_attempt(task, request, sources.validate_json(line)))
        gc.collect()  # a patient's files and arrays sit in reference cycles
        gc.freeze()  # what survives is here to stay, and the next collection can skip it


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        _serve(*sys.argv[1:])
