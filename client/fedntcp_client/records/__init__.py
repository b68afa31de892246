"""What a site stores: its keys, its ledger, its answers, and the arrays that it needs between rounds."""
