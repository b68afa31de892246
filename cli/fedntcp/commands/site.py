"""`fedntcp site`: a hospital's commands."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fedntcp.commands.operating import FingerprintOption, YesOption, agree, confirm, run_as_a_service
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.messages import listed_briefly, one_short_line

app = typer.Typer(help="Take part in a federation, as a hospital.", no_args_is_help=True, rich_markup_mode=None)

SiteArgument = Annotated[Path, typer.Argument(metavar="SITE.toml", help="The site file.", show_default=False)]
_LISTED_ENTRIES = 10


@app.command()
def init(
    site_file: SiteArgument,
    invitation_file: Annotated[
        Path | None, typer.Argument(metavar="[INVITATION]", help="From the coordinator.")
    ] = None,
    fingerprint: FingerprintOption = None,
    table: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draft the site file from this table's headers.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="For the draft: this site's name [default: the file's].")] = None,
    id_column: Annotated[str, typer.Option(metavar="HEADER", help="For the draft: the patient IDs.")] = "patient_id",
    study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For the draft: a study, to list its variables.")
    ] = None,
) -> None:
    """Join a federation: make this site's keys and its enrolment file. It can draft the site file first."""
    from fedntcp_client.deployment.draft import write_draft
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_common.protocol.enrolment import Invitation

    if table is not None:
        write_draft(site_file, name or site_file.stem, table, id_column, study)
        typer.echo(f"Wrote {site_file}. Read its comments, and then run: fedntcp site check {site_file}")
    elif invitation_file is None:
        raise InputError("Give the coordinator's invitation, or --table to draft the site file.")
    if invitation_file is None:
        return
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
        Path | None,
        typer.Argument(metavar="[STUDY]", help="A study's name, or its file, to check the data against."),
    ] = None,
    page: Annotated[
        Path | None, typer.Option(help="Where to write the page on the data [default: check.html in the state folder].")
    ] = None,
) -> None:
    """Check the state folder, disk, data, approvals, connection, clock and version."""
    from fedntcp.commands.console import progress_bars
    from fedntcp_client.deployment.checks import check_site
    from fedntcp_client.deployment.inbox import Inbox
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_client.pages.check_page import write_check_page

    member = Membership(site_file)
    study = Inbox(member).study(study_file) if study_file else None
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
    study: Annotated[
        Path | None,
        typer.Argument(metavar="[STUDY]", help="A proposed study's name, or its proposal file. Leave out for a list."),
    ] = None,
    fingerprint: FingerprintOption = None,
    full: Annotated[
        bool, typer.Option("--full", help="Also list every setting, every field that can leave, and every known risk.")
    ] = False,
) -> None:
    """Review a study and consent to it, or list those that wait."""
    from fedntcp.commands.console import progress_bars, show_cohort
    from fedntcp_client.deployment.approval_screen import approval_screen
    from fedntcp_client.deployment.contact import consult_coordinator
    from fedntcp_client.deployment.inbox import Inbox
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_client.deployment.review import approve_proposal, cohort_to_review, listing

    member = Membership(site_file)
    inbox = Inbox(member)
    if study is None:
        if fingerprint is not None:
            raise InputError("--fingerprint needs the name of a study. Nothing was changed.")
        typer.echo("\n".join(listing(member, inbox)))
        return
    proposal = member.read_proposal(inbox.locate(study))
    consult_coordinator(member)
    if member.approvals.record_losses():
        typer.echo(member.after_a_loss())
    with progress_bars() as bars:
        cohort = cohort_to_review(member, proposal, bars.bar("Reading the images"))
    show_cohort(member.site.name, cohort)
    typer.echo()
    typer.echo(approval_screen(proposal, member, cohort, full=full))
    typer.echo(f"\nProposal's fingerprint: {proposal.fingerprint}")
    if not inbox.holds(proposal):
        question = "Is that the coordinator's fingerprint, and do you approve?"
    elif new := member.new_keys_in(proposal):
        typer.echo(f"The coordinator's invitation: {proposal.invitation}")
        typer.echo(f"New keys, to compare by phone: {listed_briefly(new)}.")
        question = "Has each of them confirmed its fingerprint, and do you approve?"
    else:
        question = "It came from the coordinator's server and has no new key, so no call is needed. Do you approve?"
    confirm(question, proposal.fingerprint, fingerprint)
    approve_proposal(member, proposal, cohort)
    typer.echo(f"Approved '{proposal.study.name}'. The site takes part while `fedntcp site run` is running.")


@app.command()
def decline(
    site_file: SiteArgument,
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A proposed study's name, or its proposal file.")],
) -> None:
    """Tell the coordinator that this site will not take part in a proposed study."""
    from fedntcp_client.deployment.inbox import Inbox
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_client.deployment.review import decline_proposal

    member = Membership(site_file)
    proposal = member.read_proposal(Inbox(member).locate(study))
    decline_proposal(member, proposal)
    typer.echo(f"Declined '{proposal.study.name}'. The daemon tells the coordinator. You can still approve it later.")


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
def purge(
    site_file: SiteArgument,
    study: Annotated[str, typer.Argument(metavar="STUDY", help="The study's name.")],
    forget_cohort: Annotated[
        bool, typer.Option("--forget-cohort", help="Also delete what protects its patients in later studies.")
    ] = False,
    yes: YesOption = False,
) -> None:
    """Delete a finished study's patient data from the state folder. The ledger still verifies."""
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_client.deployment.purging import Purge

    member = Membership(site_file)
    with member.without_daemon():
        plan = Purge(member, study, forget_cohort)
        typer.echo("\n".join(plan.in_words()))
        agree("This cannot be undone. Go on?", yes)
        plan.carry_out()
    typer.echo(f"Purged '{study}'. Backups of the state folder still hold its data. Start the daemon again.")


@app.command()
def rotate_keys(site_file: SiteArgument, yes: YesOption = False) -> None:
    """Replace this site's keys. The ledger and the memory of earlier studies stay."""
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_client.deployment.rotation import with_new_keys

    member = Membership(site_file)
    with member.without_daemon():
        if studies := member.approved_studies():
            typer.echo(f"These approvals end, and their studies must be proposed again: {listed_briefly(studies)}.")
        agree("The site cannot take part until the coordinator has enrolled its new keys. Go on?", yes)
        member = with_new_keys(member)
    enrolment_file = site_file.with_name(f"{member.site.name}.enrolment.toml")
    member.identity.write(enrolment_file)
    typer.echo(f"This site's new fingerprint: {member.identity.fingerprint}")
    typer.echo(
        f"Send {enrolment_file} to the coordinator, who runs `fedntcp server revoke` for this site and then `enrol`. "
        "Compare the fingerprint by phone, back up the state folder, and start the daemon again."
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
