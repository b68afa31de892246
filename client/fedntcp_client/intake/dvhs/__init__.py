"""DVHs that a site has in place of images: as columns of its table, or as text from its planning system."""
