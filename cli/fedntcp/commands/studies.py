"""`fedntcp simulate`, `demo`, `synthetic`, `report` and `models`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedntcp.commands import predict

if TYPE_CHECKING:
    from fedntcp.commands.console import Bars

app = typer.Typer()
app.add_typer(predict.app)

_WRITING = "Writing synthetic hospitals as DICOM-RT"


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the data, the study and its results.")] = Path(
        "fedntcp-demo"
    ),
) -> None:
    """Make synthetic hospitals and run a study on them."""
    from fedntcp.commands.console import console, progress_bars
    from fedntcp.synthetic.demo import write_demo

    with progress_bars() as bars:
        study, sites = write_demo(out, bars.bar(_WRITING), with_ct=False)
        _simulate(study, sites, out / "results", bars)
    console.print(f"To start your own study, copy {study} and {sites[0]}.")


@app.command()
def synthetic(out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the hospitals.")]) -> None:
    """Make the demo's hospitals with CTs, to rehearse any study on."""
    from fedntcp.commands.console import console, progress_bars
    from fedntcp.synthetic.demo import write_demo

    with progress_bars() as bars:
        _, sites = write_demo(out, bars.bar(_WRITING), with_ct=True)
    console.print(f"Site files: {' '.join(map(str, sites))}")
    console.print(f"{out / 'README.txt'} says how the outcomes were drawn.")


@app.command()
def simulate(
    study: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")],
    sites: Annotated[list[Path], typer.Argument(metavar="SITE.toml...", help="One site file for each hospital.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for results.json, report.html and models/.")],
) -> None:
    """Run a study over several sites on this machine."""
    from fedntcp.commands.console import progress_bars

    with progress_bars() as bars:
        _simulate(study, sites, out, bars)


def _simulate(study: Path, sites: list[Path], out: Path, bars: "Bars") -> None:
    from fedntcp.api import simulation
    from fedntcp.commands.console import console, show_cohort, show_results

    observer = simulation.Observer(lambda site: bars.bar(f"Reading {site}"), show_cohort, bars.on_round, console.print)
    show_results(simulation.simulate(study, sites, out, observer), out)


@app.command()
def report(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="A results.json, or the folder that holds it.")],
    all_figures: Annotated[
        bool, typer.Option("--all-figures", help="Draw every figure of the supplement too, as SVG, PDF and PNG.")
    ] = False,
) -> None:
    """Rebuild the report, tables and figures from results.json."""
    from fedntcp_server.outputs.results_folder import read_results
    from fedntcp_server.report import write_report

    folder = results if results.is_dir() else results.parent
    write_report(read_results(results), folder, figures="all" if all_figures else "usual")
    typer.echo(f"Report: {folder / 'report.html'}")


@app.command()
def models(
    name: Annotated[str | None, typer.Argument(help="Print this model's file, to read or to copy and edit.")] = None,
) -> None:
    """List the published models that ship with fedntcp."""
    from fedntcp_common.io.errors import InputError, suggest
    from fedntcp_common.models.model_file import read_model
    from fedntcp_common.models.published import shipped_models

    shipped = shipped_models()
    if name is None:
        for known, path in shipped.items():
            model = read_model(path)
            typer.echo(f"{known}\n    {model.title}\n    {model.evidence.partition('. ')[0]}.")
    elif name in shipped:
        typer.echo(shipped[name].read_text(encoding="utf-8"), nl=False)
    else:
        raise InputError(f"No shipped model is named '{name}'. {suggest(name, shipped)}")
