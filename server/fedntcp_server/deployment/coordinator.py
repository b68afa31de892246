"""What the coordinator's server does: stand by for the sites, or run a study with them."""

import errno
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.files import describe_os_error
from fedntcp_common.io.locks import holding, is_held
from fedntcp_common.protocol.enrolment import Identity
from fedntcp_common.protocol.proposal import Proposal, read_proposal
from fedntcp_common.study.study_file import read_study
from fedntcp_server.deployment.consent import Consent
from fedntcp_server.deployment.greetings import Greetings
from fedntcp_server.deployment.host import Host, hosting
from fedntcp_server.deployment.journal import Journal
from fedntcp_server.deployment.pausing import PausingLink
from fedntcp_server.deployment.state import FINISHED, CoordinatorState
from fedntcp_server.deployment.study_queue import in_turn, queued
from fedntcp_server.deployment.watch import Watch

if TYPE_CHECKING:
    from fedntcp_server.results import Results

_FIRST_WAIT_FOR_DISK_S = 2.0
_LONGEST_WAIT_FOR_DISK_S = 300.0  # each try is a line in every site's ledger

log = logging.getLogger(__name__)


def stand_by(state: CoordinatorState) -> NoReturn:
    """Serve until interrupted, handing the port to each study that runs meanwhile."""
    state.read()
    with holding(state.folder / "start.lock", "The server of this state folder is already running."):
        while True:
            if _is_wanted(state):
                log.info("A study is running, and has the port until it ends.")
            while _is_wanted(state):
                time.sleep(0.5)
            with _serving(state) as (host, greetings):
                _watch_latest_proposal(host, greetings)


def _is_wanted(state: CoordinatorState) -> bool:
    return bool(queued(state)) or is_held(state.study_lock)


@contextmanager
def _serving(state: CoordinatorState) -> Iterator[tuple[Host, Greetings]]:
    greetings = Greetings(state)
    for site in state.revoke_again():
        greetings.warn_revoked_again(site)
    with hosting(state, greetings.answer) as host:
        yield host, greetings


def _watch_latest_proposal(host: Host, greetings: Greetings) -> None:
    consent, seen = None, None
    while not _is_wanted(host.state):
        try:
            if (path := host.state.latest_proposal_file()) is None:
                consent = None
            elif (version := (path, path.stat().st_mtime_ns)) != seen:
                seen = version
                proposal = read_proposal(path)
                consent = Consent(host, proposal, proposal.sites)
        except (InputError, FileNotFoundError) as error:  # a study can be purged at any moment
            log.warning("%s", error)
        if consent:
            consent.ask()
        else:
            time.sleep(0.5)
        host.look_who_is_online()
        greetings.report(host.status)
        host.publish()


def run_with_sites(
    state: CoordinatorState, study_file: Path, out: Path, left_out: Sequence[str], timeout_s: float | None
) -> "Results":
    """Run a proposed study, or resume it. `timeout_s` bounds a pause, not a site's work."""
    from fedntcp_server.outputs.results_folder import check_output  # a server that only stands by needs no statistics

    proposal = state.proposal_for(read_study(study_file))
    study, folder = proposal.study, state.study_folder(proposal.study)
    _taking_part(proposal, left_out)
    check_output(out, study, list(proposal.roster), simulated=False)  # now, rather than after days of waiting
    with in_turn(state, folder), _serving(state) as (host, greetings):
        # Loaded now, while the sites connect, which takes several round trips.
        from fedntcp_server.report import drawing  # noqa: F401
        from fedntcp_server.run import run_study

        proposal = state.proposal_for(study)  # it may have been proposed again meanwhile
        sites = _taking_part(proposal, left_out)
        (folder / FINISHED).unlink(missing_ok=True)
        watch = Watch(host, greetings, sites, timeout_s)
        link = host.link(sites, watch.waiting_for)
        link.on_head = greetings.note_head

        def run() -> "Results":
            with Journal(PausingLink(link, watch.pause_for_sites), folder) as journal:
                results = run_study(
                    study,
                    journal,
                    [identity.site for identity in sites],
                    out,
                    study_file=study_file,
                    left_out=left_out,
                    on_round=watch.round_begins,
                    checkpoints=folder / "checkpoints",
                )
            log.info("Finished after %d rounds, %d of them from the journal.", journal.rounds, journal.replayed_rounds)
            return results

        try:
            watch.await_approvals(proposal)
            results = _despite_a_full_disk(run, watch)
        except BaseException as error:
            host.status.progress = f"stopped: {error}" if isinstance(error, InputError) else "interrupted"
            raise
        else:
            host.status.progress = f"finished; the results are in {out.absolute()}"
            with suppress(OSError):
                (folder / FINISHED).touch()
        finally:
            host.status.running, host.status.owing, host.status.stalled = False, {}, {}
            host.publish()
    return results


def purge_study(state: CoordinatorState, name: str) -> None:
    """Delete the proposals, journals and checkpoints of a study. The sites are no longer offered it."""
    folders = state.folders_of(name)
    if set(folders) & set(queued(state)):
        raise InputError(f"The study '{name}' is running or waits for its turn. Stop its `fedntcp server run` first.")
    for folder in folders:
        shutil.rmtree(folder)


def _despite_a_full_disk(run: Callable[[], "Results"], watch: Watch) -> "Results":
    """Whichever write failed, the study resumes as it does after a crash."""
    wait_s = _FIRST_WAIT_FOR_DISK_S
    while True:
        try:
            return run()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            watch.pause_for_disk(describe_os_error(error), wait_s)
            wait_s = min(2 * wait_s, _LONGEST_WAIT_FOR_DISK_S)


def _taking_part(proposal: Proposal, left_out: Sequence[str]) -> list[Identity]:
    for name in left_out:
        if name not in proposal.roster:
            raise InputError(f"--without: no site '{name}' is on the study's roster. {suggest(name, proposal.roster)}")
    if not proposal.roster.keys() - set(left_out):
        raise InputError("--without leaves no site. Keep at least one.")
    return [identity for identity in proposal.sites if identity.site not in left_out]
