"""The one screen that an administrator approves a study from."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from deploy.hospitals import PROPOSAL, STUDY, TWENTY_SITES, Deployment
from deploy.studies import member_of
from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.deployment.approval_screen import approval_screen
from fedntcp_common.outcomes.observed import Outcomes
from fedntcp_common.protocol.budget import request_budget
from fedntcp_common.protocol.disclosure import EXCEPTIONS, disclosures
from fedntcp_common.protocol.proposal import read_proposal
from fedntcp_common.study.study_file import read_study

REPOSITORY = Path(__file__).parents[2]


def changes_after(federation, study=STUDY, *options):
    (federation.folder / "coordinator" / "study.toml").write_text(study)
    federation.command("coordinator", "server", "propose", "study.toml", *options)
    return " ".join(
        re.search(r"(?ms)^(What|Nothing) has changed.*(?=Proposal's)", federation.approve("north"))[0].split()
    )


@pytest.mark.parametrize(
    "path",
    [
        "cli/fedntcp/synthetic/demo_study.toml",
        *(f"site_configs/{name}.toml" for name in ("parotid-clusters", "gland-contours", "orn-densenet", "study")),
    ],
)
def test_a_study_fits_one_screen_that_names_every_kind_of_reply_and_exception(federation, path):
    federation.enrol()
    study = read_study(REPOSITORY / path)
    proposal = read_proposal(federation.folder / "north" / PROPOSAL).model_copy(update={"study": study})
    cohort = Cohort(
        tuple(map(str, range(60))), None if study.segmentation else Outcomes(np.arange(60) < 25), {}, (), (), 0
    )
    screen = approval_screen(proposal, member_of(federation), cohort)
    lines, text, budget = screen.splitlines(), " ".join(screen.split()), request_budget(study, "north", 3)
    assert len(lines) <= 40 and max(map(len, lines)) <= 100
    assert lines[0].startswith(f"The study '{study.name}'") and "Included: 60 patients" in text
    assert all(own.title.lower() in text.lower() for own in disclosures(["join", *budget]) if own.fields)
    assert [exception in text for exception in EXCEPTIONS.values()] == [kind in budget for kind in EXCEPTIONS]
    assert ("NOT fully checked" in text) == (path != "site_configs/study.toml")


def test_twenty_new_sites_fit_the_screen_and_all_their_keys_are_in_the_full_one(tmp_path):
    with Deployment(tmp_path, TWENTY_SITES) as federation:
        federation.enrol()
        full = federation.command("site1", "site", "approve", "site.toml", PROPOSAL, "--full")
        short = federation.approve("site0")
    assert len(short.splitlines()) <= 42
    assert (short.count("(NEW"), full.count("(NEW")) == (5, 19)
    assert "Further NEW sites: 14." in short


def test_the_screen_says_what_has_changed_since_the_last_approval(federation):
    federation.enrol()
    assert "has not approved a study of this name before" in federation.approve("north")
    assert changes_after(federation).startswith("Nothing has changed since this site approved it on 2")

    amended = STUDY.replace("folds = 3", "folds = 4").replace(', "age"', "") + "[privacy]\nmin_count = 6\n"
    text = changes_after(federation, amended, "--site", "north", "--site", "west")
    assert text.partition(" Sites")[2] == (
        " removed: south. Privacy rule min_count: now 6, before 5. models.dvh.predictors: removed age. "
        "cross_validation.folds: now 4, before 3. privacy.min_count: added, as 6."
    )
    assert "Patients" not in text


def test_changed_patients_are_counted_also_after_a_withdrawal(approved):
    path = approved.folder / "north" / "clinical.csv"
    table = pd.read_csv(path)
    table.loc[:6, "age"] += 1
    table.loc[7, "xerostomia"] ^= 1
    table.loc[110:, "patient_id"] += "-new"
    table.drop(index=[50, 51]).to_csv(path, index=False)
    approved.command("north", "site", "withdraw", "site.toml", "xerostomia")
    text = changes_after(approved, "seed = 3\n" + STUDY)
    assert "Patients: 118 now, 120 before (10 new, 12 no longer included, 8 with a changed value or outcome)." in text
    assert "The site withdrew on" in text and "seed: now 3, before 0." in text
