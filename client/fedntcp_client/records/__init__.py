"""What a site keeps beside its ledger, and what the ledger says about its approvals."""
