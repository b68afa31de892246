"""Lets algorithms that are each written for one fit share their rounds.

They are coroutines that `await` the federation. `together` advances several until each waits for an answer, and
passes all their requests on as one batch. There is no event loop, so the batches are the same in every run.
"""

import types
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping
from typing import Any, TypeVar

from fedntcp_common.protocol.requests.base import Request

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
K = TypeVar("K")
Task = Coroutine[Any, Any, T]
_Batch = list[Request[Any]]


@types.coroutine
def ask(request: Request[Any]) -> Generator[_Batch, list[Any], Any]:
    return (yield [request])[0]


@types.coroutine
def _interleave(tasks: list[Task[T]]) -> Generator[_Batch, list[Any], list[T]]:
    results: dict[int, T] = {}
    inbox: dict[int, list[Any] | None] = dict.fromkeys(range(len(tasks)))
    try:
        while True:
            waiting: dict[int, _Batch] = {}
            failures = []
            for index, answers in inbox.items():
                try:
                    waiting[index] = tasks[index].send(answers)
                except StopIteration as finished:
                    results[index] = finished.value
                except Exception as failure:  # the others still start, since a task that never did cannot be closed
                    failures.append(failure)
            if failures:
                raise failures[0]
            if not waiting:
                return [results[index] for index in range(len(tasks))]
            replies = iter((yield [request for batch in waiting.values() for request in batch]))
            inbox = {index: [next(replies) for _ in batch] for index, batch in waiting.items()}
    finally:
        for task in tasks:
            task.close()


async def together(tasks: Iterable[Task[T]]) -> list[T]:
    return await _interleave(list(tasks))


async def by_key(tasks: Mapping[K, Task[T]]) -> dict[K, T]:
    return dict(zip(tasks, await together(tasks.values()), strict=True))


async def both(first: Task[A], second: Task[B]) -> tuple[A, B]:
    results: list[Any] = await together([first, second])
    return results[0], results[1]


def drive(task: Task[T], exchange: Callable[[_Batch], list[Any]]) -> T:
    """Run a task to its end, with one call of `exchange` for each round."""
    answers = None
    try:
        while True:
            answers = exchange(task.send(answers))
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        task.close()
