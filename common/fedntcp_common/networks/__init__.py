"""The networks themselves. All but `weights` import torch, so import them only where a network is used."""
