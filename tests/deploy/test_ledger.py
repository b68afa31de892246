import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedntcp_client.records.keys import site_keys
from fedntcp_client.records.ledger import Ledger, LedgerError
from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.greeting import HEAD_BYTES


def ledger_in(folder):
    return Ledger(folder / "ledger.jsonl", site_keys(folder).ledger)


def filled(folder, count=4):
    ledger = ledger_in(folder)
    for number in range(count):
        ledger.append({"kind": "test", "value": number})
    return ledger.path


def test_events_come_back_in_order_whatever_text_they_hold(tmp_path):
    events = [{"text": "two\nlines \u2028 é"}, {"nested": {"list": [1, 2.5, None]}}]
    for event in events:
        ledger_in(tmp_path).append(event)
    assert [(entry.number, entry.event) for entry in ledger_in(tmp_path).entries()] == list(enumerate(events, 1))


@given(st.data())
def test_any_changed_byte_is_detected(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("ledger")
    path = filled(folder)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    with pytest.raises(LedgerError):
        ledger_in(folder).entries()


@pytest.mark.parametrize("kept", [[0, 1, 2], [], [1, 2, 3], [0, 2, 3], [0, 2, 1, 3], [0, 1, 2, 3, 3]])
def test_removed_moved_or_repeated_lines_stop_reading_and_writing(tmp_path, kept):
    path = filled(tmp_path)
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[index] for index in kept))
    with pytest.raises(LedgerError):
        ledger_in(tmp_path).entries()
    with pytest.raises(LedgerError):
        ledger_in(tmp_path).append({})


@pytest.mark.parametrize("name", ["ledger.jsonl", "ledger.head"])
def test_a_deleted_file_is_detected(tmp_path, name):
    filled(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(LedgerError):
        ledger_in(tmp_path).entries()


def test_a_chain_rebuilt_without_the_key_is_detected(tmp_path):
    filled(tmp_path / "other")
    with pytest.raises(LedgerError, match="signature"):
        Ledger(tmp_path / "other" / "ledger.jsonl", site_keys(tmp_path).ledger).entries()


def test_an_edit_of_the_same_length_stops_a_process_that_has_the_ledger_open(tmp_path):
    ledger = ledger_in(tmp_path)
    ledger.append({"value": 1})
    ledger.path.write_bytes(ledger.path.read_bytes().replace(b'"value":1', b'"value":2'))
    os.utime(ledger.path, (0, 0))  # a file system's clock is coarser than this test is long
    with pytest.raises(LedgerError):
        ledger.append({"value": 3})


@pytest.mark.parametrize("written", [1, 200, -1, None])
def test_a_crash_while_writing_loses_at_most_the_unfinished_entry(tmp_path, written):
    path = filled(tmp_path, 2)
    before, head = path.read_bytes(), path.with_suffix(".head").read_bytes()
    ledger_in(tmp_path).append({"kind": "interrupted", "padding": "x" * 300})
    path.write_bytes(before + path.read_bytes()[len(before) :][:written])
    path.with_suffix(".head").write_bytes(head)
    ledger_in(tmp_path).append({"kind": "after"})
    kinds = [entry.event["kind"] for entry in ledger_in(tmp_path).entries()]
    assert kinds == ["test", "test", *(["interrupted"] if written is None else []), "after"]


def test_processes_that_start_together_share_one_key_and_one_chain(tmp_path):
    script = (
        "import pathlib, sys; from fedntcp_client.records.keys import site_keys;"
        "from fedntcp_client.records.ledger import Ledger;"
        "folder = pathlib.Path(sys.argv[1]); ledger = Ledger(folder / 'ledger.jsonl', site_keys(folder).ledger);"
        "[ledger.append({'by': sys.argv[2], 'n': n}) for n in range(100)]"
    )
    writers = [subprocess.Popen([sys.executable, "-c", script, tmp_path, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    events = [entry.event for entry in ledger_in(tmp_path).entries()]
    for name in "abc":
        assert [event["n"] for event in events if event["by"] == name] == list(range(100))


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_keys_are_private(tmp_path):
    site_keys(tmp_path / "state")
    assert [(tmp_path / name).stat().st_mode & 0o077 for name in ("state", "state/keys.json")] == [0, 0]


def test_damaged_keys_are_never_replaced(tmp_path):
    (tmp_path / "keys.json").write_text("{")
    with pytest.raises(InputError, match="Restore it"):
        site_keys(tmp_path)
    assert (tmp_path / "keys.json").read_text() == "{"


def test_missing_keys_are_not_replaced_beside_a_ledger(tmp_path):
    filled(tmp_path)
    (tmp_path / "keys.json").unlink()
    with pytest.raises(InputError, match="Restore it"):
        site_keys(tmp_path)


@given(st.lists(st.sampled_from(["write", "back up", "restore", "tell"]), max_size=14))
def test_every_loss_is_recorded_and_no_other(tmp_path_factory, steps):
    """The coordinator is told now and then. What it was told is on the ledger, or a later entry records a loss."""
    root = tmp_path_factory.mktemp("ledger")
    folder, backup = root / "state", root / "backup"
    filled(folder, 1)
    shutil.copytree(folder, backup)
    told, told_hashes = b"", []
    for step in [*steps, "tell"]:
        if step == "write":
            ledger_in(folder).append({"kind": "test", "value": os.urandom(8).hex()})
        elif step == "tell":
            ledger = ledger_in(folder)
            ledger.expect(told)
            recorded, entries = ledger.record_loss(), ledger.entries()
            kept = [entry for entry in entries if entry.hash in told_hashes]
            if len(kept) < len(told_hashes):
                assert any(entry.event["kind"] == "lost entries" for entry in entries[len(kept) :])
            else:
                assert not recorded
            told, told_hashes = ledger.head(), [entry.hash for entry in entries]
        else:
            source, target = (folder, backup) if step == "back up" else (backup, folder)
            shutil.rmtree(target)
            shutil.copytree(source, target)


def test_a_head_fits_its_sector_however_long_the_ledger(tmp_path):
    head = ledger_in(tmp_path)._signed({"entries": 10**9, "last": 64 * "0", "since": 8 * "0"})
    assert len(head) <= HEAD_BYTES
