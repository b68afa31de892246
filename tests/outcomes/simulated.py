"""Simulated patients with times or grades."""

import numpy as np

from federations import made_up_cohort

GRADED = '{ column = "grade", ordinal = true, min_grade = 2 }'


def _linear(table):
    return (0.06 * (table.dose - 30) - 0.03 * (table.age - 60) + 0.5 * table.smoker).to_numpy()


def made_up_times(sizes, seed=0, competing=0.0):
    """Proportional hazards, and censoring that differs between sites. `competing` is that event's rate a year."""
    table, rng = made_up_cohort(sizes, seed).drop(columns="outcome"), np.random.default_rng([seed, 1])
    lost = rng.exponential(np.repeat(rng.uniform(5, 15, len(sizes)), list(sizes.values())))
    event = 6 * (rng.exponential(size=len(table)) / np.exp(_linear(table))) ** 0.8
    death = rng.exponential(size=len(table)) / np.exp(0.04 * (table.age - 60)) / max(competing, 1e-12)
    times = np.array([np.minimum(lost, 10), event, death])
    return table.assign(years=times.min(axis=0), status=times.argmin(axis=0))


def made_up_grades(sizes, seed=0, thresholds=(-0.8, 0.4, 1.5)):
    table, rng = made_up_cohort(sizes, seed).drop(columns="outcome"), np.random.default_rng([seed, 1])
    return table.assign(grade=np.searchsorted(thresholds, 1.5 * _linear(table) + rng.logistic(size=len(table))))


def published(folder, name, equation, extra=""):
    """Writes a model file, and gives the study's table for it."""
    (folder / f"{name}.model").write_text(
        f'title = "By hand"\nendpoint = "event"\nsource = "a test"\ndose = "physical"\n[equation]\n{equation}\n'
    )
    return f'\n[models.{name}]\nkind = "published"\nmodel = "{name}.model"\n{extra}\n'


def slopes(coefficients):
    return "[equation.coefficients]\n" + "\n".join(f"{k} = {v}" for k, v in coefficients.items() if k != "(Intercept)")
