"""`fedntcp predict` and `compare`."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fedntcp.commands import options
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.messages import one_short_line

if TYPE_CHECKING:
    from fedntcp_client.prediction.comparison import Comparison
    from fedntcp_client.prediction.predictions import Predictions

app = typer.Typer()

_SHOWN_REMARKS, _SHOWN_PATIENTS = 5, 5
_MODEL = "A saved model's folder or file, or a shipped model's name."
_Clinical = Annotated[Path | None, typer.Option(metavar="FILE", help="A table of clinical values, by patient_id.")]
_Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A predictor's value for every patient.")
]


@app.command()
def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL)],
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="A folder of exports, a site file, or a table.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CSV to write. Without it, the risks are printed.")
    ] = None,
    clinical: _Clinical = None,
    values: _Set = None,
    table_dose: Annotated[
        Literal["physical", "eqd2"] | None, typer.Option(help="What the table's dose metrics are, if it has any.")
    ] = None,
    plan: options.Plan = "",
    fractions: options.Fractions = None,
    patients: options.Patients = None,
    roi: options.Roi = None,
    cgy: options.Cgy = False,
    proton_rbe: options.ProtonRbe = None,
) -> None:
    """Give each patient's risk by a model. Nothing leaves this machine."""
    from fedntcp.commands.console import progress_bars
    from fedntcp_client.prediction import predictions
    from fedntcp_client.prediction.patient_data import Given, imaging_options

    imaging = imaging_options(patients, options.roi_names(roi), "cGy" if cgy else "Gy", proton_rbe, plan)
    given = Given([data] if data else [], clinical, _values(values), table_dose, fractions, imaging)
    with progress_bars() as bars:
        found = predictions.predict(model, given, bars.bar("Reading plans"))
    if out:
        predictions.write_predictions(found, out)
    _show_predictions(found, out)


@app.command()
def compare(
    data: Annotated[
        list[Path],
        typer.Argument(metavar="DATA...", help="A folder of exports or a site file, or a folder for each alternative."),
    ],
    model: Annotated[list[str], typer.Option("--model", metavar="MODEL", help=f"{_MODEL} Repeat it for several.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the CSV file and the page.")],
    plan: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[LABEL=]NAME",
            help="One alternative: a plan, or its phases joined by +. The others are compared with the first.",
        ),
    ] = None,
    plans: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of each patient's plans, with a column an alternative.")
    ] = None,
    clinical: _Clinical = None,
    values: _Set = None,
    fractions: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[LABEL=]N", help="The number of fractions where no plan gives it, or of one alternative."
        ),
    ] = None,
    whole_courses: Annotated[
        bool, typer.Option("--whole-courses", help="Each alternative is a whole course, though they look like phases.")
    ] = False,
    patients: options.Patients = None,
    roi: options.Roi = None,
    cgy: options.Cgy = False,
    proton_rbe: options.ProtonRbe = None,
) -> None:
    """Compare the risks of each patient's alternative plans. Nothing leaves this machine."""
    from fedntcp.commands.console import progress_bars
    from fedntcp_client.pages.plan_page import check_folder, write_comparison
    from fedntcp_client.prediction import comparison
    from fedntcp_client.prediction.alternatives import PlanRequest
    from fedntcp_client.prediction.patient_data import Given, imaging_options

    imaging = imaging_options(patients, options.roi_names(roi), "cGy" if cgy else "Gy", proton_rbe)
    counts = options.by_name("--fractions", (own if "=" in own else f"={own}" for own in fractions or ()))
    request = PlanRequest(options.by_name("--plan", plan), plans, counts, whole_courses)
    check_folder(out)
    with progress_bars() as bars:
        given = Given(data, clinical, _values(values), imaging=imaging)
        found = comparison.compare(model, given, request, bars.bar("Reading plans"))
        table, page = write_comparison(found, out, bars.bar("Drawing DVHs"))
    _show_comparison(found)
    typer.echo(f"Wrote {table} and {page}. They hold patients' data, so keep them inside the hospital.")
    if all(math.isnan(row.difference) for row in found.rows):
        raise InputError("No patient's plans could be compared. The lines above say why.")


def _values(pairs: list[str] | None) -> dict[str, str]:
    for pair in (own for own in pairs or () if "=" not in own):
        raise InputError(f"--set '{pair}': give the name and the value, as in --set age=63.")
    return options.by_name("--set", pairs)


def _show_predictions(found: "Predictions", out: Path | None) -> None:
    from fedntcp.commands.console import show_cohort
    from fedntcp_client.prediction.model_needs import dose_in_words, uses_dose
    from fedntcp_client.prediction.wording import risk_in_words
    from fedntcp_common.io.words import counted

    model, columns, patients = found.model, found.columns, found.columns["patient_id"]
    if found.data.has_site_file:
        show_cohort(found.data.site.name, found.cohort)
    else:
        typer.echo(f"{counted(len(patients), 'patient')}, {len(found.cohort.patient_ids)} with a {model.output}.")
        _show_remarks(zip(patients, columns["problems"], strict=True))
        _show_remarks(("Note", note) for note in (*found.data.notes, *found.cohort.notes))
    typer.echo(f"Endpoint: {model.full_endpoint}")
    if uses_dose(model):
        typer.echo(f"Doses: {dose_in_words(model)}.")
    if model.output == "score":
        typer.echo("The model comes from a case-control sample, so it gives scores that rank patients, not risks.")
    names = [name for name in columns if name.startswith(model.output) and not name.endswith(("_lower", "_upper"))]
    for row, patient in enumerate(patients if not out or len(patients) <= _SHOWN_PATIENTS else ()):
        for name in (own for own in names[1:] or names if not math.isnan(columns[own][row])):
            numbers = [columns[own][row] for own in (name, f"{name}_lower", f"{name}_upper") if own in columns]
            text = f"{numbers[0]:.3g}" if model.output == "score" else risk_in_words(*numbers, interval="95% CI ")
            _say(f"{patient}: {name.replace('_grade', ' of grade').replace('_', ' ')} {text}")
    for column, heading in (("imputed", "Scored with imputed values"), ("flags", "Scored outside the model's range")):
        if count := sum(map(bool, columns[column])):
            typer.echo(f"{heading}: {counted(count, 'patient')}.")
            _show_remarks(zip(patients, columns[column], strict=True))
    if out:
        typer.echo(f"Wrote {out}." + (" An excluded patient's value is empty." if found.cohort.exclusions else ""))


def _show_comparison(found: "Comparison") -> None:
    from fedntcp_client.prediction.wording import difference_in_words, risk_in_words, summaries

    for own in summaries(found.rows):
        if own.patients == 1:
            difference = difference_in_words(*own.rows[0].differences, interval="95% CI ")
        else:
            difference = f"{difference_in_words(own.mean)} in the mean of {own.patients} patients"
        risks = f"{found.labels[0]} {risk_in_words(own.first_risk)}, {own.plan} {risk_in_words(own.risk)}"
        _say(f"{own.title}: {risks}. Difference in percentage points: {difference}.")
    _show_remarks((row.patient_id, row.problems) for row in found.rows)
    _show_remarks((row.patient_id, row.flags) for row in found.rows)
    _show_remarks((row.patient_id, f"Imputed: {row.imputed}.") for row in found.rows if row.imputed)
    _show_remarks(("Note", note) for note in found.data.notes)


def _show_remarks(remarks: Iterable[Sequence[str]]) -> None:
    lines = list(dict.fromkeys(f"  {patient}: {text}" for patient, text in remarks if text))
    for line in lines[:_SHOWN_REMARKS]:
        _say(line)
    if len(lines) > _SHOWN_REMARKS:
        typer.echo(f"  ... and {len(lines) - _SHOWN_REMARKS} more.")


def _say(line: str) -> None:
    typer.echo(one_short_line(line))
