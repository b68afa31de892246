"""Train and externally validate radiotherapy toxicity (NTCP) models across hospitals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError

if TYPE_CHECKING:
    from fedntcp.api.feature_table import extract, standard_name
    from fedntcp.api.prediction import compare_plans, predict
    from fedntcp.api.results import load_results
    from fedntcp.api.simulation import simulate

_LAZY = {
    "compare_plans": "fedntcp.api.prediction",
    "load_results": "fedntcp.api.results",
    "predict": "fedntcp.api.prediction",
    "extract": "fedntcp.api.feature_table",
    "simulate": "fedntcp.api.simulation",
    "standard_name": "fedntcp.api.feature_table",
}
"""Imported on first use, so that the command starts at once."""

__all__ = [
    "InputError",
    "__version__",
    "compare_plans",
    "extract",
    "load_results",
    "predict",
    "simulate",
    "standard_name",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fedntcp' has no attribute '{name}'")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    """So that a notebook's completion offers the lazy names."""
    return __all__
