"""What a site keeps in memory between rounds, and lets go when it is idle."""

from collections.abc import Callable

from fedntcp_common.io.heap import trim_heap

_releases: list[Callable[[], None]] = []


def when_idle(release: Callable[[], None]) -> None:
    """For what a module keeps between rounds. The daemon need not import it, or torch, to let that go."""
    _releases.append(release)


def release_freed_memory() -> None:
    for release in _releases:
        release()
    trim_heap()
