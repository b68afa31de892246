"""Small tables in, and cohorts out in a form that is easy to compare."""


def one_column(values, name="x", separator=";"):
    rows = [("patient_id", "y", name), *((f"p{at:03}", str(at % 2), str(value)) for at, value in enumerate(values))]
    return "".join(separator.join(row) + "\n" for row in rows)


def values(cohort):
    (column,) = cohort.columns.values()
    return column.tolist()


def records(cohort):
    return list(zip(cohort.patient_ids, cohort.outcome.tolist(), *map(list, cohort.columns.values()), strict=True))


def reasons(cohort):
    return {exclusion.patient_id: exclusion.reason.name for exclusion in cohort.exclusions}
