"""The ledger as a page for a data protection officer: a summary of each study, with the values beneath."""

from fedntcp_client.pages.ledger_page.log import log_lines, verdict
from fedntcp_client.pages.ledger_page.page import write_ledger_page

__all__ = ["log_lines", "verdict", "write_ledger_page"]
