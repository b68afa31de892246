"""Releases with one protocol version work together, so that version must rise with every change that they would meet.

`version.json` holds a digest of each part. To renew it, run this file. It refuses until `PROTOCOL_VERSION` has risen.
Give `--same-protocol` only if no release has that version yet, or if the change alters no message and no number.
"""

import ast
import hashlib
import json
import re
import sys
import typing
from enum import Enum
from pathlib import Path

import pytest
from pydantic import BaseModel, create_model

import fedntcp_common
from fedntcp_common.protocol.greeting import Greeting, Welcome
from fedntcp_common.protocol.obstacles import Obstacle
from fedntcp_common.protocol.proposal import Proposal
from fedntcp_common.protocol.rounds import REQUESTS, Round, RoundReply
from fedntcp_common.protocol.version import PROTOCOL_VERSION

STORED = Path(__file__).with_name("version.json")
COMMON = Path(fedntcp_common.__file__).parent
SHARED_CODE = (
    "procedures/*.py",
    "protocol/requests/*.py",
    *(f"protocol/{name}.py" for name in ("blinding", "budget", "masking", "rounds", "shards", "tags", "vectors")),
    *(f"flower/{name}.py" for name in ("messages", "resumption", "wire")),
    *(f"statistics/{name}.py" for name in ("exact", "newton", "rounding", "splines")),
    "io/wire.py",
    "outcomes/likelihoods.py",
    "variables/terms.py",
)


def code_outline(node):
    """Without comments, docstrings, imports and layout, and the same under every Python."""
    if isinstance(node, list):
        return [code_outline(own) for own in node if not (is_docstring(own) or isinstance(own, ast.ImportFrom))]
    if isinstance(node, ast.AST):
        fields = {name: code_outline(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]
    return repr(node)


def is_docstring(node):
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def type_outline(annotation, found):
    """Adds each message and enumeration within it to `found`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel | Enum):
        if (name := f"{annotation.__name__} (fields)") not in found:
            found[name] = None
            found[name] = members_outline(annotation, found)
        return annotation.__name__
    if typing.get_origin(annotation) is typing.Annotated:
        return type_outline(typing.get_args(annotation)[0], found)
    if arguments := typing.get_args(annotation):
        origin = typing.get_origin(annotation).__name__.removesuffix("Type")
        members = [type_outline(own, found) for own in arguments]
        # typing's cache gives these the order of whichever equal type was imported first.
        return [origin, *(sorted(members, key=str) if origin in ("Union", "Literal") else members)]
    return getattr(annotation, "__name__", repr(annotation))


def members_outline(kind, found):
    if issubclass(kind, Enum):
        return list(kind.__members__)
    kind.model_rebuild()
    return [
        [field.alias or name, type_outline(field.annotation, found), re.sub(r" at 0x\w+", "", repr(field.default))]
        for name, field in kind.model_fields.items()
    ]


def digests():
    parts = {}
    messages = (own for request in REQUESTS.values() for own in (request, request.reply))
    for message in (Round, RoundReply, Proposal, Greeting, Welcome, Obstacle, *messages):
        type_outline(message, parts)
    for pattern in SHARED_CODE:
        paths = sorted(COMMON.glob(pattern))
        assert paths, pattern
        for path in paths:
            parts[path.relative_to(COMMON).as_posix()] = code_outline(ast.parse(path.read_bytes()))
    return {name: hashlib.sha256(json.dumps(parts[name]).encode()).hexdigest()[:12] for name in sorted(parts)}


def changed_parts(stored):
    return sorted({name for name, _ in stored["parts"].items() ^ digests().items()})


def test_the_protocol_has_not_changed_unless_its_version_has():
    stored = json.loads(STORED.read_text())
    remedy = f"Raise PROTOCOL_VERSION, and run: python tests/protocol/{Path(__file__).name}"
    assert (changed_parts(stored), stored["version"]) == ([], PROTOCOL_VERSION), remedy


@pytest.mark.parametrize(
    ("code", "differs"),
    [("x = (a + b) + c", False), ('"""Why."""\nx = a + b + c  # how', False), ("x = a + (b + c)", True)],
)
def test_the_order_of_a_sum_counts_and_its_description_does_not(code, differs):
    assert (code_outline(ast.parse(code)) != code_outline(ast.parse("x = a + b + c"))) == differs


def test_a_field_its_type_and_its_default_count_at_any_depth():
    outlines = []
    for fields in ({"n": (int, 1)}, {"n": (int, 2)}, {"n": (float, 1)}, {"m": (int, 1)}):
        outlines.append({})
        type_outline(create_model("Outer", parts=(list[create_model("Inner", **fields)] | None, None)), outlines[-1])
    assert len(set(map(json.dumps, outlines))) == len(outlines)


if __name__ == "__main__":
    before = json.loads(STORED.read_text())
    if before["version"] >= PROTOCOL_VERSION and changed_parts(before) and "--same-protocol" not in sys.argv:
        sys.exit(f"Changed: {', '.join(changed_parts(before))}. Raise PROTOCOL_VERSION first.")
    STORED.write_text(json.dumps({"version": PROTOCOL_VERSION, "parts": digests()}, indent=1) + "\n")
