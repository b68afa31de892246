"""A first site file, from the headers of a clinical table. Whatever is a guess is left as a comment."""

import json
import os
import tomllib
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from fedntcp_client.cohort.predictor_columns import metric_of
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.intake.tables.codes import is_not_known
from fedntcp_client.intake.tables.numbers import readings
from fedntcp_client.intake.tables.table import Table, read_table
from fedntcp_client.intake.tables.table_settings import normalised_name
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.settings import validate_settings
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.study.study_file import read_study
from fedntcp_common.variables.declarations import Predictor, Variable, normalised_code, predictor

_MOST_CODES = 12


def write_draft(site_file: Path, name: str, table_file: Path, id_header: str, study_file: Path | None) -> None:
    if site_file.exists():
        raise InputError(f"{site_file}: exists already. Give the draft another name, or leave out --table.")
    draft = _draft(site_file, name, table_file, id_header, read_study(study_file).needs if study_file else None)
    validate_settings({"state": "."} | tomllib.loads(draft), SiteFile, site_file)
    write_atomically(site_file, draft)


def _draft(site_file: Path, name: str, table_file: Path, id_header: str, needs: DataNeeds | None) -> str:
    """With `needs` it has an entry for each of a study's variables, and otherwise for each column."""
    try:
        table = read_table(table_file, id_header, allow_events=True)
    except InputError as error:
        hint = (
            " For this command, give the header of the patient IDs with --id-column." if id_header in str(error) else ""
        )
        raise InputError(f"{error}{hint}") from None
    headers = [own for own in table.header if own and normalised_name(own) != normalised_name(id_header)]
    lines = [
        "# A draft of this hospital's site file. Remove the # from each line that is right, and correct the rest.",
        "# Then run `fedntcp site check` with this file. Paths are relative to it.",
        "",
        f"name = {_quoted(name)}",
        f"clinical = {_quoted(Path(os.path.relpath(table_file, site_file.parent)).as_posix())}",
        '# images = "exports"  # a folder of DICOM-RT, NIfTI, NRRD or DVH exports',
        "",
        "# On the left is the study's name for a variable, and `header` is this table's.",
        "[columns]",
        f"patient_id = {_quoted(id_header)}",
    ]
    if needs is None:
        entries = [
            _entry(predictor(own.casefold().replace(" ", "_") if " " in own else own, "eqd2"), own, table)
            for own in headers
        ]
    else:
        wanted = {
            own.name: own
            for own in (*map(Predictor, needs.outcome_columns), *needs.criteria_predictors, *needs.predictors)
        }
        free = {normalised_name(own): own for own in headers}
        exact = {own: free.pop(normalised_name(own), None) for own in wanted}
        entries = [
            _entry(own, exact[own.name] or _nearest(own.name, free), table, needs.variables.get(own.name))
            for own in wanted.values()
        ]
    return "\n".join([*lines, *(line for entry in entries for line in ("", *(f"# {own}" for own in entry)))]) + "\n"


def _nearest(name: str, headers: dict[str, str]) -> str | None:
    name = normalised_name(name)
    near = get_close_matches(name, headers, 1, 0.7) or [own for own in headers if own.startswith(name)]
    return headers[near[0]] if near else None


def _entry(wanted: Predictor, header: str | None, table: Table, declared: Variable | None = None) -> Iterator[str]:
    if header is None:
        source = "It comes from the images, or from" if metric_of(wanted) else "No header looks like it. Name"
        yield f"{_quoted(wanted.name)}: {source} its column here."
    yield f"[columns.{_quoted(wanted.name)}]"
    yield f"header = {_quoted(header or '')}"
    if metric_of(wanted):
        yield 'dose = "physical"  # or "eqd2", with alpha_beta_gy'
    if declared and declared.unit:
        yield f"unit = {_quoted(declared.unit)}  # the study's; give this column's if it is another"
    cells = (
        Counter(cell.strip() for cell in table.cells(header))
        if header and table.header.count(header) == 1
        else Counter()
    )
    codes = sorted(code for code in cells if not is_not_known(code, among_numbers=False))
    levels = {normalised_code(level): level for level in (declared.levels if declared else None) or ()}
    # A column of names or dates has as many values as patients, and none of them belongs in this file.
    if 0 < len(codes) <= min(_MOST_CODES, len(table.ids) // 5) and (levels or not all(map(readings, codes))):
        pairs = (f"{_quoted(code)} = {_quoted(levels.get(normalised_code(code), ''))}" for code in codes)
        meanings = ", ".join(map(_quoted, levels.values())) or "the study's level or number"
        yield f"codes = {{ {', '.join(pairs)} }}  # for each, one of: {meanings}"


def _quoted(text: str) -> str:
    """A JSON string is a TOML string too, once the delete character is escaped."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
