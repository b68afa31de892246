"""The comparison of plans, as a CSV file and a page. Both hold patients' data, and neither leaves the site."""

from fedntcp_client.pages.plan_page.page import check_folder, write_comparison

__all__ = ["check_folder", "write_comparison"]
