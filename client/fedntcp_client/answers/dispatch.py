"""One function for every kind of request."""

from functools import singledispatch
from typing import Any

from fedntcp_client.study.participation import Participation
from fedntcp_common.protocol.requests.base import Reply, Request


@singledispatch
def answer(request: Request[Any], site: Participation) -> Reply:
    """The site's own answer, before masking. Only the gate calls it."""
    raise TypeError(f"nothing answers {type(request).__name__}")
