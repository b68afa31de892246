"""`fedntcp server`: the coordinator's commands."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fedntcp.commands.operating import FingerprintOption, YesOption, agree, confirm, run_as_a_service
from fedntcp.commands.terminal import echo
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.messages import listed_briefly

app = typer.Typer(help="Coordinate a federation of hospitals.", no_args_is_help=True, rich_markup_mode=None)

StateOption = Annotated[Path, typer.Option(envvar="FEDNTCP_STATE", help="The coordinator's private folder.")]
StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.", show_default=False)]
_STATE = Path("coordinator.state")


@app.command()
def init(
    name: Annotated[str, typer.Argument(help="The federation's name.", show_default=False)],
    address: Annotated[str, typer.Option(metavar="HOST[:PORT]", help="What the sites connect to. The port is 8443.")],
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="What to listen on, if not that port on all interfaces.")
    ] = None,
    certificate: Annotated[
        Path | None, typer.Option(help="The institution's certificate chain (PEM), instead of an own CA.")
    ] = None,
    key: Annotated[Path | None, typer.Option(help="That certificate's key (PEM).")] = None,
    ca: Annotated[
        Path | None, typer.Option(help="That certificate's root (PEM), unless sites trust it already.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Change the address or certificate. All sites must run init again.")
    ] = False,
    state: StateOption = _STATE,
) -> None:
    """Create the federation, and the invitation for its sites."""
    from fedntcp_server.deployment.founding import found_federation
    from fedntcp_server.deployment.state import Certificate, CoordinatorState

    if (certificate is None) != (key is None) or (ca and not certificate):
        raise InputError("--certificate and --key go together, and --ca needs both. Give both, or neither.")
    files = Certificate(chain=certificate.absolute(), key=key.absolute()) if certificate and key else None
    invitation = found_federation(CoordinatorState(state), name, address, listen, files, ca, replace=replace)
    path = Path(f"{invitation.federation}.invitation.toml")
    invitation.write(path)
    typer.echo(f"Federation '{invitation.federation}' at {invitation.address}, kept in {state}")
    typer.echo(f"Invitation's fingerprint:  {invitation.fingerprint}")
    typer.echo(f"Send {path} to each site. It holds no secret.")


@app.command()
def enrol(
    enrolment_file: Annotated[Path, typer.Argument(metavar="ENROLMENT", help="From the site.", show_default=False)],
    fingerprint: FingerprintOption = None,
    state: StateOption = _STATE,
) -> None:
    """Admit a site, after comparing its fingerprint by phone."""
    from fedntcp_common.protocol.enrolment import Identity
    from fedntcp_server.deployment.state import CoordinatorState

    identity, coordinator = Identity.read(enrolment_file), CoordinatorState(state)
    typer.echo(f"Invitation's fingerprint:  {coordinator.read().invitation.fingerprint}")
    typer.echo(f"Fingerprint of '{identity.site}':  {identity.fingerprint}")
    confirm("Does the site's administrator see the same two?", identity.fingerprint, fingerprint)
    coordinator.enrol(identity)
    typer.echo(f"Enrolled '{identity.site}'.")


@app.command()
def sites(state: StateOption = _STATE) -> None:
    """List the enrolled and the revoked sites."""
    from fedntcp_server.deployment.state import CoordinatorState

    record = CoordinatorState(state).read()
    typer.echo(f"{record.invitation.fingerprint}  invitation to '{record.invitation.federation}'")
    for admission, identities in (("enrolled", record.enrolled), ("revoked", record.revoked)):
        for identity in identities:
            typer.echo(f"{identity.fingerprint}  {admission:<8}  {identity.site}")


@app.command()
def revoke(site: Annotated[str, typer.Argument(help="The site's name.")], state: StateOption = _STATE) -> None:
    """Shut out a site's keys, at once and for good."""
    from fedntcp_server.deployment.state import CoordinatorState

    CoordinatorState(state).revoke(site)
    typer.echo(f"Revoked '{site}'.")


@app.command()
def propose(
    study_file: StudyArgument,
    site: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Put only these sites on the roster. Repeat for each.")
    ] = None,
    state: StateOption = _STATE,
) -> None:
    """Offer the sites a study and its roster, for their approval."""
    from fedntcp_common.io.files import write_atomically
    from fedntcp_common.io.wire import encode
    from fedntcp_common.study.study_file import read_study
    from fedntcp_server.deployment.state import CoordinatorState

    proposal = CoordinatorState(state).propose(read_study(study_file), site or ())
    path = Path(f"{proposal.study.name}.proposal")
    write_atomically(path, encode(proposal))
    typer.echo(f"Proposal's fingerprint: {proposal.fingerprint}")
    typer.echo(f"Offered to: {listed_briefly(list(proposal.roster))}.")
    typer.echo(f"They fetch it while `fedntcp server start` or `run` is running. You can also send them {path}.")


@app.command()
def start(state: StateOption = _STATE) -> None:
    """Serve until stopped, so that sites can check their connection and show as online."""
    from fedntcp_server.deployment.coordinator import stand_by
    from fedntcp_server.deployment.state import CoordinatorState

    run_as_a_service()
    with suppress(KeyboardInterrupt):
        stand_by(CoordinatorState(state))


@app.command()
def run(
    study_file: StudyArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For results.json, report.html and models/.")],
    without: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Go on without this site. The report says so.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=1, help="Give up after so long a pause for a missing site.")
    ] = None,
    state: StateOption = _STATE,
) -> None:
    """Start the server, run or resume a proposed study, and stop. While another runs, it waits its turn."""
    from fedntcp.commands.console import show_results
    from fedntcp_server.deployment.coordinator import run_with_sites
    from fedntcp_server.deployment.state import CoordinatorState

    run_as_a_service()
    try:
        results = run_with_sites(CoordinatorState(state), study_file, out, sorted(set(without or ())), timeout)
    except KeyboardInterrupt:
        raise InputError("Interrupted. The same command resumes the study.") from None
    show_results(results, out)


@app.command()
def status(state: StateOption = _STATE) -> None:
    """Show who is online, who has approved or why not, and the studies' progress."""
    from fedntcp_server.deployment.overview import overview
    from fedntcp_server.deployment.state import CoordinatorState

    for line in overview(CoordinatorState(state)):
        echo(line)


@app.command()
def purge(
    study: Annotated[str, typer.Argument(metavar="STUDY", help="The study's name.")],
    yes: YesOption = False,
    state: StateOption = _STATE,
) -> None:
    """Delete a study's proposals and the sites' replies. Its results folder stays."""
    from fedntcp_server.deployment.coordinator import purge_study
    from fedntcp_server.deployment.state import CoordinatorState

    coordinator = CoordinatorState(state)
    coordinator.read()
    coordinator.folders_of(study)
    agree(f"Delete the proposals of '{study}', the sites' replies and any checkpoints?", yes)
    purge_study(coordinator, study)
    typer.echo(f"Purged '{study}'. The sites are no longer offered it. Backups of {state} still hold the replies.")
