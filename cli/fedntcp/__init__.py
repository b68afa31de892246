"""Train and externally validate radiotherapy toxicity (NTCP) models across hospitals."""
