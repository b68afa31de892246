"""Training networks by federated averaging. Nothing here imports torch until a network is trained."""
