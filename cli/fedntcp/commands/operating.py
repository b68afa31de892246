"""What the site's and the coordinator's commands share: consent by fingerprint, and running as a service."""

import logging
import signal
from typing import Annotated

import typer

from fedntcp.commands.terminal import LogFormatter
from fedntcp_common.io.errors import InputError

FingerprintOption = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="The fingerprint as its sender read it to you. It replaces the question."),
]
YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask.")]


def agree(question: str, agreed: bool, option: str = "--yes") -> None:
    """Raises InputError unless the user says yes, or has agreed beforehand."""
    try:
        agreed = agreed or typer.confirm(question)
    except typer.Abort:
        raise InputError(f"Nothing was changed. Where no one can answer, give {option}.") from None
    if not agreed:
        raise InputError("Nothing was changed.")


def confirm(question: str, fingerprint: str, typed: str | None) -> None:
    """Raises InputError unless the user says yes, or has given the right fingerprint."""
    if typed is None:
        agree(question, False, "--fingerprint")
    elif "".join(filter(str.isalnum, typed)).upper() != fingerprint.replace("-", ""):
        raise InputError(
            f"The file's fingerprint is {fingerprint}, not {typed}. Nothing was changed. "
            "Unless that is a typing error, the file is not the one that was sent."
        )


def run_as_a_service() -> None:
    """Log with times, and stop on SIGTERM as on Ctrl-C."""
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], force=True)
    for package in ("fedntcp_client", "fedntcp_server"):
        logging.getLogger(package).setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
