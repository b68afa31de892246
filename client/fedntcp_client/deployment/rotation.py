"""Replaces a site's keys, and keeps its ledger and its memory of earlier studies."""

import shutil

from fedntcp_client.deployment.contact import Contact, consult_coordinator
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.records.history import NEW_KEYS
from fedntcp_client.records.keys import replace_keys


def with_new_keys(member: Membership) -> Membership:
    """No daemon may be running. After a crash, the site has its old keys or the new, and its ledger verifies."""
    consult_coordinator(member)  # the last time that the coordinator can tell a restored folder
    member.approvals.record_losses()
    member.verified_entries()
    member.end_approvals(member.approvals.all())  # their rosters hold the old key
    shutil.rmtree(member.site.state / "simulations", ignore_errors=True)  # as do those of rehearsals
    if member.has_joined():
        Contact(member).forget_ledger()
    with member.approvals.ledger.handing_over() as hand_over:
        replace_keys(member.site.state, lambda keys: hand_over(keys.ledger))
    renewed = Membership(member.site_file)
    renewed.approvals.ledger.append(
        {"kind": NEW_KEYS, "old": member.identity.fingerprint, "new": renewed.identity.fingerprint}
    )
    return renewed
