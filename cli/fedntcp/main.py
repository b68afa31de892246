"""The `fedntcp` command."""

import gc
import io
import os
import sys
from typing import Annotated, NoReturn

import typer
import typer.core

from fedntcp.commands import explain, extract, new, server, site, studies, terminal
from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import describe_os_error
from fedntcp_common.io.messages import one_short_line

typer.echo = terminal.echo  # type: ignore[assignment]  # so that no command can pass on an escape code
typer.core.HAS_RICH = False  # else plain help is escaped for Rich, and reads \[default: ...]

app = typer.Typer(
    help="Train and externally validate radiotherapy toxicity (NTCP) models across hospitals.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks print local variables, which can hold patient data
    rich_markup_mode=None,
)
app.add_typer(studies.app)
app.add_typer(new.app)
app.add_typer(explain.app)
app.add_typer(extract.app)
app.add_typer(site.app, name="site")
app.add_typer(server.app, name="server")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fedntcp {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(100_000)  # a round holds many small objects, and collecting as often as usual costs an eighth
    if "OMP_WAIT_POLICY" not in os.environ:  # beside a busy program, torch's idle threads would hold up its others
        os.environ.setdefault("GOMP_SPINCOUNT", "500")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows log file has no α or β
        sys.stdout.reconfigure(errors="backslashreplace")
    terminal.guard_warnings()
    try:
        app()
    except InputError as error:
        _fail(str(error))
    except MemoryError:
        _fail("out of memory. Close other programs, or use a computer with more.")
    except OSError as error:
        _fail(describe_os_error(error))
    except Exception:
        terminal.print_traceback()
        sys.exit(1)
    finally:
        gc.freeze()  # Python's last collection, over all that was imported, would take up to a second


def _fail(problem: str) -> NoReturn:
    sys.exit(f"Error: {one_short_line(problem)}")
