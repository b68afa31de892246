"""`fedntcp new`: the ready studies and other files to start from."""

import re
import shutil
from pathlib import Path
from typing import Annotated

import typer

from fedntcp_common.io.errors import InputError, suggest

READY = Path(__file__).parents[1] / "ready"

app = typer.Typer()


def ready_files() -> dict[str, Path]:
    """By name. The Flower App is a folder."""
    paths = [*sorted(READY.glob("examples/*.toml")), *sorted(READY.glob("services/*")), READY / "flower-app"]
    return {path.stem: path for path in paths}


@app.command()
def new(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Without it, the files are listed.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write it [default: here].")] = None,
) -> None:
    """List or write a ready study, a site file, a service file or the Flower App."""
    files = ready_files()
    if name is None:
        for own, path in files.items():
            typer.echo(f"{own:<{max(map(len, files))}}  {_purpose(path)}")
        typer.echo("\nWrite one with: fedntcp new NAME --out FILE")
        return
    if (source := files.get(name.removesuffix(".toml").removesuffix(".service"))) is None:
        raise InputError(f"There is no ready file named '{name}'. {suggest(name, files)}")
    out = out / source.name if out and out.is_dir() and source.is_file() else out or Path(source.name)
    if out.exists():
        raise InputError(f"{out}: exists already. Choose another --out, or delete it.")
    out.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, out, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copyfile(source, out)
    typer.echo(f"Wrote {out}. Its comments say what to change.")
    for table in READY.glob("examples/*.csv") if source.is_file() else ():
        if f'"{table.name}"' in source.read_text("utf-8") and not out.with_name(table.name).exists():
            shutil.copyfile(table, out.with_name(table.name))
            typer.echo(f"Wrote {out.with_name(table.name)}, the simulated table that it names.")


def _purpose(path: Path) -> str:
    """The start of its opening comment."""
    text = (path / "pyproject.toml" if path.is_dir() else path).read_text("utf-8")
    return re.split(r"[.:?] ", " ".join(line.lstrip("# ") for line in text.splitlines()[:3]))[0] + "."
