"""The networks themselves. All but `weights` import torch, so import them only where a network is used."""

from fedntcp_common.networks.user_name import ensure_user_name

ensure_user_name()
