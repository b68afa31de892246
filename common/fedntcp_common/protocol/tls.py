"""How a site checks the coordinator's certificate."""

import ssl

from fedntcp_common.protocol.enrolment import Invitation


def site_context(invitation: Invitation) -> ssl.SSLContext:
    """The same checks with every Python, so that the coordinator can tell what its sites will accept.

    They are the defaults since Python 3.13: certificates must follow RFC 5280, and the trusted CA need not be a root.
    """
    context = invitation.tls_context()
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
