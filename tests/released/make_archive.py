"""Makes 0.1.0.tar.xz. It runs with the code and the test helpers of version 0.1.0, as README.md shows."""

import json
import shutil
import tarfile
import tempfile
from contextlib import chdir
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import safetensors.numpy
from fedntcp_common.proposal import read_proposal
from typer.testing import CliRunner

import fedntcp
from contours import scans
from deploy import hospitals
from fedntcp.main import app
from fedntcp_client.deployment.membership import Membership
from fedntcp_common.study import read_study
from fedntcp_server.deployment import certificates
from networks import heads

CHECKOUT = Path(fedntcp.__file__).parents[2]
ADDRESS = "127.0.0.1:18443"
STUDY = hospitals.STUDY.replace("folds = 3", "folds = 3, repeats = 2")
KILLED_AT_SIXTH_ROUND = """
import os
from fedntcp_server.deployment.coordinator import Journal
exchange = Journal.exchange
Journal.exchange = lambda journal, payloads: os._exit(9) if journal.rounds == 5 else exchange(journal, payloads)
"""
PREDICTORS = 'predictors = ["Parotids.Dmean", "age"]'
TABLE_MODELS = {
    "logistic": f'kind = "logistic"\n{PREDICTORS}',
    "stepwise": f'kind = "logistic"\nstepwise = "aic"\n{PREDICTORS}',
    "ridge": f'kind = "logistic"\nridge = 2\nrecalibrate = "platt"\n{PREDICTORS}',
    "published": 'kind = "published"\nmodel = "lkb.toml"',
    **{
        method: f'kind = "published"\nmodel = "lkb.toml"\nrecalibrate = "{method}"'
        for method in ("intercept", "platt", "isotonic")
    },
    "svm": f'kind = "svm"\nrandom_features = 16\n{PREDICTORS}',
    "knn": f'kind = "knn"\nnca = true\n{PREDICTORS}',
    "naive_bayes": f'kind = "naive_bayes"\n{PREDICTORS}',
    "random_forest": f'kind = "random_forest"\ntrees = 10\n{PREDICTORS}',
}
LKB = """title = "Made up"
endpoint = "xerostomia"
source = "a test"
dose = "eqd2"
equation = { kind = "lkb", predictor = "Parotids.Dmean", td50_gy = 40, m = 0.6 }
"""


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def deploy(folder):
    """One study is finished, one is withdrawn and one is interrupted. The site east is revoked."""
    folder.mkdir()
    with hospitals.Deployment(folder, (*hospitals.SITES, "east")) as federation:
        federation.address = ADDRESS
        with patch.object(certificates, "datetime") as clock, patch.object(certificates, "_VALID", timedelta(36500)):
            clock.now.return_value = datetime(2020, 1, 1, tzinfo=UTC)
            federation.enrol()
        federation.command("coordinator", "server", "revoke", "east")
        for name in ("xerostomia", "withdrawn", "interrupted"):
            study = STUDY.replace('name = "xerostomia"', f'name = "{name}"')
            (folder / "coordinator" / f"{name}.toml").write_text(study)
            federation.command("coordinator", "server", "propose", f"{name}.toml")
            for site in hospitals.SITES:
                federation.command(site, "site", "approve", "site.toml", f"../coordinator/{name}.proposal")
        federation.command("north", "site", "withdraw", "site.toml", "withdrawn")
        for site in hospitals.SITES:
            federation.start_site(site)
        hospitals.finish(federation.start("coordinator", "server", "run", "xerostomia.toml", "--out", "results"))
        arguments = ("server", "run", "interrupted.toml", "--out", "interrupted")
        hospitals.finish(federation.start("coordinator", *arguments, prelude=KILLED_AT_SIXTH_ROUND), 9)
    printed = {name: federation.command("coordinator", "server", name) for name in ("sites", "status")}
    for site in hospitals.SITES:
        federation.command(site, "site", "ledger", "site.toml", "--export", "released-ledger.html")
    members = {site: Membership(folder / site / "site.toml") for site in hospitals.SITES}
    printed["ledgers"] = {site: member.approvals.ledger.entries()[-1].hash for site, member in members.items()}
    printed["identities"] = {site: member.identity.fingerprint for site, member in members.items()}
    printed["proposals"] = {path.stem: read_proposal(path).fingerprint for path in folder.glob("*/*.proposal")}
    (folder / "expected.json").write_text(json.dumps(printed, indent=1))


def simulate(folder, study, sites):
    """Only the study and its results are kept, and not the sites."""
    (folder / "study.toml").write_text(study)
    with chdir(folder):
        command("simulate", "study.toml", *sites, "--out", "results")


def predict(folder, site):
    for model in (folder / "results" / "models").iterdir():
        command("predict", model, site, "--out", folder / f"{model.name}.csv")


def round_weights(folder):
    """Each array keeps about 15 different values, so that it takes little room in the archive."""
    for path in folder.glob("results/models/*/parameters.safetensors"):
        arrays = safetensors.numpy.load_file(path)
        for array in arrays.values():
            if array.size > 200:
                step = array.std() / 2.5
                array[...] = np.round(array / step) * step
        safetensors.numpy.save_file(arrays, path)


def train_on_tables(folder, scratch):
    site = hospitals.write_site(folder / "patients", 20)
    (folder / "lkb.toml").write_text(LKB)
    models = "".join(f"[models.{name}]\n{keys}\n" for name, keys in TABLE_MODELS.items())
    sites = [hospitals.write_site(scratch / name) for name in hospitals.SITES]
    simulate(folder, f'name = "tables"\noutcome = "xerostomia"\nexternal_sites = ["west"]\n{models}', sites)
    predict(folder, site)


def train_networks(folder, scratch):
    site = heads.write_site(folder / "patients", 4, 2)
    sites = [heads.write_site(scratch / name, 15, 6) for name in ("a", "b", "ext")]
    study = heads.write_study(folder, densenet40=heads.DENSENET | {"predictors": ["age"]}, rcnn=heads.RCNN)
    simulate(folder, study.read_text(), sites)
    round_weights(folder)
    predict(folder, site)


def train_contours(folder, scratch):
    patient = folder / "patients" / "p30"
    scans.Patient(30).write(patient, organs=())
    without_noise = np.round((scans.Patient(30).ct().values - 40) / 130) * 130 + 40
    scans.write_volume(patient / "ct.nii", without_noise.astype(np.int16))
    seeds = {"a": range(8), "b": range(10, 16), "ext": range(20, 24)}
    sites = [scans.write_site(scratch / name, dict.fromkeys(own, scans.GLANDS)) for name, own in seeds.items()]
    simulate(folder, scans.STUDY.format(rounds=110), sites)
    round_weights(folder)
    with chdir(folder):
        options = "--structure Parotid_L --structure Parotid_R --metric Dmean --physical --no-cache"
        command(*f"extract patients --contours results/models/segmentation {options} --out features.csv".split())
    scans.write_study(folder / "patients", "../results/models/segmentation").rename(folder / "patients" / "use.toml")


def note_fingerprints(root):
    shutil.copytree(CHECKOUT / "site_configs", root / "site_configs", ignore=shutil.ignore_patterns("*.csv"))
    studies = [path for path in sorted(root.rglob("*.toml")) if "external_sites" in path.read_text()]
    fingerprints = {path.relative_to(root).as_posix(): read_study(path).fingerprint for path in studies}
    (root / "fingerprints.json").write_text(json.dumps(fingerprints, indent=1))


def is_kept(path):
    """`fedntcp report` rebuilds the rest of the results. Logs and cached features name this machine's folders."""
    if "results" in path.parts[:-1]:
        return path.name == "results.json" or "models" in path.parts
    return path.suffix != ".log" and "features" not in path.parts


def pack(root):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)

    for reply in root.rglob("replies-1/*"):
        if reply.stat().st_size > 50_000:  # masked, so it cannot be compressed
            reply.unlink()
    paths = [path for path in root.rglob("*") if is_kept(path.relative_to(root))]
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz"), "w:xz", preset=9) as archive:
        for path in sorted(paths):
            assert path.is_dir() or str(root).encode() not in path.read_bytes(), path
            archive.add(path, path.relative_to(root), recursive=False, filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary) / "kept"
        root.mkdir()
        deploy(root / "deployment")
        for name, train in {"tables": train_on_tables, "networks": train_networks, "contours": train_contours}.items():
            train(root / name, Path(temporary) / name)
        note_fingerprints(root)
        pack(root)
