"""What can leave a site, in plain words, generated from the reply types so that it cannot fall behind them."""

import ast
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from typing import Any, get_args

from pydantic import BaseModel

from fedntcp_common.protocol.request import CountCheck, Reply, SumRequest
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
    "These rules are disclosure control, not differential privacy. A fitted model describes the patients that it "
    "was fitted on, and the weights of a large one can leak their data.",
    "The coordinator is trusted to follow the protocol. One that crafts coefficients, weights or ranks can extract "
    "single patients' values. The bound on requests slows that, and the ledger records it.",
    "Totals over different sets of sites can be subtracted. Leaving one site out, or going on without a site, shows "
    "the coordinator that site's own sums. Of two sites, each can work out the other's share; a site asked alone "
    "has no mask.",
    "The coordinator and all the other sites together can remove a site's masks. The coordinator and any one site "
    "together can undo the blinding of a count check.",
    "Pooled groups and tables are asked for only after a blinded check that no cell is small, but the site has "
    "only the coordinator's word for that check's result.",
    "The fits with and without a fold or a site differ by about the sum of its patients' residuals. Where only one "
    "of them has some predictor, that hints at the patient's outcome and risk. It gives no identity and no exact "
    "value, and nothing that leaves confirms that there is only one.",
    "A fit implies each predictor's sum over its events, even if few events have that predictor. With naive Bayes, "
    "with stepwise or rank-based selection, and in a model with few different risks, such counts of a 0/1 predictor "
    "also follow for each fold and site. The cohort table would withhold them.",
    "A fit leaves out a predictor that few patients have, that differs from another in few, or that follows from "
    "several others in all but one to four. The last can be missed if no site has about twice as many patients as the "
    "model has terms, or if one of those terms is as rare at every site. The sums can then give those patients' rows.",
    "A patient with an extreme value weighs heavily in that predictor's sums, which then hint at the rest of the row. "
    "A fit leaves the predictor out only if the value raises its standard deviation about twentyfold.",
    "Centroids are means of a few patients with one outcome. Those of two studies with different predictors or "
    "patients can be compared, which can narrow them down. If only one patient of a block has a predictor, the mean "
    "is a known share of that patient's value.",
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
