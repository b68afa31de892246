"""The coordinator inside a stock SuperLink. Enrolment, the proposal and the approvals are as without it."""

import time
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from fedntcp_common.flower.messages import FlowerGrid
from fedntcp_common.flower.stock import Config, stock_server_app
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.lists import some
from fedntcp_common.io.locks import holding
from fedntcp_common.protocol.greeting import read_head
from fedntcp_common.protocol.proposal import Proposal
from fedntcp_common.protocol.rounds import approval_probe
from fedntcp_common.study.study_file import read_study
from fedntcp_server.deployment.journal import Journal
from fedntcp_server.deployment.state import CoordinatorState
from fedntcp_server.federation.link import GridLink

_POLL_S = 0.2


def _run(grid: FlowerGrid, config: Config) -> None:
    from fedntcp_server.outputs.results_folder import check_output
    from fedntcp_server.run import run_study

    study_file, folder, out = (_path(config, key) for key in ("study", "state", "out"))
    state = CoordinatorState(folder)
    proposal = state.proposal_for(read_study(study_file))
    study, sites = proposal.study, list(proposal.roster)
    check_output(out, study, sites, simulated=False)
    with holding(state.study_lock, "A study is already running from this state folder."):
        nodes = _find_sites(grid, proposal, float(str(config["wait-seconds"])))
        with Journal(GridLink(grid, nodes, lambda _: time.sleep(_POLL_S)), state.study_folder(study)) as journal:
            checkpoints = state.study_folder(study) / "checkpoints"
            run_study(study, journal, sites, out, study_file=study_file, checkpoints=checkpoints)
    print(f"Finished after {journal.rounds} rounds. The report is {out / 'report.html'}")


def _path(config: Config, key: str) -> Path:
    if not (path := Path(str(config[key]))).is_absolute():
        raise InputError(f"Give '{key}' as a full path on the SuperLink's computer, in --run-config or pyproject.toml.")
    return path


def _find_sites(grid: FlowerGrid, proposal: Proposal, wait_s: float) -> dict[str, int]:
    """Each site's node. A reply ends in the head of a ledger, which only that site's enrolled key can have signed."""
    keys = {own.site: Ed25519PublicKey.from_public_bytes(bytes.fromhex(own.ledger_key)) for own in proposal.sites}
    asked: dict[str, int] = {}
    found: dict[str, int] = {}

    def identify(node: str, head: bytes) -> None:
        for site in (site for site, key in keys.items() if read_head(head, key)):
            if found.setdefault(site, asked[node]) != asked[node]:
                raise InputError(f"Two SuperNodes answer for site '{site}'. Stop one of them.")

    link, deadline = GridLink(grid, asked), time.monotonic() + wait_s
    link.on_head = identify
    while absent := sorted(keys.keys() - found):
        if time.monotonic() > deadline:
            raise InputError(f"No SuperNode answered for {some(absent)} within {wait_s:g} s. Its log may say why.")
        if new := {str(node): node for node in grid.get_node_ids() if str(node) not in asked}:
            asked |= new
            link.send(dict.fromkeys(new, approval_probe(proposal.study.fingerprint)))
        time.sleep(_POLL_S)
        if link.owing():
            link.collect()
    return found


app = stock_server_app(_run)
