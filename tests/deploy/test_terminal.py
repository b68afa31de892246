"""What reaches a terminal or a log: no escape code, and one short line for an error."""

import subprocess
import sys
import unicodedata

import pydicom
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given
from hypothesis import strategies as st

from deploy.hospitals import PROPOSAL
from deploy.studies import member_of, state_of
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.messages import MAX_MESSAGE_CHARACTERS, harmless, one_short_line
from fedntcp_common.protocol.enrolment import Identity
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.cohort_table import CountOutcomes
from fedntcp_server.federation import federation as federation_module
from fedntcp_server.federation.federation import Federation
from fedntcp_server.federation.link import in_process_link
from images.exports import box, write_export

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b1m\x08\u202e"


def output_of(folder, *arguments, prelude=""):
    script = f"{prelude}\nfrom fedntcp.main import main\nmain()"
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=folder, input=b"y\n", capture_output=True)
    return (done.stdout + done.stderr).decode()


def assert_harmless(output):
    assert "title" in output
    assert not set(output) & set("\x1b\x07\x9b\x08\u202e")


@given(st.text())
def test_no_control_character_survives_and_all_else_does(text):
    assert not any(unicodedata.category(c) == "Cc" for c in harmless(text) if c not in "\n\t")
    assert "\n" not in one_short_line(text)
    if text.isprintable():
        assert harmless(text) == text


@pytest.mark.parametrize(
    "command",
    [
        ["site", "approve", "site.toml", PROPOSAL],
        ["simulate", "../coordinator/study.toml", "site.toml", "../west/site.toml", "--out", "out"],
    ],
    ids=lambda command: command[0],
)
def test_an_excluded_patients_id_and_value_lose_their_escape_codes(federation, command):
    federation.enrol()
    with (federation.folder / "north" / "clinical.csv").open("a", encoding="utf-8") as table:
        table.write(f"P{ESCAPES},30,,1\n")
    assert_harmless(output_of(federation.folder / "north", *command))


def test_an_error_and_a_finding_lose_theirs(federation):
    (federation.folder / "north" / "clinical.csv").write_text(f"id{ESCAPES},age\n1,60\n", encoding="utf-8")
    for command in (["site", "check"], ["simulate", "../coordinator/study.toml", "--out", "out", "../west/site.toml"]):
        assert_harmless(output_of(federation.folder / "north", *command, "site.toml"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_dicom_text_loses_them_in_the_processes_that_read_it_too(tmp_path):
    for number in range(12):
        for path in write_export(tmp_path / "images" / str(number), {"title\x1b[31m": box()}).iterdir():
            dataset = pydicom.dcmread(path)
            dataset.PatientID, dataset.SpecificCharacterSet = f"P{number}\x1b[2J", "\x1b[2J"
            dataset.save_as(path)
    assert_harmless(output_of(tmp_path, "extract", "images", "--structure", "Parotid_L", "--out", "out.csv"))


@pytest.mark.parametrize(
    "action",
    [
        "raise RuntimeError(text)",
        "warnings.warn(text)",
        "logging.getLogger('fedntcp_client').error('%s', text)",
        "run_as_a_service(); logging.getLogger('fedntcp_client').error('%s', text, exc_info=ValueError(text))",
    ],
)
def test_tracebacks_warnings_and_logs_lose_theirs(tmp_path, action):
    prelude = f"""
import logging, warnings
from fedntcp.main import app
from fedntcp.commands.operating import run_as_a_service
@app.command()
def act():
    text = {ESCAPES!a}
    {action}
"""
    assert_harmless(output_of(tmp_path, "act", prelude=prelude))


def test_a_long_error_is_one_line_that_keeps_its_file_and_its_remedy(approved):
    output = output_of(approved.folder / "north", "site", "withdraw", "site.toml", "x\n" * 4000)
    assert output.startswith("Error: No study named 'x x")
    assert output.endswith("xerostomia.\n")
    assert output.count("\n") == 1
    assert len(output) < MAX_MESSAGE_CHARACTERS


def test_too_many_sites_for_a_study(approved):
    def identity(number):
        key = ec.generate_private_key(ec.SECP384R1()).public_key()
        node_key = key.public_bytes(Encoding.X962, PublicFormat.CompressedPoint).hex()
        return Identity(site=f"s{number}", mask_key=f"{number:064}", ledger_key=f"{number:064}", node_key=node_key)

    state = state_of(approved)
    enrolled = (member_of(approved, "west").identity, *map(identity, range(200)))
    state.read().model_copy(update={"enrolled": enrolled}).write(state.folder / "federation.toml")
    assert output_of(approved.folder / "coordinator", "server", "propose", "study.toml") == (
        "Error: A study can have at most 200 sites, not 201. Choose them with --site.\n"
    )
    assert "west" in approved.command("coordinator", "server", "propose", "study.toml", "--site", "west")


def test_a_round_past_a_limit_is_refused_before_it_is_sent(monkeypatch):
    federation, request = Federation(in_process_link({}), "0" * 64), CountOutcomes(part=Part(sites=("a",)))
    with pytest.raises(InputError, match=r"^The study needs 200,001 requests in one round.{,100}$"):
        federation._exchange([request] * 200_001)
    monkeypatch.setattr(federation_module, "MAX_STRUCTURE_BYTES", 2**20)
    with pytest.raises(InputError, match="larger than the limit of 1 MiB"):
        federation._exchange([request] * 30_000)
