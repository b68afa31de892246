"""A group of small hospitals over the real deployment."""

import pytest

from deploy.hospitals import STUDY, Deployment, finish, write_site
from deploy.studies import member_of
from fedntcp_client.deployment.checks import check_site
from fedntcp_common.study.study_file import read_study

GROUPED = STUDY.replace(
    'external_sites = ["west"]', 'site_groups = { small = ["east", "bay"] }\nleave_one_site_out = true'
)


@pytest.fixture
def deployment(tmp_path):
    with Deployment(tmp_path, ("north", "east", "bay")) as deployment:
        write_site(tmp_path / "east", patients=40)
        write_site(tmp_path / "bay", patients=2)
        (tmp_path / "coordinator" / "study.toml").write_text(GROUPED)
        deployment.enrol()
        yield deployment


def cohort_finding(deployment, text):
    (path := deployment.folder / "checked.toml").write_text(text)
    return next(own for own in check_site(member_of(deployment, "bay"), read_study(path)) if own.topic == "cohort")


def test_site_check_and_the_approval_explain_groups(deployment):
    alone, grouped = (cohort_finding(deployment, text) for text in (STUDY, GROUPED))
    assert (alone.verdict, grouped.verdict) == ("FAIL", "ok")
    assert "site_groups" in alone.text and "the group 'small'" in grouped.text
    member, other = (" ".join(deployment.approve(site).split()) for site in ("bay", "north"))
    assert "only together with east, as 'small'" in member and "So east can get this site's counts and sums" in member
    assert "WITHOUT A MASK" not in member and "WITHOUT A MASK" in other
    assert "'small' (east, bay)" in other


@pytest.mark.slow
def test_a_deployed_group_gives_the_results_of_the_simulation(deployment):
    deployment.approve()
    for site in deployment.sites:
        deployment.start_site(site)
    finish(deployment.start_study())
    deployment.assert_same_as_simulation()
    small = deployment.real_and_simulated()[0]["sites"]["small"]
    assert (small["n"], small["members"]) == (42, ["bay", "east"])
    deployment.command("bay", "site", "ledger", "site.toml", "--export", "ledger.html")
    assert "took part together with east" in (deployment.folder / "bay" / "ledger.html").read_text(encoding="utf-8")
