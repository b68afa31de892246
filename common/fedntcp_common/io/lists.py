"""Lists of names in a sentence."""

from collections.abc import Iterable

from fedntcp_common.io.cluster_runs import with_cluster_runs

_MAX_LISTED = 8


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    """'a, b and c'."""
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def some(names: Iterable[str]) -> str:
    """Like `listed`, but a long list is cut short."""
    names = with_cluster_runs(names)
    return listed(
        names if len(names) <= _MAX_LISTED + 1 else [*names[:_MAX_LISTED], f"{len(names) - _MAX_LISTED} more"]
    )
