"""Purging and new keys, in a state folder that version 0.1.0 wrote."""

from deploy.studies import member_of
from released.test_files_of_0_1_0 import federation  # noqa: F401


def test_its_studies_can_be_purged_and_its_keys_replaced(federation):  # noqa: F811
    state, entries = federation.folder / "north" / "site.state", member_of(federation).verified_entries()
    federation.command("north", "site", "purge", "site.toml", "xerostomia")
    assert list(state.glob("cohorts/*.purged"))
    federation.command("north", "site", "rotate-keys", "site.toml")
    for name in {entry.event["name"] for entry in entries if entry.event["kind"] == "approved"}:
        federation.command("north", "site", "purge", "site.toml", name)
    assert not list(state.glob("answers/*"))
    assert "The ledger is intact" in federation.command("north", "site", "ledger", "site.toml", "--export", "l.html")
    assert member_of(federation).verified_entries()[: len(entries)] == entries
