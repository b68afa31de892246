"""What a consortium does over the years: new keys, and purging finished studies."""

import html

import pytest

from deploy.hospitals import SITES, STUDY
from deploy.studies import back_up, failures, member_of, restore, run, server, state_of
from fedntcp_client.deployment import rotation
from fedntcp_client.records import keys
from fedntcp_client.records.released_sets import _stored
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.locks import holding
from fedntcp_common.study.study_file import read_study


def at_north(federation, command, *arguments, answer="y\n"):
    return " ".join(federation.command("north", "site", command, "site.toml", *arguments, answer=answer).split())


def files_with_ids(federation):
    paths = (federation.folder / "north" / "site.state").rglob("*")
    return [path.name for path in paths if path.is_file() and b"marker" in path.read_bytes().lower()]


def released_sets(federation):
    folders = (federation.folder / "north" / "site.state" / "kept").iterdir()
    return sorted(own.tolist() for folder in folders for own in _stored(folder))


def set_aside_with_a_changed_table(federation):
    """Whom a later study would set aside: after one patient has come, and after one has gone."""
    table = federation.folder / "north" / "clinical.csv"
    rows, found = table.read_text().splitlines(), []
    study = read_study(federation.folder / "coordinator" / "study.toml").model_copy(update={"name": "later"})
    for changed in ([*rows, "MARKER-NEW,30,60,1"], rows[:-1]):
        table.write_text("\n".join(changed))
        member = member_of(federation)
        found.append(member.approvals.protected(study, cohort_for(member.site, study)).set_aside)
    table.write_text("\n".join(rows))
    return found


@pytest.fixture
def finished(approved):
    with server(approved) as greetings:
        approved.coefficients = run(approved, greetings)
    return approved


def test_a_purge_leaves_no_id_or_answer_and_keeps_the_ledger_and_the_rule_across_studies(finished):
    state = finished.folder / "north" / "site.state"
    finished.assert_same_as_simulation()
    aside, sets = set_aside_with_a_changed_table(finished), released_sets(finished)
    assert (aside[0], len(aside[1]) >= 4, bool(sets)) == (("MARKER-NEW",), True, True)
    with server(finished):
        at_north(finished, "check", "../coordinator/study.toml")
    assert files_with_ids(finished)
    with pytest.raises(InputError, match="Nothing was changed"):
        at_north(finished, "purge", "xerostomia", answer="n\n")
    assert member_of(finished).approved_studies() == ["xerostomia"]

    assert "still pseudonymised patient data" in at_north(finished, "purge", "xerostomia")
    assert files_with_ids(finished) == []
    assert [path.name for path in state.rglob("*.safetensors")] == ["released-sets.safetensors"]
    assert "The ledger is intact" in at_north(finished, "ledger", "--export", "ledger.html")
    page = html.unescape((state.parent / "ledger.html").read_text())
    assert "the values sent before then cannot be shown" in page
    assert "No longer recorded" in page
    assert (set_aside_with_a_changed_table(finished), released_sets(finished)) == (aside, sets)
    with server(finished) as greetings:
        assert failures(finished) == {}
        finished.approve("north")
        assert run(finished, greetings) == finished.coefficients
    assert finished.events("north", "lost files") == []


def test_forgetting_the_cohort_weakens_the_rule_and_says_so(finished):
    at_north(finished, "purge", "xerostomia", "--yes", answer="")
    assert "WARNING" in at_north(finished, "purge", "xerostomia", "--forget-cohort")
    assert "The record of its cohort was deleted too" in at_north(finished, "ledger")
    assert (set_aside_with_a_changed_table(finished), released_sets(finished)) == ([(), ()], [])


def test_a_purge_spares_the_answers_that_another_study_shares(finished):
    coordinator = finished.folder / "coordinator"
    finished.out = coordinator / "twin"
    (coordinator / "study.toml").write_text(STUDY.replace('name = "xerostomia"', 'name = "twin"'))
    finished.command("coordinator", "server", "propose", "study.toml")
    with server(finished) as greetings:
        for site in SITES:
            finished.command(site, "site", "approve", "site.toml", "twin")
        expected = run(finished, greetings)
        by_study = {}
        for event in finished.events("north", "replied"):
            by_study.setdefault(event["study"], set()).add(event["answers"])
        assert set.intersection(*by_study.values())
        at_north(finished, "purge", "xerostomia")
        finished.command("coordinator", "server", "purge", "xerostomia")
        assert [path.name[:5] for path in (state_of(finished).folder / "studies").iterdir()] == ["twin-"]
        assert failures(finished) == {}
        assert run(finished, greetings) == expected
    at_north(finished, "purge", "twin")
    assert not list((finished.folder / "north" / "site.state" / "answers").iterdir())
    assert "The ledger is intact" in at_north(finished, "ledger")


def test_a_backup_from_before_a_purge_is_noticed_and_can_be_purged_again(finished, tmp_path):
    state = finished.folder / "north" / "site.state"
    backup = back_up(state, tmp_path / "backup")
    at_north(finished, "purge", "xerostomia")
    restore(backup, state)
    assert "restored from a backup" in failures(finished)["state"]
    at_north(finished, "purge", "xerostomia")
    assert files_with_ids(finished) == []
    assert "The ledger verifies, but is not complete" in at_north(finished, "ledger")


@pytest.mark.parametrize("command", [("purge", "xerostomia"), ("rotate-keys",)])
def test_neither_runs_beside_the_daemon(approved, command):
    with holding(member_of(approved).daemon_lock, ""), pytest.raises(InputError, match="Stop it first"):
        at_north(approved, *command)


def test_with_new_keys_a_site_keeps_its_ledger_and_its_memory_and_takes_part_again(finished):
    old, aside = member_of(finished), set_aside_with_a_changed_table(finished)
    entries = old.verified_entries()
    assert "These approvals end" in at_north(finished, "rotate-keys")
    new = member_of(finished)
    assert not {old.identity.mask_key, old.identity.ledger_key, old.identity.node_key} & {*dict(new.identity).values()}
    assert new.verified_entries()[: len(entries)] == entries
    assert f"was {old.identity.fingerprint}, and is now {new.identity.fingerprint}" in at_north(finished, "ledger")
    assert set_aside_with_a_changed_table(finished) == aside

    finished.command("coordinator", "server", "revoke", "north")
    finished.command("coordinator", "server", "enrol", "../north/north.enrolment.toml")
    finished.command("coordinator", "server", "propose", "study.toml")
    with server(finished) as greetings:
        screens = [finished.command(site, "site", "approve", "site.toml", "xerostomia") for site in SITES]
        assert "no call is needed" in screens[0]
        assert "north (KEY CHANGED" in screens[1]
        assert "to compare by phone: north." in screens[1]
        assert run(finished, greetings) == finished.coefficients
        assert (greetings.warnings(), failures(finished)) == ([], {})
    finished.assert_same_as_simulation()

    with pytest.raises(InputError, match="does not carry this site's signature"):
        old.approvals.ledger.entries()
    path = new.approvals.ledger.path
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[: len(entries) + 1]))
    with pytest.raises(InputError, match="does not carry this site's signature"):
        member_of(finished).verified_entries()


@pytest.mark.parametrize(("module", "step"), [(keys, "write_atomically"), (rotation, "Membership")])
def test_a_crash_while_the_keys_change_leaves_a_ledger_that_verifies(approved, monkeypatch, module, step):
    before = member_of(approved).identity
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(module, step, lambda *_, **__: 1 / 0)
        rotation.with_new_keys(member_of(approved))
    assert (member_of(approved).identity == before) == (module is keys)
    assert "The ledger is intact" in at_north(approved, "ledger")
    at_north(approved, "rotate-keys")
    assert "The ledger is intact" in at_north(approved, "ledger")


def test_with_a_new_key_at_the_coordinator_approvals_hold_and_the_next_one_needs_a_call(finished):
    finished.command("coordinator", "server", "init", "test", "--address", finished.address, "--replace")
    with server(finished) as greetings:
        assert "is not the coordinator's" in failures(finished)["TLS"]
        for site in SITES:
            finished.command(site, "site", "init", "site.toml", "../coordinator/test.invitation.toml")
        assert run(finished, greetings) == finished.coefficients
        assert at_north(finished, "approve") == "No proposal waits for approval."
        (finished.folder / "coordinator" / "study.toml").write_text(STUDY.replace(', "age"', ""))
        finished.command("coordinator", "server", "propose", "study.toml")
        assert "to compare by phone: the coordinator." in at_north(finished, "approve")
