"""Automatic contours: the segmentation network, how it draws an organ, and how its contours are judged."""

from fedntcp_common.networks.user_name import ensure_user_name

ensure_user_name()
