"""What can leave a site, in plain words, generated from the reply types so that it cannot fall behind them."""

import ast
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from typing import Any, get_args

from pydantic import BaseModel

from fedntcp_common.protocol.requests.base import CountCheck, Reply, SumRequest
from fedntcp_common.protocol.rounds import REQUESTS


class Form(StrEnum):
    OPEN = "Open: the coordinator reads this site's own values"
    MASKED = "Masked: the coordinator reads only the sum over the sites asked"
    BLINDED = "Masked and blinded: the coordinator learns only yes or no"


@dataclass(frozen=True)
class Disclosure:
    """One type of reply."""

    name: str
    form: Form
    purpose: str
    fields: dict[str, str]
    kinds: tuple[str, ...]
    """The requests that it answers."""


LIMITS = (
    "A fitted model describes the patients that it was fitted on. It can show how many events a rare group had, and "
    "the weights of a network can leak the data that trained it. The rules are not differential privacy.",
    "If a study is not fully checked, a dishonest coordinator can get single patients' values. If it is, such a "
    "coordinator can still get some small counts, and the outcomes of a few patients at chosen risks.",
    "Coefficients, and the sums that fit them, are exact. Someone who already knows the predictors of all patients in "
    "a small training set can work out their outcomes. The coordinator also sees one site's own sums when that site "
    "is left out in turn or drops out.",
    "If one yes/no predictor decides most of a model's risk, a small site's metrics show roughly how many of its "
    "patients with that predictor had the outcome.",
    "If only two hospitals take part, each can work out the other's sums. A coordinator that works together with "
    "one hospital can get round the other hospitals' checks, and with all the others it can remove a site's masks.",
    "A site remembers its earlier studies, so that two results cannot be compared to find one patient. Comparing three "
    "results can still show a patient. So can changed patient IDs, a restored backup, or two simulations.",
    "A site excludes a patient with a wild value, unless it has fewer than 20 patients or the study allows the value. "
    "Such a patient weighs heavily in the sums, which then hint at that patient's other values.",
    "If a site with very few events chooses to take part (allow_inferable_counts), their number can be worked out, "
    "and roughly also their values.",
    "The number of patients left out, and the names of the reasons, leave even when that number is small.",
)
"""What the privacy rules do not stop."""

EXCEPTIONS = {
    "centroids": "Block centroids: the mean predictors of small blocks of patients who share an outcome leave "
    "openly, and the saved model can hold them.",
    "histogram": "Histograms: a bin can hold a single patient. They are masked, and never split by outcome.",
}
"""The two exceptions to the rule on groups, by the kind of request that makes them."""

OTHER_OUTPUT = (
    "Besides these fields, the coordinator sees the site's name, public keys and network address, the time and size "
    "of each message, and for a refused request one reason from a fixed list."
)


def disclosures(kinds: Iterable[str]) -> list[Disclosure]:
    """The replies to these kinds of request, grouped by form."""
    wanted = set(kinds)
    by_reply: dict[tuple[Form, type[Reply]], list[str]] = {}
    for kind, request in REQUESTS.items():
        if kind in wanted:
            by_reply.setdefault((form_of(kind), request.reply), []).append(kind)
    found = [
        Disclosure(reply.__name__, form, inspect.getdoc(reply) or "", dict(_fields(reply)), tuple(answered))
        for (form, reply), answered in by_reply.items()
    ]
    return [disclosure for form in Form for disclosure in found if disclosure.form == form]


def form_of(kind: str) -> Form:
    if issubclass(REQUESTS[kind], CountCheck):
        return Form.BLINDED
    return Form.MASKED if issubclass(REQUESTS[kind], SumRequest) else Form.OPEN


def _fields(reply: type[Reply]) -> Iterator[tuple[str, str]]:
    reply.model_rebuild()
    descriptions = _attribute_docstrings(reply)
    for name, field in reply.model_fields.items():
        parts = ", ".join(_parts(field.annotation))
        yield name, " ".join(descriptions[name].split()) + (f" (Parts: {parts}.)" if parts else "")


def _attribute_docstrings(reply: type[Reply]) -> dict[str, str]:
    """Pydantic can read them too, but then parses the source of every message type at each start."""
    [definition] = ast.parse(inspect.getsource(reply)).body
    found = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = text
    return found


def _parts(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield from [f"{name}.{part}" for part in _parts(field.annotation)] or [name]
    for argument in get_args(annotation):
        yield from _parts(argument)
