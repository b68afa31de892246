"""`fedntcp extract`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from fedntcp.commands import options
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.progress import Progress

app = typer.Typer()

_SHOWN_PROBLEMS = 5


@app.command()
def extract(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="DICOM-RT, NIfTI, NRRD or DVH files or folders.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV to write, with one row a patient.")],
    structure: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A TG-263 name or an ROI's exact name. Default: the head-and-neck organs."),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Such as Dmean, D30, D2cc, V20, V20cc, gEUD8 or cluster1_10; or the sets dvh and clusters.",
        ),
    ] = None,
    physical: Annotated[bool, typer.Option("--physical", help="Physical dose in place of EQD2.")] = False,
    fractions: options.Fractions = None,
    patients: options.Patients = None,
    plan: options.Plan = "",
    roi: options.Roi = None,
    cgy: options.Cgy = False,
    proton_dose: Annotated[
        Literal["rbe", "physical"], typer.Option(help="The dose of protons and ions: in Gy(RBE), or physical.")
    ] = "rbe",
    proton_rbe: options.ProtonRbe = None,
    contours: Annotated[
        Path | None,
        typer.Option(metavar="MODEL_DIR", help="A segmentation model, to draw the organs that are missing."),
    ] = None,
    replace_contours: Annotated[
        bool, typer.Option("--replace-contours", help="That model draws all its organs, in place of the export's own.")
    ] = False,
    cache: Annotated[bool, typer.Option(help="Keep results for the next run, in .fedntcp-cache beside --out.")] = True,
) -> None:
    """Compute DVH metrics and dose clusters from planning data."""
    from fedntcp_client.intake.cached_table import feature_table
    from fedntcp_client.intake.feature_table import TableRequest
    from fedntcp_common.io.files import write_atomically
    from fedntcp_common.io.spreadsheet import to_csv

    _refuse_to_overwrite(out, patients)
    request = TableRequest(
        paths=paths,
        structures=structure or [],
        metrics=metric or [],
        physical=physical,
        fractions=fractions,
        patients=patients,
        roi_names=options.roi_names(roi),
        dose_unit="cGy" if cgy else "Gy",
        proton_dose=proton_dose,
        proton_rbe=proton_rbe,
        contours=contours,
        replace_contours=replace_contours,
        plan=plan,
    )
    with _progress_bar() as progress:
        table = feature_table(request, out.parent / ".fedntcp-cache" if cache else None, progress, out)
    write_atomically(out, to_csv(table.header, table.rows()))

    troubled = [(name, text) for name, text in zip(table.patient_ids, table.remarks["problems"], strict=True) if text]
    for patient, text in troubled[:_SHOWN_PROBLEMS]:
        typer.echo("".join(c if c.isprintable() else "?" for c in f"{patient}: {text}"), err=True)
    for omission in table.omissions:
        typer.echo(omission, err=True)
    count = len(table.patient_ids)
    typer.echo(
        f"Wrote {out}: {count} {'patient' if count == 1 else 'patients'}, {'physical dose' if physical else 'EQD2'}."
        + (f" {len(troubled)} with empty values; the problems column says why." if troubled else "")
    )


def _refuse_to_overwrite(out: Path, patients: Path | None) -> None:
    """An earlier table of features may be replaced, but not a clinical table or an image."""
    if out.exists() and not out.is_file():
        raise InputError(f"{out}: is a folder or a device. Give --out a file name, such as features.csv.")
    if out.suffix.lower() in (".xlsx", ".xls", ".dcm", ".nii", ".gz", ".nrrd"):
        raise InputError(f"{out}: the features are written as CSV. Give --out a name that ends in .csv.")
    if out.is_file():
        with out.open("rb") as file:
            header = file.readline(2**20).strip()
        is_a_table_of_patients = b"patient_id" in header.lower() and not header.rstrip(b'"').endswith(b"problems")
        if is_a_table_of_patients or (patients and patients.exists() and out.samefile(patients)):
            raise InputError(f"{out}: holds a table that `fedntcp extract` did not write. Choose another --out.")


@contextmanager
def _progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as display:
        task = display.add_task("Finding files", total=None)
        yield lambda done, total: display.update(task, description="Extracting", completed=done, total=total)
