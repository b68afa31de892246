"""How long work reports its progress, without knowing how it is shown."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Called with the number done and the total."""
