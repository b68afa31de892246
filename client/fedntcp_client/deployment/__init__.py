"""A site between hospitals: membership, checks, the approval screen and the daemon."""
