"""MONAI asks for the user's name as it is imported, and a container's user often has only a number."""

import getpass
import os


def ensure_user_name() -> None:
    """Torch names its temporary folders after the user, so each number gets a name of its own."""
    try:
        getpass.getuser()
    except (KeyError, OSError):  # OSError from Python 3.13 on
        os.environ["LOGNAME"] = f"uid{os.getuid()}"
