"""`fedntcp explain`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def explain(
    model: Annotated[str, typer.Argument(metavar="MODEL_DIR", help="A saved network's folder.")],
    site: Annotated[Path, typer.Argument(metavar="SITE.toml", help="The site file.")],
    patients: Annotated[list[str], typer.Argument(metavar="PATIENT_ID...", help="As in the clinical table.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the pictures.")],
) -> None:
    """Draw a network's feature maps, and where a patient's risk comes from. Nothing leaves this machine."""
    from fedntcp.commands.console import console, progress_bars
    from fedntcp_client.pages.explaining import write_explanations

    with progress_bars() as bars:
        for path in write_explanations(model, site, patients, out, bars.bar("Reading images")):
            console.print(f"Wrote {path}.")
    console.print("The pictures show patients' data, so keep them inside the hospital.")
