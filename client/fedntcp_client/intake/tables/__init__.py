"""Reading clinical tables as registries and statistics programs export them."""
