"""A restored backup is named, answers nothing under an old approval, and can go on."""

import itertools
import json
import re
import shutil
from pathlib import Path

import pytest

from deploy.hospitals import SITES, Deployment, finish, held_mid_study, release, wait_for_text, wait_until
from deploy.studies import Interrupted, back_up, failures, member_of, restore, run, server, started, state_of, stop_at
from fedntcp_client.deployment.contact import Contact
from fedntcp_client.gate.gate import Gate
from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.enrolment import Admission
from fedntcp_common.protocol.greeting import Greeting, Revocation, without_head
from fedntcp_common.protocol.rounds import RefusalCode, refusal_in
from fedntcp_common.study.study_file import read_study
from fedntcp_server.federation.federation import SiteRefusedError
from fedntcp_server.federation.link import in_process_link
from fedntcp_server.run import run_study
from networks import heads


def run_with_backups(federation, folder, sent=None):
    """A whole study. Returns its coefficients, and a backup of the folder from before each round."""
    backups = []
    with server(federation) as greetings:
        coefficients = run(
            federation,
            greetings,
            lambda number: backups.append(back_up(folder, federation.folder / "backups" / str(number))),
            sent,
        )
    return coefficients, backups


def ledger_command(federation, *options):
    return federation.command("north", "site", "ledger", "site.toml", *options)


@pytest.mark.parametrize("step", [14, pytest.param(1, marks=pytest.mark.slow)])
def test_a_site_restored_to_any_round_is_named_repeats_no_mask_and_goes_on(approved, step):
    north, sent = approved.folder / "north", []
    expected, backups = run_with_backups(approved, north, sent)
    assert len(backups) > 20
    others = {
        name: back_up(approved.folder / name, approved.folder / "end" / name)
        for name in ("south", "west", "coordinator")
    }
    for backup in backups[::step]:
        for name, copy in others.items():
            restore(copy, approved.folder / name)
        restore(backup, north)  # the whole computer, so only the coordinator can tell
        with server(approved) as greetings:
            assert "restored from a backup" in failures(approved)["state"]
            with pytest.raises(InputError, match="restored from a backup"):
                ledger_command(approved)
            handle = started(approved, "north")
            assert {refusal_in(without_head(handle(payload))[0]) for payload in sent} == {RefusalCode.RESTORED}
            with pytest.raises(SiteRefusedError, match=r"'north'.*restored.*approve the study again"):
                run(approved, greetings)
            assert "site approve" in failures(approved)["approval"]

            approved.approve("north")
            assert failures(approved) == {}
            again = []
            assert run(approved, greetings, sent=again) == expected
            assert set(again) & set(sent) == {sent[0]}  # joining has no mask
            assert "is not complete" in ledger_command(approved)


def test_a_restored_state_folder_is_named_without_the_coordinator_and_one_approval_is_enough(approved):
    state = approved.folder / "north" / "site.state"
    expected, backups = run_with_backups(approved, state)
    approved.command("north", "site", "withdraw", "site.toml", "xerostomia")  # the coordinator's head is older now
    entries = len(member_of(approved).approvals.ledger.entries())
    restore(backups[5], state)
    assert f"once had {entries} entries" in failures(approved)["state"]
    assert "withdrawn from a study since the backup" in approved.approve("north")
    with server(approved) as greetings:
        assert run(approved, greetings) == expected
    assert len(approved.events("north", "lost entries")) == 1
    ledger_command(approved, "--export", "ledger.html")
    assert f"It once had {entries} entries" in (approved.folder / "north" / "ledger.html").read_text()


def test_a_second_restore_is_not_hidden_by_the_first(approved):
    north = approved.folder / "north"
    _, backups = run_with_backups(approved, north)
    restore(backups[2], north)
    with server(approved) as greetings:
        approved.approve("north")
        later = back_up(north, approved.folder / "later")
        with pytest.raises(Interrupted):
            run(approved, greetings, stop_at(4))
        restore(later, north)
        with pytest.raises(SiteRefusedError, match="restored"):
            run(approved, greetings)


def test_a_backup_that_lacks_nothing_needs_no_new_approval(approved):
    north = approved.folder / "north"
    expected, _ = run_with_backups(approved, north)
    restore(back_up(north, approved.folder / "latest"), north)
    with server(approved) as greetings:
        assert failures(approved) == {}
        assert run(approved, greetings) == expected
        assert "The ledger is intact" in ledger_command(approved)


@pytest.mark.parametrize("how", ["the state folder", "the whole computer", "only the missing files"])
def test_a_restore_does_not_undo_a_withdrawal(approved, how):
    folder = approved.folder / "north" / ("" if how == "the whole computer" else "site.state")
    backup = back_up(folder, approved.folder / "backup")
    if how == "the whole computer":
        with server(approved):
            assert "withdraw again" not in approved.command("north", "site", "withdraw", "site.toml", "xerostomia")
    else:
        assert "withdraw again" in approved.command("north", "site", "withdraw", "site.toml", "xerostomia")
    if how == "only the missing files":
        shutil.copytree(backup / "approvals", folder / "approvals", dirs_exist_ok=True)
    else:
        restore(backup, folder)
    with server(approved) as greetings:
        with pytest.raises(SiteRefusedError, match="'north'"):
            run(approved, greetings)
        assert approved.events("north", "replied") == []
        approved.command("north", "site", "withdraw", "site.toml", "xerostomia")
        assert failures(approved) == {}


PARTS = ("ledger.jsonl", "ledger.head", "answers", "kept")


@pytest.mark.parametrize(
    "copied_early",
    [
        pytest.param(parts, marks=[pytest.mark.slow] if len(parts) > 1 else [], id="+".join(parts))
        for count in (1, 2, 3)
        for parts in itertools.combinations(PARTS, count)
    ],
)
def test_a_backup_made_during_a_study_is_usable_whichever_files_were_copied_first(approved, copied_early):
    state = approved.folder / "north" / "site.state"
    expected, backups = run_with_backups(approved, state)
    for part in copied_early:
        early = backups[3] / part
        if part.startswith("ledger"):
            shutil.copy(early, state)
        else:
            shutil.rmtree(state / part)
            if early.exists():
                shutil.copytree(early, state / part)
    lacks_something = copied_early != ("ledger.head",)
    assert ("site run" in failures(approved).get("state", "")) == lacks_something
    with server(approved) as greetings:
        if lacks_something:
            with pytest.raises(SiteRefusedError, match="restored"):
                run(approved, greetings)
            approved.approve("north")
        assert run(approved, greetings) == expected
        assert failures(approved) == {}
        assert ("is intact" in ledger_command(approved, "--export", "ledger.html")) != lacks_something


def test_a_folder_restored_under_a_running_gate_answers_nothing(approved):
    north, sent = approved.folder / "north", []
    _, backups = run_with_backups(approved, north, sent)
    gate = Gate(member_of(approved).approvals)
    assert refusal_in(gate.handle(sent[5])) is None
    restore(backups[3], north)
    assert refusal_in(gate.handle(sent[5])) == RefusalCode.RESTORED


@pytest.mark.parametrize("name", ["ledger.jsonl", "keys.json", "answers"])
def test_the_remedy_for_a_damaged_file_works(approved, name):
    state = approved.folder / "north" / "site.state"
    expected, backups = run_with_backups(approved, state)
    path = next((state / name).iterdir()) if name == "answers" else state / name
    path.write_bytes(path.read_bytes()[:40] + b"damaged" + path.read_bytes()[47:])
    with pytest.raises(InputError, match="from a backup"):
        ledger_command(approved)
    if name == "answers":
        path.rename(approved.folder / "evidence")
    else:
        restore(backups[-3], state)
    approved.approve("north")
    with server(approved) as greetings:
        assert run(approved, greetings) == expected
        assert failures(approved) == {}


@pytest.mark.parametrize("step", [14, pytest.param(1, marks=pytest.mark.slow)])
def test_a_coordinator_restored_to_any_round_is_named_and_costs_the_sites_nothing(approved, step):
    folder = state_of(approved).folder
    backups = []

    def before_round(number):  # the journal writes meanwhile, as it would during a real backup
        backup = approved.folder / "backups" / str(number)
        backups.append(shutil.copytree(folder, backup, ignore=shutil.ignore_patterns("*.part")))

    with server(approved) as greetings:
        expected = run(approved, greetings, before_round)
        assert run(approved, greetings) == expected
        assert greetings.warnings() == []
    charged = [event for event in approved.events("north", "replied") if not event["repeated"]]
    for backup in backups[::step]:
        restore(backup, folder)
        with server(approved) as greetings:
            assert run(approved, greetings) == expected
            assert "was restored from a backup" in greetings.warnings()[0]
    assert [event for event in approved.events("north", "replied") if not event["repeated"]] == charged


def test_a_coordinator_restored_to_before_the_enrolments_needs_no_new_approval(federation):
    federation.command("coordinator", "server", "init", "test", "--address", federation.address)
    backup = back_up(state_of(federation).folder, federation.folder / "backup")
    federation.enrol()
    federation.approve()
    restore(backup, state_of(federation).folder)
    with server(federation) as greetings:
        assert "has not enrolled this site" in failures(federation)["enrolment"]
        federation.enrol()
        run(federation, greetings)
    federation.assert_same_as_simulation()


@pytest.mark.slow
def test_a_network_trains_again_after_the_coordinator_was_restored(tmp_path):
    with Deployment(tmp_path, ("a", "b")) as federation:
        for site in federation.sites:
            heads.write_site(tmp_path / site, patients=12, events=6)
        study = read_study(heads.write_study(tmp_path / "coordinator", "", net=heads.RCNN | {"epochs": 4}))
        federation.enrol()
        for site in federation.sites:
            federation.command(site, "site", "approve", "site.toml", "../coordinator/test.proposal")
        checkpoints, backup = state_of(federation).folder / "checkpoints", tmp_path / "backup"

        def train():
            def on_round(number, step):
                if "round 2 of" in step and not backup.exists():
                    back_up(checkpoints, backup)

            link = in_process_link({site: started(federation, site) for site in federation.sites})
            run_study(study, link, federation.sites, federation.out, on_round=on_round, checkpoints=checkpoints)

        with server(federation):
            train()
            restore(backup, checkpoints)
            with pytest.raises(InputError, match="Delete") as refused:
                train()
            Path(re.search(r"Delete (\S+) and run", str(refused.value))[1]).unlink()
            shutil.rmtree(federation.out)
            train()
        assert (federation.out / "models" / "net" / "parameters.safetensors").exists()


def test_a_restored_state_folder_does_not_readmit_a_revoked_site(approved):
    backup = back_up(state_of(approved).folder, approved.folder / "backup")
    approved.command("coordinator", "server", "revoke", "south")
    restore(backup, state_of(approved).folder)
    assert "revoked   south" in approved.command("coordinator", "server", "sites")
    with pytest.raises(InputError, match="were revoked"):
        approved.command("coordinator", "server", "enrol", "../south/south.enrolment.toml")
    log = finish(approved.start_study(), 1)
    assert "backup made before 'south' was revoked" in log
    assert "Site 'south' has been revoked" in log


@pytest.mark.parametrize("has_secret", [True, False], ids=["this version", "version 0.1.0"])
def test_the_sites_remember_a_revocation_when_the_whole_coordinator_is_restored(approved, has_secret):
    coordinator, south = approved.folder / "coordinator", member_of(approved, "south").identity
    if not has_secret:
        (state_of(approved).folder / "revocation.key").unlink()
    backup = back_up(coordinator, approved.folder / "backup")
    approved.command("coordinator", "server", "revoke", "south")
    with server(approved):
        started(approved, "north")
    restore(backup, coordinator)
    assert state_of(approved).admission(south.node_pem) == Admission.ENROLLED
    with server(approved) as greetings:
        started(approved, "north")
        if has_secret:
            assert "It is revoked again" in greetings.warnings()[-1]
        else:
            assert 'run `fedntcp server revoke "south"`' in greetings.warnings()[-1]
            approved.command("coordinator", "server", "revoke", "south")
        assert "revoked this site's key" in failures(approved, "south")["enrolment"]


def test_a_site_can_neither_revoke_another_nor_move_its_head(approved):
    south = member_of(approved, "south")
    keys = state_of(approved).revocation_of(south.identity).keys
    south.approvals.ledger.entries()
    greeting = Greeting(
        version="", revocations=(Revocation(keys=keys, proof="0" * 32),), head=south.approvals.ledger.head(), follows=""
    )
    with server(approved) as greetings:
        assert json.loads(greetings.answer("north", greeting.model_dump_json().encode()))["head"] == ""
        assert failures(approved, "south") == {}


@pytest.mark.slow
def test_a_site_restored_in_mid_study_between_real_processes(federation):
    federation.enrol()
    federation.approve()
    north = federation.folder / "north"
    backup = back_up(north, federation.folder / "backup")
    study = held_mid_study(federation)
    daemon = federation.processes["north"]
    daemon.kill()
    daemon.wait()
    restore(backup, north)
    daemon = federation.start_site("north")
    log = finish(study, 1)
    assert "Site 'north' was restored from a backup" in log
    assert "Have it approve the study again, and run the same command" in log
    wait_for_text(daemon, "until you run `fedntcp site approve` again")
    study = federation.start_study()
    wait_for_text(study, "Paused: site 'north' was restored from a backup")
    federation.approve("north")
    finish(study)
    federation.assert_same_as_simulation()


def test_only_one_of_two_copies_of_a_state_folder_answers(approved):
    back_up(approved.folder / "north", approved.folder / "copy")
    first, copy = (Contact(member_of(approved, name)) for name in ("north", "copy"))
    daemon, second, restarted = first.new_daemon(), copy.new_daemon(), first.new_daemon()
    with server(approved) as greetings:
        assert first.keep_in_step(daemon).other_daemon is None
        assert copy.keep_in_step(second).other_daemon == "answers"
        assert first.keep_in_step(daemon).other_daemon == "was turned away"
        assert "Two daemons call as site 'north'" in greetings.warnings()[0]
        assert first.keep_in_step(restarted).other_daemon is None
        assert first.keep_in_step(daemon).other_daemon == "answers"  # it was a clone of the computer, and runs on
        first.keep_in_step(restarted.model_copy(update={"stopping": True}))
        assert copy.keep_in_step(second).other_daemon is None


@pytest.mark.slow
def test_two_daemons_with_copies_of_one_state_folder_are_named_and_the_study_goes_on(federation):
    federation.enrol()
    study = held_mid_study(federation)
    back_up(federation.folder / "south", federation.folder / "copy")
    copy = federation.start_site("copy")
    wait_for_text(copy, "Another daemon answers for this site")
    wait_for_text(federation.processes["south"], "A second daemon")
    wait_until(lambda: "Two daemons call as site 'south'" in federation.status())
    before = federation.events("copy", "replied")
    assert "Error: Another daemon answers for this site" in finish(copy, 1)
    release(federation)
    assert "Two daemons call as site 'south'" in finish(study)
    assert federation.events("copy", "replied") == before
    federation.assert_same_as_simulation(SITES)
