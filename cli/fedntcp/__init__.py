"""Train and externally validate radiotherapy toxicity (NTCP) models across hospitals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedntcp_common import __version__
from fedntcp_common.errors import InputError

if TYPE_CHECKING:
    from fedntcp.simulation import simulate

_LAZY = {"simulate": "fedntcp.simulation"}
"""Imported on first use, so that the command starts at once."""

__all__ = ["InputError", "__version__", "simulate"]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fedntcp' has no attribute '{name}'")
    return getattr(import_module(_LAZY[name]), name)
