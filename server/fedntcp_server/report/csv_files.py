"""The results as CSV files, with all the digits that results.json has."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations

from pydantic import BaseModel

from fedntcp_common.io.spreadsheet import to_csv
from fedntcp_server.report.labels import cluster_of
from fedntcp_server.report.sections import (
    cohort,
    contours,
    dose_response,
    effects,
    fitting,
    flow,
    incidence,
    inference,
    survey,
    tripod,
)
from fedntcp_server.report.sections.forests import META_NAMES, meta_analysis_of
from fedntcp_server.report.sections.performance import AT_THRESHOLD, measures
from fedntcp_server.report.verdicts import calibration_verdict, is_clearly_lower
from fedntcp_server.report.views import Overview
from fedntcp_server.results import CalibrationGroup, CohortRow, Confusion, Metrics, ModelResult, Quartiles, Summary

_Records = Iterable[Mapping[str, object]]
_TEST = ("difference", "se", "ci", "z", "p_value")


def csv_files(overview: Overview) -> dict[str, str]:
    """The text of each file that has a row, by its name."""
    return {name: to_csv(*table) for name, table in result_tables(overview).items()}


def result_tables(overview: Overview) -> dict[str, tuple[list[str], list[list[object]]]]:
    """The header and the rows of each."""
    # A file travels without the page, so it says for itself that it is made up.
    stamp = {"data": "synthetic"} if overview.results.synthetic else {}
    files = {}
    for name, build in _FILES.items():
        if records := list(build(overview)):
            header = sorted({key: None for record in records for key in record}, key=lambda key: key == "reasons")
            files[name] = [*header, *stamp], [[*map(record.get, header), *stamp.values()] for record in records]
    return files


def _flat(record: BaseModel, fields: Collection[str]) -> dict[str, object]:
    """These fields, with their standard errors and the ends of their intervals, and why any is empty."""
    row: dict[str, object] = {}
    for name, value in record:
        if name in fields or name.removesuffix("_se").removesuffix("_ci") in fields:
            if name.endswith(("_ci", "_interval")) or name == "ci":
                row[f"{name}_lower"], row[f"{name}_upper"] = value or (None, None)
            else:
                row[name] = value
    reasons: Mapping[str, str] = getattr(record, "reasons", {})
    own = {name: reason for name, reason in reasons.items() if name.removesuffix("_ci") in fields}
    return row | {"reasons": getattr(record, "reason", None) or _joined(own)}


def _joined(reasons: Mapping[str, str]) -> str:
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return " ".join(f"{', '.join(own)}: {reason}" for reason, own in names.items())


def _ranking(overview: Overview) -> _Records:
    for rank, view in enumerate(overview.ranked, 1):
        row = view.key | {"rank": rank} | _flat(view.stage.pooled, ("n", "events", "auc"))
        if rank > 1:
            row |= _flat(overview.difference(view, overview.ranked[0]), ("difference", "ci", "p_value"))
            row["clearly_lower"] = is_clearly_lower(overview, view)
        yield row | {"calibration": calibration_verdict(overview, view.name).brief}


def _flow(overview: Overview) -> _Records:
    fields = ("role", "status", "n", "events", "excluded", "summed_fractions", "synthetic", "min_count")
    criteria = ("ineligible",) if overview.results.settings.include else ()
    for name, site in overview.results.sites.items():
        yield {"scope": "site", "site": name, "assessed": flow.assessed(site)} | _flat(site, fields + criteria)
    for role, pool in overview.results.pools.items():
        if len(pool.sites) > 1:
            counts = _flat(pool, ("n", "events", "site_effect_cramers_v", "site_effect_p_value"))
            yield {"scope": "pooled", "role": role} | counts


def _exclusions(overview: Overview) -> _Records:
    for name, site in overview.results.sites.items():
        for cause, n in site.exclusions.items():
            yield {"site": name, "cause": cause, "n": n, "reasons": flow.why_withheld(site) if n is None else ""}


def _missing(overview: Overview) -> _Records:
    for name, site in overview.results.sites.items():
        for variable, n in site.missing.items():
            reason = flow.why_missing_is_withheld(site) if n is None else ""
            yield {"site": name, "variable": variable, "missing": n, "reasons": reason}


def _variable(row: CohortRow) -> dict[str, object]:
    return {"variable": row.variable, "unit": row.unit, "dose": row.dose}


def _levels(row: CohortRow, summary: Summary) -> Iterator[dict[str, object]]:
    for index, level in enumerate(row.levels or [""]):
        count = summary.counts[index] if summary.counts else None
        percent = 100 * count / summary.n if count is not None and summary.n else None
        quartiles = dict(zip(("lower_quartile", "median", "upper_quartile"), summary.quartiles or (), strict=False))
        yield {"level": level, "count": count, "percent": percent, **_flat(summary, ("n", "mean", "sd")), **quartiles}


def _cohort_by_outcome(overview: Overview) -> _Records:
    for row in overview.results.cohort.rows:
        tests = _flat(row, ("p_value", "cohens_d", "spearman"))
        for group, summary in (("all", row.overall), ("non_events", row.non_events), ("events", row.events)):
            reasons = {"reasons": " ".join(filter(None, (summary.reason, _joined(row.reasons))))}
            yield from (_variable(row) | {"group": group} | own | tests | reasons for own in _levels(row, summary))


def _cohort_by_site(overview: Overview) -> _Records:
    pools = [role for role, pool in overview.results.pools.items() if len(pool.sites) > 1]
    for row in overview.results.cohort.rows if len(overview.sites) > 1 else ():
        places = {f"{role.capitalize()} (pooled)": row.pools[role] for role in pools}
        for place, summary in (places | {site: row.sites[site] for site in overview.sites}).items():
            yield from (_variable(row) | {"site": place} | own for own in _levels(row, summary))


def _shift(overview: Overview) -> _Records:
    for row in overview.results.cohort.rows if len(overview.sites) > 1 else ():
        for place, (value, reason) in cohort.shifts(overview, row).items():
            yield _variable(row) | {"site": place, "standardised_difference": value, "reasons": reason}


def _correlations(overview: Overview) -> _Records:
    if matrix := overview.results.cohort.correlations:
        for (i, first), (j, second) in combinations(enumerate(matrix.variables), 2):
            reason = cohort.why_no_correlation(matrix, i, j)
            yield {"first": first, "second": second, "spearman": matrix.spearman[i][j], "reasons": reason}


def _cluster_correlation(overview: Overview) -> _Records:
    for row in overview.results.cohort.rows:
        if feature := cluster_of(row.variable):
            key = {"structure": feature.structure, "dose": row.dose, "connectivity": feature.metric.connectivity}
            yield key | {"threshold_gy": feature.metric.level} | _flat(row, ("spearman",))


def _overall(overview: Overview, metrics: Metrics) -> dict[str, object]:
    timed = ("observed_risk", "log_loss") if overview.labels.horizon else ()
    return _flat(metrics, ("n", "events", "expected_events", *measures(overview), *timed))


def _performance(overview: Overview) -> _Records:
    return (key | _overall(overview, own) for view in overview.views for key, own in view.keyed())


def _grades(overview: Overview) -> _Records:
    for view in overview.views:
        for title, stage in overview.by_grade(view).items():
            for key, own in replace(view, stage=stage).keyed():
                yield key | {"event": title} | _overall(overview, own)


def _threshold(overview: Overview) -> _Records:
    for key, own in (place for view in overview.views if not overview.labels.horizon for place in view.keyed()):
        counts = dict(own.confusion or dict.fromkeys(Confusion.model_fields))
        yield key | {"threshold": overview.results.settings.threshold} | counts | _flat(own, AT_THRESHOLD)


def _meta_analysis(overview: Overview) -> _Records:
    fields = ("estimate", "ci", "prediction_interval", "se", "tau2", "i2_percent", "q")
    for view in overview.views:
        for metric in (
            own for own, name in META_NAMES.items() if name in view.stage.meta and len(view.stage.sites) > 1
        ):
            meta, scale = meta_analysis_of(view, metric), META_NAMES[metric].removesuffix(metric).strip("_") or "own"
            key = view.key | {"metric": metric, "sites": len(meta.sites), "scale_of_se_and_tau2": scale}
            yield key | _flat(meta, fields)


def _curves(field: str, overview: Overview, **renamed: str) -> _Records:
    """A row for each point of a curve, whose lists are its columns."""
    for key, own in (place for name in overview.by_model for view in overview.shown(name) for place in view.keyed()):
        fields = {renamed.get(name, name): value for name, value in getattr(own, field) or ()}
        columns = {name: values for name, values in fields.items() if isinstance(values, list)}
        for point in zip(*columns.values(), strict=True):
            yield key | fields | dict(zip(columns, point, strict=True))


def _calibration_groups(overview: Overview) -> _Records:
    for key, own in (place for view in overview.views for place in view.keyed()):
        for index, group in enumerate(own.groups or (), 1):
            yield key | {"group": index} | _flat(group, CalibrationGroup.model_fields)


def _repeats(overview: Overview) -> _Records:
    for view in overview.views:
        if own := view.stage.repeats:
            for measure in ("accuracy", "sensitivity", "specificity"):
                key = {"model": view.name, "measure": measure, "repeats": own.total, "released": own.released}
                yield (
                    key | dict(getattr(own, measure) or dict.fromkeys(Quartiles.model_fields)) | {"reasons": own.reason}
                )


def _subgroups(overview: Overview) -> _Records:
    for view in overview.views:
        for variable, levels in view.stage.subgroups.items():
            for level, metrics in levels.items():
                yield view.key | {"variable": variable, "level": level} | _overall(overview, metrics)


def _comparisons(overview: Overview) -> _Records:
    for own in overview.results.comparisons:
        for site, test in ((None, own.pooled), *own.sites.items()):
            key = {"stage": own.stage, "first": own.first, "second": own.second}
            yield key | {"scope": "site" if site else "pooled", "site": site} | _flat(test, _TEST)


def _of_each_model(build: Callable[[ModelResult], _Records], overview: Overview) -> _Records:
    return ({"model": name, **row} for name, model in overview.results.models.items() for row in build(model))


_FILES: dict[str, Callable[[Overview], _Records]] = {
    "ranking": _ranking,
    "flow": _flow,
    "exclusions": _exclusions,
    "missing": _missing,
    "cohort_by_outcome": _cohort_by_outcome,
    "cohort_by_site": _cohort_by_site,
    "shift": _shift,
    "correlations": _correlations,
    "cluster_correlation": _cluster_correlation,
    "performance": _performance,
    "grades": _grades,
    "incidence": incidence.records,
    "incidence_by_risk": incidence.group_records,
    "threshold": _threshold,
    "meta_analysis": _meta_analysis,
    "calibration_curves": partial(_curves, "calibration_curve"),
    "calibration_groups": _calibration_groups,
    "roc_curves": partial(_curves, "roc"),
    "decision_curves": partial(_curves, "decision_curve", model="net_benefit"),
    "repeats": _repeats,
    "subgroups": _subgroups,
    "comparisons": _comparisons,
    "coefficients": effects.records,
    "competing_coefficients": effects.competing_records,
    "assumptions": partial(_of_each_model, effects.assumption_records),
    "univariable": effects.univariable_records,
    "effect_tests": partial(_of_each_model, inference.effect_test_records),
    "updates": partial(_of_each_model, inference.update_records),
    "lkb": partial(_of_each_model, inference.lkb_records),
    "dose_response": dose_response.records,
    **{name: partial(_of_each_model, build) for name, build in fitting.RECORDS.items()},
    "learning_curves": lambda overview: contours.losses(overview) or _of_each_model(fitting.losses, overview),
    "contour_accuracy": contours.accuracy_records,
    "organs": contours.organ_records,
    "automatic_contours": contours.use_records,
    "availability": survey.availability_records,
    "development_size": survey.development_records,
    "validation_precision": survey.validation_records,
    "tripod": tripod.records,
}
