"""Counts, names and settings as they stand in a sentence."""

from collections.abc import Sequence

from fedntcp_common.io.lists import listed


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def quoted(name: str) -> str:
    """A model's name is often a plain word, which would get lost in a sentence."""
    return f"“{name}”"


def setting(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def options(name: str, values: Sequence[float | str]) -> str:
    """'depth 2, 4 or 8'."""
    return f"{name} {listed(map(setting, values), 'or')}"
