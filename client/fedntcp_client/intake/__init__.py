"""Reading what planning systems and spreadsheets export."""
