"""Each model kind: its settings, its parameters, its prediction and its saved form."""
