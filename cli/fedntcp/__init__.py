"""Train and externally validate radiotherapy toxicity (NTCP) models across hospitals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError

if TYPE_CHECKING:
    from fedntcp.api.feature_table import extract
    from fedntcp.api.simulation import simulate
    from fedntcp_common.dosimetry.roi_names import standard_name

_LAZY = {
    "extract": "fedntcp.api.feature_table",
    "simulate": "fedntcp.api.simulation",
    "standard_name": "fedntcp_common.dosimetry.roi_names",
}
"""Imported on first use, so that the command starts at once."""

__all__ = ["InputError", "__version__", "extract", "simulate", "standard_name"]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fedntcp' has no attribute '{name}'")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    """So that a notebook's completion offers the lazy names."""
    return __all__
