"""Pooled fits by other code than the product's, and simulated outcomes of each family."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from federations import made_up_cohort, timed, write_study
from fedntcp_common.io.errors import InputError
from fedntcp_common.study.study_file import read_study

FAMILIES = {
    "logistic": '"outcome"',
    "ordinal": '{ column = "grade", ordinal = true, min_grade = 1 }',
    "cox": timed(),
    "weibull": timed(),
}


def logistic_fit(columns, outcome, offset=0.0):
    """The coefficients, their standard errors and the log-likelihood."""
    design = np.column_stack([np.ones(len(outcome)), *columns]).astype(float)
    outcome, point = np.asarray(outcome), np.zeros(design.shape[1])
    for _ in range(40):
        risks = expit(np.asarray(offset) + design @ point)
        covariance = np.linalg.inv(design.T * (risks * (1 - risks)) @ design)
        point = point + covariance @ ((outcome - risks) @ design)
    return point, np.sqrt(covariance.diagonal()), np.log(np.where(outcome, risks, 1 - risks)).sum()


def cox_fit(table, design, offset=0.0, penalty=lambda slopes: 0):
    """Stratified by site, for times without ties."""
    years, sites = table.years.to_numpy(), table.site.to_numpy(str)
    at_risk = (years >= years[:, None]) & (sites == sites[:, None])

    def loss(slopes):
        linear = design @ slopes + offset
        return penalty(slopes) - (linear - np.log(at_risk @ np.exp(linear)))[table.status.values == 1].sum()

    options = {"xatol": 1e-8, "fatol": 1e-12, "maxiter": 9999}
    return minimize(loss, np.zeros(design.shape[1]), method="Nelder-Mead", options=options).x


def every_family(sizes, seed=0):
    table, rng = made_up_cohort(sizes, seed), np.random.default_rng(seed + 1)
    linear = (table.dose - 30) / 12 - (table.age - 60) / 16 + 0.6 * table.smoker
    times, ends = 4 * rng.exponential(np.exp(-linear)), rng.uniform(2, 9, len(table))
    return table.assign(
        years=np.minimum(times, ends),
        status=(times < ends) * 1,
        grade=np.digitize(linear + rng.logistic(size=len(table)), [0, 1.3]),
        stage=rng.choice(["I", "II", "III"], len(table)),
        noise=rng.normal(size=len(table)),
    )


def refusal(folder, body, outcome='"outcome"'):
    with pytest.raises(InputError) as error:
        read_study(write_study(folder, body, outcome=outcome))
    return str(error.value)
