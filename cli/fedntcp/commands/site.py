"""`fedntcp site`: a hospital's commands."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fedntcp.commands.operating import FingerprintOption, confirm, run_as_a_service
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.messages import listed_briefly, one_short_line

app = typer.Typer(help="Take part in a federation, as a hospital.", no_args_is_help=True, rich_markup_mode=None)

SiteArgument = Annotated[Path, typer.Argument(metavar="SITE.toml", help="The site file.", show_default=False)]
_LISTED_ENTRIES = 10


@app.command()
def init(
    site_file: SiteArgument,
    invitation_file: Annotated[Path, typer.Argument(metavar="INVITATION", help="From the coordinator.")],
    fingerprint: FingerprintOption = None,
) -> None:
    """Join a federation: make this site's keys and its enrolment file."""
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_common.protocol.enrolment import Invitation

    invitation, member = Invitation.read(invitation_file), Membership(site_file)
    typer.echo(f"Federation '{invitation.federation}' at {invitation.address}")
    typer.echo(f"Invitation's fingerprint:  {invitation.fingerprint}")
    replaces = member.has_joined() and member.invitation() != invitation
    if replaces:
        typer.echo(
            f"This replaces '{member.invitation().federation}' at {member.invitation().address}. Whoever is behind "
            "the new invitation can run the studies approved here. Restart the daemon afterwards."
        )
    if replaces or fingerprint is not None:
        confirm("Has the coordinator confirmed this fingerprint?", invitation.fingerprint, fingerprint)
    member.join(invitation)
    enrolment_file = site_file.with_name(f"{member.site.name}.enrolment.toml")
    member.identity.write(enrolment_file)
    typer.echo(f"This site's fingerprint:   {member.identity.fingerprint}")
    typer.echo(f"Send {enrolment_file} to the coordinator, and compare both fingerprints by phone. It holds no secret.")


@app.command()
def check(
    site_file: SiteArgument,
    study_file: Annotated[
        Path | None, typer.Argument(metavar="[STUDY]", help="A proposal or a study file, to check the data against.")
    ] = None,
    page: Annotated[
        Path | None, typer.Option(help="Where to write the page on the data [default: check.html in the state folder].")
    ] = None,
) -> None:
    """Check the state folder, disk, data, approvals, connection, clock and version."""
    from fedntcp.commands.console import progress_bars
    from fedntcp_client.deployment.checks import check_site
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_client.pages.check_page import write_check_page
    from fedntcp_common.protocol.proposal import read_proposal
    from fedntcp_common.study.study_file import read_study

    member, study = Membership(site_file), None
    if study_file is not None:
        study = read_study(study_file) if study_file.suffix.lower() == ".toml" else read_proposal(study_file).study
    with progress_bars() as bars:
        findings = list(check_site(member, study, bars.bar("Reading the images")))
    for finding in findings:
        typer.echo(f"{finding.verdict:<5} {finding.topic:<14} {one_short_line(finding.text)}")
    failed = list(dict.fromkeys(finding.topic for finding in findings if finding.verdict == "FAIL"))
    if "data" not in failed and "disk" not in failed:  # else the page cannot be made, or has no room
        page = page or member.site.state / "check.html"
        needs, protect = (study.needs, partial(member.approvals.protected, study)) if study else (None, None)
        with progress_bars() as bars:
            progress, name = bars.bar("Drawing the page"), study.name if study else ""
            write_check_page(member.site, needs, page, progress, protect, study_name=name)
        typer.echo(f"The data as fedntcp reads them, with patient IDs: {page}")
    if failed:
        raise InputError(f"Not ready: {', '.join(failed)}.")


@app.command()
def approve(
    site_file: SiteArgument,
    proposal_file: Annotated[Path, typer.Argument(metavar="PROPOSAL", help="From the coordinator.")],
    fingerprint: FingerprintOption = None,
    full: Annotated[
        bool, typer.Option("--full", help="Also list every setting, every field that can leave, and every known risk.")
    ] = False,
) -> None:
    """Review a study and what can leave this site, and consent to it."""
    from fedntcp.commands.console import progress_bars, show_cohort
    from fedntcp_client.deployment.approval_screen import approval_screen
    from fedntcp_client.deployment.contact import consult_coordinator
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_client.study.approval import cohort_for

    member = Membership(site_file)
    proposal = member.read_proposal(proposal_file)
    consult_coordinator(member)
    if member.approvals.record_losses():
        typer.echo(member.after_a_loss())
    with progress_bars() as bars:
        cohort = cohort_for(member.site, proposal.study, bars.bar("Reading the images"))
    cohort = member.approvals.protected(proposal.study, cohort)
    show_cohort(member.site.name, cohort)
    typer.echo()
    typer.echo(approval_screen(proposal, member, cohort, full=full))
    typer.echo(f"\nProposal's fingerprint: {proposal.fingerprint}")
    confirm("Is that the coordinator's fingerprint, and do you approve?", proposal.fingerprint, fingerprint)
    member.approvals.approve(proposal.study, cohort, proposal.roster)
    typer.echo(f"Approved '{proposal.study.name}'. The site takes part while `fedntcp site run` is running.")


@app.command()
def run(site_file: SiteArgument) -> None:
    """Answer the coordinator for the approved studies, until stopped."""
    from fedntcp_client.deployment.daemon import SiteDaemon
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_common.io.locks import holding

    member = Membership(site_file)
    daemon = SiteDaemon(member)
    with holding(member.daemon_lock, f"The daemon of site '{member.site.name}' is already running."):
        if member.approvals.record_losses() or member.lost_studies():
            typer.echo(member.after_a_loss())
        approved = listed_briefly(member.approved_studies()) or "none yet"
        typer.echo(f"Site '{member.site.name}'. Approved studies: {approved}. Stop with Ctrl-C.")
        run_as_a_service()
        with suppress(KeyboardInterrupt):
            daemon.serve()


@app.command()
def withdraw(
    site_file: SiteArgument, study: Annotated[str, typer.Argument(metavar="STUDY", help="The study's name.")]
) -> None:
    """End this site's consent to a study, from the next request on."""
    from fedntcp_client.deployment.contact import consult_coordinator
    from fedntcp_client.deployment.membership import Membership

    member = Membership(site_file)
    approvals = member.approvals
    approved = approvals.all()
    if not any(approval.study.name == study for approval in approved):
        names = [approval.study.name for approval in approved]
        raise InputError(f"No study named '{study}' is approved here. {suggest(study, names)}".strip())
    for approval in approved:
        if approval.study.name == study:
            approvals.withdraw(approval)
    typer.echo(f"Withdrew from '{study}'. What was sent before stays with the coordinator: ask it to delete that.")
    if member.has_joined() and not consult_coordinator(member, tell=True):
        typer.echo(
            "The coordinator has not noted this yet; the daemon tells it when it next connects. If this whole computer "
            "is restored from a backup before then, withdraw again."
        )


@app.command()
def ledger(
    site_file: SiteArgument,
    export: Annotated[
        Path | None, typer.Option(metavar="PAGE.html", help="Write a page with a printable summary of each study.")
    ] = None,
    study: Annotated[str | None, typer.Option(metavar="NAME", help="Put only this study on the page.")] = None,
    all_values: Annotated[
        bool, typer.Option("--all-values", help="Put every answer on the page, and not only the first of each kind.")
    ] = False,
) -> None:
    """Verify the record of all that this site agreed to and sent."""
    from fedntcp_client.deployment.contact import consult_coordinator
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_client.pages.ledger_page import log_lines, verdict, write_ledger_page

    if export is not None and export.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--export writes a web page, so its name must end in .html, unlike {export}.")
    if export is None and (study is not None or all_values):
        raise InputError("--study and --all-values are options of the page. Add --export ledger.html.")
    member = Membership(site_file)
    compared = consult_coordinator(member)
    entries = member.verified_entries()
    for line in log_lines(entries)[-_LISTED_ENTRIES:]:
        typer.echo(f"{line.numbers:>11}  {line.time:%Y-%m-%d %H:%M %Z}  {line.text}")
    typer.echo(verdict(entries))
    if member.has_joined() and not compared:
        typer.echo("The coordinator could not be reached, so the ledger's end was not compared with its record.")
    if export is not None:
        write_ledger_page(member, entries, export, study=study, all_values=all_values)
        typer.echo(f"Wrote {export}. It shows this site's sums without their masks, so keep it inside the hospital.")
