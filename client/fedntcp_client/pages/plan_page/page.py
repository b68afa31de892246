"""Writes the comparison's two files."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedntcp_client.pages.plan_page.charts import COLOURS, DASHES, Charts
from fedntcp_client.prediction.comparison import Comparison, PatientPlan, Row
from fedntcp_client.prediction.model_needs import depends_on_dose, dose_in_words, unit_of
from fedntcp_client.prediction.predictions import refuse_to_overwrite
from fedntcp_client.prediction.wording import difference_in_words, risk_in_words, summaries
from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import private_folder, write_atomically
from fedntcp_common.io.progress import Progress
from fedntcp_common.io.spreadsheet import to_csv
from fedntcp_common.variables.terms import levels_of

_TABLE, _PAGE = "plan_comparison.csv", "plan_comparison.html"
_MOST_DRAWN, _MOST_VALUES = 300, 30


def check_folder(out: Path) -> None:
    if out.is_file() or (not out.exists() and out.suffix.lower() in (".csv", ".html", ".xlsx")):
        raise InputError(f"{out}: give --out a folder, which will hold {_TABLE} and {_PAGE}.")
    refuse_to_overwrite(out / _TABLE, (b"patient_id,model,plan,",))
    refuse_to_overwrite(out / _PAGE, (b"<!doctype html><html lang=en class=plan-comparison>",))


@dataclass(frozen=True)
class _Patient:
    patient_id: str
    plans: dict[str, PatientPlan]
    rows: dict[str, dict[str, Row]]
    """By title and label."""
    values: dict[str, dict[str, str]]
    """By predictor and label."""
    remarks: dict[str, list[str]]
    """Each with the labels that it is about."""
    dvhs: dict[str, str]


def write_comparison(comparison: Comparison, out: Path, progress: Progress | None = None) -> tuple[Path, Path]:
    write_atomically(private_folder(out) / _TABLE, to_csv(Row._fields, comparison.rows), private=True)
    templates = Environment(
        loader=PackageLoader("fedntcp_client.pages.plan_page", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    charts = Charts()
    page = templates.get_template("page.html").render(
        comparison=comparison,
        labels=comparison.labels,
        patients=list(_patients(comparison, charts, progress)),
        summaries=summaries(comparison.rows),
        charts=charts,
        colours=COLOURS,
        dashes=DASHES,
        most_drawn=_MOST_DRAWN,
        now=datetime.now().astimezone(),
        version=__version__,
        isnan=math.isnan,
        all=all,
        dose_in_words=dose_in_words,
        risk_in_words=risk_in_words,
        difference_in_words=difference_in_words,
    )
    write_atomically(out / _PAGE, page, private=True)
    return out / _TABLE, out / _PAGE


def _patients(comparison: Comparison, charts: Charts, progress: Progress | None) -> Iterator[_Patient]:
    rows = {patient: list(own) for patient, own in groupby(comparison.rows, lambda row: row.patient_id)}
    for number, (patient, own) in enumerate(groupby(comparison.plans, lambda plan: plan.patient_id), 1):
        plans = {plan.alternative.label: plan for plan in own}
        by_title: dict[str, dict[str, Row]] = {}
        remarks: dict[str, dict[str, None]] = {}
        for row in rows[patient]:
            by_title.setdefault(row.title, {})[row.plan] = row
            for remark in filter(None, (row.problems, row.flags, row.imputed and f"Imputed: {row.imputed}.")):
                remarks.setdefault(remark, {})[row.plan] = None
        about = {text: [] if len(labels) == len(plans) else list(labels) for text, labels in remarks.items()}
        dvhs = _dvhs(plans, comparison.labels, charts) if number <= _MOST_DRAWN else {}
        yield _Patient(patient, plans, by_title, _values(plans, comparison), about, dvhs)
        if progress:
            progress(number, len(rows))


def _values(plans: dict[str, PatientPlan], comparison: Comparison) -> dict[str, dict[str, str]]:
    values: dict[str, dict[str, str]] = {}
    for label, plan in plans.items():
        for (name, predictor), value in sorted(plan.values.items(), key=lambda item: not item[0][1].dose):
            model = comparison.models[name]
            title = f"{predictor.name} ({dose_in_words(model)})" if depends_on_dose(predictor) else predictor.name
            if math.isnan(value):
                shown = "not known"
            elif levels := levels_of(predictor.name, model.variables):
                shown = levels[int(value)]
            else:
                unit = unit_of(model, predictor)
                shown = f"{value:{'.1f' if unit == 'Gy' else '.4g'}} {unit}".strip()
            values.setdefault(title, {})[label] = shown
    return values if len(values) <= _MOST_VALUES else {}


def _dvhs(plans: dict[str, PatientPlan], labels: list[str], charts: Charts) -> dict[str, str]:
    """On one scale of dose."""
    highest_gy = max((dvh.dose_gy[-1] for plan in plans.values() for dvh in plan.dvhs.values()), default=0)
    return {
        structure: charts.dvhs(
            {labels.index(label): plan.dvhs[structure] for label, plan in plans.items() if structure in plan.dvhs},
            10 * (highest_gy // 10 + 1),
        )
        for structure in dict.fromkeys(own for plan in plans.values() for own in plan.dvhs)
    }
