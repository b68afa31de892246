"""Reading tables as spreadsheets, registries and statistics programs write them."""
