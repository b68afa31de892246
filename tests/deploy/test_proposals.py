"""Proposals that a site fetches, what it tells the coordinator about them, and the queue of studies."""

import re
from types import SimpleNamespace

import pytest
from urllib3.exceptions import ConnectTimeoutError, ProxyError

from deploy.hospitals import PROPOSAL, SITES, STUDY, finish, held_mid_study, release, wait_for_text, wait_until
from deploy.studies import member_of, server, state_of
from fedntcp_client.deployment import inbox as inbox_module
from fedntcp_client.deployment.connection import Connection
from fedntcp_client.deployment.contact import Contact
from fedntcp_client.deployment.daemon import SiteDaemon
from fedntcp_client.deployment.inbox import Inbox
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import digest
from fedntcp_common.protocol.greeting import MAX_OFFERS, Offer, Welcome
from fedntcp_common.protocol.obstacles import Obstacle
from fedntcp_common.protocol.proposal import MAX_PROPOSAL_BYTES
from fedntcp_server.deployment import offers, watch
from fedntcp_server.deployment.greetings import Greetings
from fedntcp_server.deployment.host import hosting
from fedntcp_server.deployment.status import read_status, write_status


def propose(federation, text, *options, file="other.toml"):
    (federation.folder / "coordinator" / file).write_text(text)
    return federation.command("coordinator", "server", "propose", file, *options).split()[2]


def named(name):
    return STUDY.replace('name = "xerostomia"', f'name = "{name}"')


def at_site(federation, command, *arguments, site="north", answer="y\n"):
    return " ".join(federation.command(site, "site", command, "site.toml", *arguments, answer=answer).split())


def status_after_greeting(federation, greetings, site="north"):
    """Does what the daemon and the server do every few seconds."""
    member, folder = member_of(federation, site), state_of(federation).folder
    contact, inbox = Contact(member), Inbox(member)
    inbox.refresh()
    contact.proposals = inbox.states()
    contact.keep_in_step(contact.new_daemon())
    greetings.report(status := read_status(folder))
    write_status(folder, status)
    return " ".join(federation.status().split())


def test_a_site_lists_and_approves_without_a_file_and_phones_only_for_new_keys(federation, monkeypatch):
    monkeypatch.setattr(offers, "_PIECE_BYTES", 500)
    federation.enrol()
    with server(federation):
        assert "xerostomia: waits. New keys, to compare by phone: the coordinator, south, west." in at_site(
            federation, "approve"
        )
        with pytest.raises(InputError, match="Nothing was changed"):
            at_site(federation, "approve", "xerostomia", answer="\n")
        assert federation.events("north", "approved") == []
        assert "by phone: the coordinator, south, west. Has each" in at_site(federation, "approve", "xerostomia")
        assert "xerostomia: approved. No proposal waits" in at_site(federation, "approve")

        propose(federation, named("pair"), "--site", "north", "--site", "west")
        at_site(federation, "approve", "pair")
        fingerprint = propose(federation, STUDY.replace(', "age"', ""))
        listed = at_site(federation, "approve")
        assert f"{fingerprint} xerostomia: waits. It has no new key." in listed
        assert listed.count("xerostomia:") == 1
        assert "pair" not in at_site(federation, "approve", site="south")
        assert "For 'xerostomia': 120 patients" in at_site(federation, "check", "xerostomia")
    assert "could not be reached" in at_site(federation, "approve")
    screen = at_site(federation, "approve", "xerostomia")
    assert "removed age" in screen
    assert "no call is needed" in screen
    assert "NEW" not in screen
    assert len(federation.events("north", "approved")) == 3
    with pytest.raises(InputError, match="server could not be reached"):
        at_site(federation, "approve", "xerostoma")
    with server(federation), pytest.raises(InputError, match=r"neither a file nor a study.*'xerostomia'"):
        at_site(federation, "approve", "xerostoma")


def test_an_approved_study_is_checked_by_its_name_and_listed_once(approved):
    fingerprint = propose(approved, STUDY.replace(', "age"', ""))
    at_site(approved, "approve", PROPOSAL, "--fingerprint", fingerprint)
    with server(approved):
        approved.command("coordinator", "server", "purge", "xerostomia", "--yes")
        found = at_site(approved, "check", "xerostomia")
    assert "For 'xerostomia': 120 patients" in found and "Approved studies: xerostomia." in found
    page = (member_of(approved).site.state / "check.html").read_text(encoding="utf-8")
    assert "Parotids.Dmean" in page and ">age<" not in page


def test_a_file_that_the_server_has_not_offered_still_needs_the_coordinators_fingerprint(approved):
    assert "Is that the coordinator's fingerprint" in at_site(approved, "approve", PROPOSAL)


def test_a_site_cannot_fetch_a_proposal_whose_roster_lacks_it(federation):
    federation.enrol()
    propose(federation, named("pair"), "--site", "north", "--site", "west")
    content = (federation.folder / "coordinator" / "pair.proposal").read_bytes()
    with server(federation):
        pieces = [Contact(member_of(federation, site)).fetch_proposal(digest(content), 0) for site in SITES]
    assert pieces == [content, b"", content]


@pytest.mark.parametrize(
    ("rule", "study", "obstacle"),
    [
        ("min_count = 8", STUDY + "[privacy]\nmin_count = 6", Obstacle.MIN_COUNT),
        ("validation_only = true", STUDY, Obstacle.VALIDATION_ONLY),
        ("checked_studies_only = true", STUDY.replace("logistic", "svm"), Obstacle.CHECKED_ONLY),
        ("", STUDY.replace('"age"', '"weight"'), Obstacle.DATA),
    ],
)
def test_status_gives_the_reason_only_after_the_administrator_has_tried(federation, rule, study, obstacle):
    (federation.folder / "coordinator" / "study.toml").write_text(study)
    with (federation.folder / "north" / "site.toml").open("a") as site_file:
        site_file.write(f"[privacy]\n{rule}\n")
    federation.enrol()
    with server(federation) as greetings:
        at_site(federation, "approve")
        assert f"north no: {Obstacle.NOT_REVIEWED} south no word yet" in status_after_greeting(federation, greetings)
        for _ in range(2):
            with pytest.raises(InputError, match=f"The coordinator is told only this of the site: {obstacle}"):
                at_site(federation, "approve", "xerostomia")
        assert f"north no: {obstacle} south" in status_after_greeting(federation, greetings)
    assert list(read_status(state_of(federation).folder).sites["north"].proposals.values()) == [obstacle.name]
    assert len(federation.events("north", "cannot take part")) == 1
    assert f"about the proposal 'xerostomia', that {obstacle}" in at_site(federation, "ledger", "--export", "l.html")


def test_status_follows_a_site_that_declines_approves_and_withdraws(federation):
    federation.enrol()
    table = federation.folder / "south" / "clinical.csv"
    table.write_text("\n".join(table.read_text().splitlines()[:8]))
    with server(federation) as greetings:
        for command, expected in (
            ("decline", f"no: {Obstacle.DECLINED}"),
            ("approve", "approved"),
            ("withdraw", f"no: {Obstacle.WITHDRAWN}"),
            ("approve", "approved"),
        ):
            at_site(federation, command, "xerostomia")
            assert f"north {expected} south" in status_after_greeting(federation, greetings)
        with pytest.raises(InputError, match="run `fedntcp site withdraw`"):
            at_site(federation, "decline", "xerostomia")
        at_site(federation, "approve", "xerostomia", site="south")
        assert f"south no: {Obstacle.TOO_FEW}" in status_after_greeting(federation, greetings, "south")

        federation.command("coordinator", "server", "purge", "xerostomia")
        assert at_site(federation, "approve") == "No proposal waits for approval."
    assert not list((federation.folder / "north" / "site.state" / "proposals").glob("*.proposal*"))


def offer_of(content, **changes):
    fields = {"name": "odd", "digest": digest(content), "size_bytes": len(content), "study": "0" * 64}
    return Offer(roster="0" * 64, **fields | changes)


def test_the_inbox_keeps_only_what_was_offered_and_is_within_its_limits(approved, monkeypatch):
    monkeypatch.setattr(inbox_module, "MAX_INBOX_BYTES", 5 * 2**20)
    contents = [b"not a proposal", bytes(2**21), bytes(2**21 + 1), bytes(2**21 + 2)]
    served = {digest(content): content for content in contents} | {digest(b"promised"): b"other bytes, and more"}
    asked = []

    def fetch_proposal(wanted, start_bytes):
        asked.append(wanted)
        return served[wanted][start_bytes:]

    huge = offer_of(b"huge", size_bytes=MAX_PROPOSAL_BYTES + 1)
    contact = SimpleNamespace(offers=[*map(offer_of, [*contents, b"promised"]), huge], fetch_proposal=fetch_proposal)
    inbox = Inbox(member_of(approved))
    assert inbox.update(contact) == contact.offers[:3]
    assert inbox.update(contact) == []
    assert sorted(asked) == sorted(map(digest, [*contents[:3], b"promised"]))
    assert list(inbox.states().values()) == ["NOT_REVIEWED"] * 3 + ["TOO_LARGE"] * 2
    listed = at_site(approved, "approve")
    assert "odd: cannot be approved: not a proposal, or damaged" in listed
    assert "too large to fetch" in listed
    assert "No proposal waits" in listed
    with pytest.raises(ValueError, match=f"at most {MAX_OFFERS}"):
        Welcome(offers=[huge] * (MAX_OFFERS + 1))
    with pytest.raises(ValueError, match="cannot be a name"):
        offer_of(b"", name="x\x1b[2J")


def test_a_broken_fetch_goes_on_from_where_it_stopped(approved):
    content, starts = bytes(range(200)), []

    def fetch_proposal(wanted, start_bytes):
        starts.append(start_bytes)
        if len(starts) == 2:
            raise ConnectionError
        return content[start_bytes : start_bytes + 100]

    contact = SimpleNamespace(offers=[offer_of(content)], fetch_proposal=fetch_proposal)
    inbox = Inbox(member_of(approved))
    with pytest.raises(ConnectionError):
        inbox.update(contact)
    assert inbox.path(*inbox.update(contact)).read_bytes() == content
    assert starts == [0, 100, 100]


def test_status_shows_a_site_whose_round_or_transfer_has_stalled(approved, monkeypatch):
    state, clock = state_of(approved), SimpleNamespace(time=lambda: now, monotonic=lambda: now)
    now = 1e9
    for module in ("watch", "overview"):
        monkeypatch.setattr(f"fedntcp_server.deployment.{module}.time", clock)
    with hosting(state) as host:
        host.status.online, host.look_who_is_online, host.is_due = list(SITES), lambda: None, lambda: True
        watching = watch.Watch(host, Greetings(state), state.enrolled(), None)

        def after(seconds):
            nonlocal now
            now += seconds
            watching.waiting_for(["south"])
            return " ".join(approved.status().split())

        watching.round_begins(1, "join")
        assert "south online no reply for 40 s west" in after(40)
        assert "north online south stalled no reply for 11 min: this round takes far longer" in after(620)
        watching.round_begins(2, "network_step")
        assert "south online no reply for 11 min west" in after(660)
        monkeypatch.setattr(host.transfers, "stalled", lambda: ["south"])
        assert "south stalled no reply for 11 min: a message is stuck on the line" in after(1)


@pytest.mark.parametrize(
    ("cause", "has_met", "warns"),
    [
        (ConnectTimeoutError("timed out"), False, True),
        (ConnectTimeoutError("timed out"), True, False),
        (ProxyError("", OSError("Tunnel connection failed: 503 Service Unavailable")), True, False),
        (ProxyError("", OSError("Tunnel connection failed: 407 Proxy Authentication Required")), True, True),
    ],
)
def test_a_daemon_blames_the_network_only_if_an_absent_server_does_not_explain_it(
    approved, caplog, cause, has_met, warns
):
    member = member_of(approved)
    if has_met:
        with server(approved):
            Contact(member).keep_in_step()
    caplog.clear()
    with caplog.at_level("INFO"):
        SiteDaemon(member)._tell_of(Connection(member.invitation())._explained(cause))
    assert [(own.levelname, "usual between studies" in own.message) for own in caplog.records] == [
        ("WARNING", False) if warns else ("INFO", True)
    ]


@pytest.mark.slow
def test_studies_queue_and_a_daemon_fetches_them_and_rests_without_a_warning(federation):
    federation.enrol()
    first = held_mid_study(federation)
    for name in ("second", "third"):
        propose(federation, named(name), file=f"{name}.toml")
    south = federation.processes["south"]
    wait_for_text(south, "The study 'second' is proposed")
    dropped = federation.start("coordinator", "server", "run", "third.toml", "--out", "third")
    wait_for_text(dropped, "Queued: the study 'xerostomia' is running")
    second = federation.start("coordinator", "server", "run", "second.toml", "--out", "second")
    wait_until(lambda: "Study 'second': number 2 in the queue" in federation.status())
    assert "already running" in finish(federation.start_study(), 1)
    with pytest.raises(InputError, match="waits for its turn"):
        federation.command("coordinator", "server", "purge", "second")
    dropped.kill()
    assert len(federation.events("south", "approved")) == 1
    at_site(federation, "decline", "second", site="south")
    for site in ("north", "west"):
        at_site(federation, "approve", "second", site=site)
    release(federation)
    finish(first)
    wait_for_text(second, f"site 'south' has not approved the study ({Obstacle.DECLINED})")
    wait_until(lambda: re.search(f"south +online +no: {Obstacle.DECLINED}", federation.status()))
    at_site(federation, "approve", "second", site="south")
    finish(second)
    federation.assert_same_as_simulation()
    wait_until(lambda: "usual between studies" in south.log.read_text().splitlines()[-1])
    assert "firewall" not in south.log.read_text()
    with server(federation):
        assert re.findall(r"(\w+): ", at_site(federation, "approve"))[:2] == ["third", "run"]
