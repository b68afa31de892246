"""Small federations on disk, for tests."""

import json
import subprocess
import sys
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit

from fedntcp.api.simulation import Observer, approved_sites
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.records.keys import site_keys
from fedntcp_client.study.approval import cohort_for
from fedntcp_client.study.fits import Fits
from fedntcp_common.io.wire import decode, digest
from fedntcp_common.protocol.rounds import Round, RoundReply
from fedntcp_common.protocol.vectors import RoundVectors
from fedntcp_common.statistics import rounding
from fedntcp_common.study.study_file import read_study
from fedntcp_server.federation.federation import Federation
from fedntcp_server.federation.link import in_process_link
from fedntcp_server.run import run_study


def unrounded():
    """For testing the arithmetic before the rounding, and for showing what the rounding prevents."""
    return patch.object(rounding, "LARGEST_STEP_SE", 1e-13)


def made_up_cohort(sizes, seed=0, intercept=-0.5, slopes=(1.0, -0.7, 0.8)):
    """Simulated patients: two normal predictors and a binary one."""
    rng = np.random.default_rng(seed)
    site = np.repeat(list(sizes), list(sizes.values()))
    x = np.column_stack([rng.normal(size=(len(site), 2)), rng.random(len(site)) < 0.4])
    table = pd.DataFrame(
        {"site": site, "dose": 30 + 10 * x[:, 0], "age": 60 + 8 * x[:, 1], "smoker": x[:, 2].astype(int)}
    )
    table.insert(0, "patient_id", [f"P{number:06}" for number in range(len(site))])
    return table.assign(outcome=(rng.random(len(site)) < expit(intercept + x @ slopes)).astype(int))


def write_sites(folder, table, extra=""):
    """One folder and site file for each value of the `site` column."""
    files = {}
    for name, rows in table.groupby("site"):
        (folder / name).mkdir(parents=True, exist_ok=True)
        rows.drop(columns="site").to_csv(folder / name / "clinical.csv", index=False)
        files[name] = folder / name / "site.toml"
        files[name].write_text(f'name = "{name}"\nclinical = "clinical.csv"\n{extra}')
        seed_blocks(folder / name / "site.state", name)
    return files


def seed_blocks(state, seed):
    """Blocks and folds follow from a site's secret key, so a fixed key makes a test repeatable."""
    site_keys(state)
    keys = json.loads((state / "keys.json").read_text())
    (state / "keys.json").write_text(json.dumps(keys | {"mask": digest(seed.encode())}))


def fixed(folder, name, intercept, dose, age=0.0, extra=""):
    """A model written by hand, and the study's table for it."""
    (folder / f"{name}.model").write_text(
        'title = "Made up"\nendpoint = "outcome"\nsource = "a test"\ndose = "eqd2"\n[equation]\nkind = "logistic"\n'
        f"intercept = {intercept}\ncoefficients = {{ dose = {dose}, age = {age} }}\n"
    )
    return f'[models.{name}]\nkind = "published"\nmodel = "{name}.model"\n{extra}\n'


def logistic(name, predictors, extra=""):
    return model(name, "logistic", predictors, extra)


def model(name, kind, predictors, extra=""):
    return f'\n[models.{name}]\nkind = "{kind}"\npredictors = {json.dumps(list(predictors))}\n{extra}\n'


def timed(time="years", event="status", horizon=3):
    return f'{{ time = "{time}", event = "{event}", horizon = {horizon} }}'


def write_study(folder, body, name="test", outcome='"outcome"'):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.toml"
    path.write_text(f'name = "{name}"\noutcome = {outcome}\n{body}')
    return path


@dataclass
class Recording:
    """A link that keeps all that the coordinator sent and received."""

    link: object
    sent: list = field(default_factory=list)
    received: list = field(default_factory=list)

    def exchange(self, payloads):
        self.sent.append(next(iter(payloads.values())))
        self.received.append(self.link.exchange(payloads))
        return self.received[-1]

    def answers(self):
        """Every request, with what the coordinator can read from the replies to it."""
        for payload, replies in zip(self.sent, self.received, strict=True):
            batch = decode(payload, Round)
            replay = Federation(_Fixed(replies), batch.study)
            replay.min_count, replay.participants = batch.min_count, batch.participants
            yield from zip(batch.requests, replay._exchange(list(batch.requests)), strict=True)

    def masked(self):
        for payload, replies in zip(self.sent, self.received, strict=True):
            yield (
                RoundVectors(decode(payload, Round)),
                {site: decode(reply, RoundReply) for site, reply in replies.items()},
            )


@dataclass
class _Fixed:
    replies: dict

    def exchange(self, payloads):
        return self.replies


def recording_link(study, sites, out):
    return Recording(in_process_link(approved_sites(study, sites, out, Observer())))


def run(folder, table, body, site_extra="", out="out", outcome='"outcome"'):
    """The results as results.json holds them, and the recorded traffic."""
    sites = write_sites(folder, table, site_extra)
    study = read_study(write_study(folder, body, outcome=outcome))
    link = recording_link(study, sites, folder / out)
    run_study(study, link, list(sites), folder / out, simulated=True)
    return json.loads((folder / out / "results.json").read_text()), link


def participations(folder, link):
    """The sites of a finished run, to be asked as no coordinator could."""
    study = read_study(folder / "test.toml")
    participants = decode(link.sent[-1], Round).participants
    sites = {}
    for name in participants:
        approvals = Approvals(folder / name / "site.toml")
        approvals.approve(study, cohort_for(approvals.site, study), {})
        sites[name] = approvals.participation(study.fingerprint, joining=False)
        sites[name].begin(decode(link.sent[-1], Round).model_copy(update={"totals": ()}), "")
        sites[name].first_fold = participants[name].first_fold
    return sites


def patients_in(folder, table, link):
    """A function from a part to its rows of the table."""
    sites = participations(folder, link)
    return lambda part: table[
        table.patient_id.isin(
            [site.cohort.patient_ids[row] for site in map(sites.get, part.sites) for row in site.rows(part).index]
        )
    ]


@contextmanager
def followed_fits():
    """Yields a list that gets each step of a fit as a site works it out: its start, its state and its scaling."""
    steps, at_step = [], Fits.at_step

    def recorded(*arguments):
        steps.append(copy(followed := at_step(*arguments)))
        return followed

    with patch.object(Fits, "at_step", recorded):
        yield steps


def command(*arguments, cwd=None):
    return subprocess.run(
        [sys.executable, "-m", "fedntcp", *map(str, arguments)], capture_output=True, text=True, cwd=cwd, check=False
    )
