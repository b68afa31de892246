"""A site's patients for one study: who is included, their values, and their shards."""
