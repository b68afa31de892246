"""The `fedntcp` command."""

import sys

import typer

from fedntcp_common.errors import InputError

app = typer.Typer(
    help="Train and externally validate radiotherapy toxicity (NTCP) models across hospitals.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks print local variables, which can hold patient data
    rich_markup_mode=None,
)


def main() -> None:
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
