"""A site's part in one study: its approval, what it answers from, and the sealing of its answers."""
