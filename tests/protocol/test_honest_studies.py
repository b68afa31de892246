"""The checks refuse no honest study: not on other processors, and not after a kill."""

import os
import subprocess
import sys
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from numpy._core._multiarray_umath import __cpu_dispatch__, __cpu_features__
from sklearn.linear_model import LogisticRegression

from federations import fixed, logistic, made_up_cohort
from fedntcp_client.study.approval import cohort_for
from protocol.dishonest import Sites

SITE = """
import sys
from pathlib import Path
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.gate.gate import Gate

gate = Gate(Approvals(Path(sys.argv[1])))
while length := int.from_bytes(sys.stdin.buffer.read(8)):
    reply = gate.handle(sys.stdin.buffer.read(length))
    sys.stdout.buffer.write(len(reply).to_bytes(8) + reply)
    sys.stdout.buffer.flush()
"""
FEATURES = [name for name in __cpu_dispatch__ if __cpu_features__[name]]
PROCESSORS = [("Prescott", FEATURES), ("Nehalem", FEATURES[1:]), ("Sandybridge", FEATURES[-1:]), ("", [])]
VALIDATION = 'external_sites = ["d"]\nleave_one_site_out = true\ninner_folds = 2\n[cross_validation]\nfolds = 3\n'


class Processes(Sites):
    """Each site has its own kernels for matrix products, and its own for logarithms and exponentials."""

    def run(self):
        with ExitStack() as stack:
            self.processes = {
                site: stack.enter_context(
                    subprocess.Popen(
                        [sys.executable, "-c", SITE, path],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        env=os.environ | {"OPENBLAS_CORETYPE": core, "NPY_DISABLE_CPU_FEATURES": " ".join(disabled)},
                    )
                )
                for (site, path), (core, disabled) in zip(self.files.items(), PROCESSORS, strict=True)
            }
            return super().run()

    def handle(self, site, payload):
        process = self.processes[site]
        process.stdin.write(len(payload).to_bytes(8) + payload)
        process.stdin.flush()
        return process.stdout.read(int.from_bytes(process.stdout.read(8)))


def every_option(terms):
    return (
        logistic("plain", terms)
        + logistic("tuned", terms, 'ridge = [0, 0.01, 10]\nrecalibrate = "platt"')
        + logistic("chosen", terms, 'stepwise = "aic"\nmax_correlation = 0.999')
    )


def test_sites_on_other_processors_follow_every_fit(tmp_path):
    body = 'design = "case-control"\nprevalence = 0.1\n' + VALIDATION + every_option(["dose", "log(age)", "smoker"])
    for name, method in (("moved", "intercept"), ("bent", "isotonic")):
        body += fixed(tmp_path, name, -3, 0.1, extra=f'recalibrate = "{method}"')
    results = Processes(tmp_path, made_up_cohort(dict.fromkeys("abcd", 100)), body).run()
    assert [own.external.pooled.auc > 0.6 for own in results.models.values()] == [True] * 5


@pytest.mark.slow
def test_they_do_so_on_nearly_collinear_dose_volume_histograms(tmp_path, shared_data):
    terms = ["thyroid_dmean", *(f"thyroid_V{dose}" for dose in range(30, 61, 3))]
    table = pd.read_csv(shared_data / "cohorts" / "thyroid_riht.csv").dropna(subset=terms)
    table = table[["patient_id", *terms]].assign(outcome=table.g1_event, site=np.resize(list("abcd"), len(table)))
    sites = Processes(tmp_path, table, VALIDATION + every_option(terms))
    results = sites.run()
    assert list(results.models) == ["plain", "tuned", "chosen"]
    approvals = [sites.approvals[site] for site in "abc"]
    included = [own for site in approvals for own in cohort_for(site.site, sites.study).patient_ids]
    rows, coefficients = table[table.patient_id.isin(included)], results.models["plain"].coefficients
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(rows[terms], rows.outcome)
    assert np.linalg.cond(np.corrcoef(rows[terms].T)) > 1e3
    assert [coefficients[term] for term in terms] == pytest.approx(theirs.coef_[0], abs=1e-6)


class KilledError(BaseException):
    pass


class Mortal(Sites):
    """In each run, everything is killed one round later: the first site has replied, and the last has only stored."""

    def exchange(self, payloads):
        self.asked += 1
        if self.asked == self.last_round:
            self.handle(min(payloads), payloads[min(payloads)])
            with patch.object(self.approvals[max(payloads)].ledger, "append", side_effect=KilledError):
                self.handle(max(payloads), payloads[max(payloads)])
            raise KilledError
        return super().exchange(payloads)


def test_a_study_resumes_after_a_kill_at_any_round(tmp_path):
    table = made_up_cohort({"a": 40, "b": 60, "c": 60})
    body = 'external_sites = ["a"]\ninner_folds = 2\n' + logistic(
        "m", ["dose"], 'stepwise = "aic"\nrecalibrate = "platt"'
    )
    expected, sites = Sites(tmp_path / "whole", table, body).run(), Mortal(tmp_path / "killed", table, body)
    for sites.last_round in range(1, expected.rounds + 1):
        sites.asked = 0
        with pytest.raises(KilledError):
            sites.run()
        sites.restart()
    sites.asked = sites.last_round
    assert sites.run().models == expected.models


@pytest.mark.parametrize("seed", range(4))
def test_a_fit_that_two_candidates_or_two_stages_share_is_followed_once(tmp_path, seed):
    """Equal rows of a matrix product can be rounded differently, depending on where they lie."""
    body = "inner_folds = 3\n[cross_validation]\nfolds = 3\n"
    body += logistic("m", ["dose", "age", "smoker"], 'ridge = [1, 3, 1]\nrecalibrate = "platt"')
    results = Sites(tmp_path, made_up_cohort({"a": 90, "b": 45}, seed), body).run()
    first, _, again = results.models["m"].tuning.loss
    assert first == again
