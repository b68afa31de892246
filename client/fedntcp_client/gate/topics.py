"""What a request is about, read from the types of its fields, so that the ledger can name the variable of a value."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel

from fedntcp_common.io.settings import Settings
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.protocol.requests.base import Part, Request
from fedntcp_common.protocol.rounds import Topic

_ROLES = (
    dict.fromkeys(("term", "terms", "variable"), "terms")
    | dict.fromkeys(("name", "scores", "first", "second"), "scores")
    | {"model": "model"}
)
"""What a text stands for, by the name of its field."""


def topics_of(requests: Sequence[Request[Any]]) -> tuple[tuple[Topic, ...], tuple[int, ...]]:
    """The distinct topics, and each request's place among them. A round can hold 100,000 requests on a few topics."""
    places: dict[tuple[tuple[tuple[str, str], ...], bool | None], int] = {}
    keys = ((tuple(_named(request)), _only_outcome(request)) for request in requests)
    place_of = tuple(places.setdefault(key, len(places)) for key in keys)
    return tuple(_topic(*key) for key in places), place_of


def _only_outcome(request: Request[Any]) -> bool | None:
    return outcome if isinstance(outcome := vars(request).get("outcome"), bool) else None


def _topic(named: tuple[tuple[str, str], ...], outcome: bool | None) -> Topic:
    def texts(role: str) -> list[str]:
        return [text for own, text in named if own == role]

    return Topic(
        terms=tuple(texts("terms")),
        model_terms=tuple(dict.fromkeys(texts("model_terms"))),
        model=next(iter(texts("model")), ""),
        scores=tuple(dict.fromkeys(texts("scores"))),
        outcome=outcome,
    )


def _named(message: BaseModel) -> Iterator[tuple[str, str]]:
    """Each text's role, and the text. A message that names its model is about that model's terms."""
    fields = vars(message)
    has_model = bool(isinstance(model := fields.get("model"), str) and model)
    for name in _field_names(type(message)):
        value, role = fields[name], _ROLES.get(name)
        if has_model and role not in ("model", "scores"):
            continue
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, str):
                if role and item:
                    yield role, item
            elif isinstance(item, Fitted):
                yield from (("model_terms", term) for term in item.inputs().terms)
            elif isinstance(item, Settings):
                yield from (("model_terms", term) for own, term in _named(item) if own == "terms")
            elif isinstance(item, BaseModel) and not isinstance(item, Part):
                yield from _named(item)


@cache
def _field_names(message: type[BaseModel]) -> tuple[str, ...]:
    return tuple(name for name, field in message.model_fields.items() if field.annotation not in (Part, bool, int))
