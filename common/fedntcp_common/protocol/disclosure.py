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

    @property
    def title(self) -> str:
        """What its purpose has before a colon. A summary lists the replies that share a title as one."""
        return self.purpose.partition(": ")[0].removesuffix(".")

    @property
    def sentence(self) -> str:
        """Its purpose without the title."""
        text = self.purpose.split(": ", 1)[-1]
        return text[0].upper() + text[1:]


LIMITS = (
    "A fitted model describes the patients that it was fitted on. For example, it can show how many patients of a "
    "rare group had the outcome. The weights of a network can reveal its training data. The rules do not provide "
    "differential privacy.",
    "If a study is not fully checked, a dishonest coordinator can get the values of single patients. In a fully "
    "checked study, it can still get some small counts, and the outcomes of a few patients whose predicted risk it "
    "chooses.",
    "Coefficients, and the sums that are used to fit them, are not rounded. Someone who already knows the predictors "
    "of all patients in a small training set can work out their outcomes. The coordinator can also work out one "
    "site's own sums when that site is left out for validation, or drops out of the study.",
    "If a model's risk depends mostly on one yes/no predictor, such as smoking, a small site's results show roughly "
    "how many of its smokers had the outcome.",
    "If only two hospitals take part, each can work out the other's sums. A coordinator that cooperates with one "
    "hospital can bypass the other hospitals' checks. If it cooperates with all other hospitals, it can remove this "
    "site's masks.",
    "A site remembers its earlier studies, so that nobody can find one patient by comparing two results. A "
    "comparison of three results can still reveal a patient. The protection also fails if patient IDs change, if a "
    "backup is restored, or if two simulations are compared.",
    "A site leaves out a patient with an extreme value, such as an age of 650, unless it has fewer than 20 patients "
    "or the study allows the value. If such a patient stays in, the sums can hint at that patient's other values.",
    "If a site with very few events chooses to take part (allow_inferable_counts), the number of events can be "
    "worked out, and roughly also the values of those patients.",
    "The number of patients left out is sent even when it is small, and so are the names of the reasons.",
)
"""What the privacy rules do not stop."""

EXCEPTIONS = {
    "centroids": "Block centroids: the mean predictors of small groups of patients with the same outcome leave "
    "without a mask, and the saved model can contain them.",
    "histogram": "A bin of a histogram can hold one patient. Histograms are never split by outcome.",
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
        Disclosure(reply.__name__, form, _purpose(reply), dict(_fields(reply)), tuple(answered))
        for (form, reply), answered in by_reply.items()
    ]
    return [disclosure for form in Form for disclosure in found if disclosure.form == form]


def form_of(kind: str) -> Form:
    if issubclass(REQUESTS[kind], CountCheck):
        return Form.BLINDED
    return Form.MASKED if issubclass(REQUESTS[kind], SumRequest) else Form.OPEN


def _purpose(reply: type[Reply]) -> str:
    return " ".join((inspect.getdoc(reply) or "").split())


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
