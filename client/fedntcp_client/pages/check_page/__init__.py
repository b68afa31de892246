"""The physicist's page on a site's data. It names patients, and never leaves the site."""

from fedntcp_client.pages.check_page.page import write_check_page

__all__ = ["write_check_page"]
