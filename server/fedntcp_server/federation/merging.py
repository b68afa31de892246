"""Sending the like requests of a round as one."""

from collections.abc import Callable, Hashable
from typing import Any

from fedntcp_common.protocol.requests.base import MergeableRequest, Reply, Request


def exchange_merged(exchange: Callable[[list[Request[Any]]], list[Any]], requests: list[Request[Any]]) -> list[Any]:
    """One answer for each request, as if each had been sent."""
    groups: dict[Hashable, dict[int, Any]] = {}
    for index, request in enumerate(requests):
        key = (request.kind, request.merge_key()) if isinstance(request, MergeableRequest) else index
        groups.setdefault(key, {})[index] = request
    members = [list(group.values()) for group in groups.values()]
    replies = exchange([own[0].merged(own) if len(own) > 1 else own[0] for own in members])
    answers: dict[int, Any] = {}
    for group, own, reply in zip(groups.values(), members, replies, strict=True):
        answers.update(zip(group, _split(reply, own) if len(own) > 1 else [reply], strict=True))
    return [answers[index] for index in range(len(requests))]


def _split(reply: Reply, requests: list[MergeableRequest[Any]]) -> list[Reply]:
    ends = dict.fromkeys(type(reply).model_fields, 0)
    replies = []
    for request in requests:
        fields = {}
        for name, (length, *_) in request.shapes().items():
            fields[name] = getattr(reply, name)[ends[name] : ends[name] + length]
            ends[name] += length
        replies.append(request.reply(**fields))
    return replies
