"""The one way out of a site, and the approvals that open it."""
