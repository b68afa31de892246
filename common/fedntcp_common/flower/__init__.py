"""The one adapter to Flower. No module outside this package imports `flwr`.

Importing the package first switches off Flower's calls home, for this process and for those that it starts.
"""

import os
from importlib.metadata import version

from fedntcp_common.io.errors import InputError

FLOWER_VERSION = "1.42.0"

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"


def require_tested_version(installed: str) -> None:
    """The adapter uses parts of Flower that may change in any release."""
    if installed != FLOWER_VERSION:
        raise InputError(
            f"Flower {installed} is installed, but fedntcp works only with {FLOWER_VERSION}. "
            f"Run: pip install flwr=={FLOWER_VERSION}"
        )


require_tested_version(version("flwr"))
