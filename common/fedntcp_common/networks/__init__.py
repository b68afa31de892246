"""The networks themselves. All but `definition` and `weights` import torch, so import them only where needed."""

from fedntcp_common.networks.user_name import ensure_user_name

ensure_user_name()
