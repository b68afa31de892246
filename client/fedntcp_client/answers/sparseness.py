"""The site's counts for the blinded checks on terms that few patients have."""

from functools import reduce
from itertools import product

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.cohort.columns import Rows
from fedntcp_client.study.participation import Participation
from fedntcp_common.protocol.requests.base import Counts, Part
from fedntcp_common.protocol.requests.sparseness import TermsAreClose, TermsAreSparse, TermsLackTies
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.study.privacy import TIED_SHARE
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import Term, by_reference, factors_of, parse_term


@answer.register
def _terms_are_sparse(request: TermsAreSparse, site: Participation) -> Counts:
    rows, inputs = _recorded(request.part, site), request.inputs
    values = _by_term(rows, inputs)
    modes, _ = rows.columns.modes(inputs)
    usual_values = (0, 1, modes[..., None])  # the sites' own totals are known, so "one site and a few" is rare too
    outcome = site.outcome[rows.index]
    groups = (~outcome, outcome) if request.by_outcome else (True,)
    differing = [(values != usual).any(axis=1) for usual in usual_values]
    beside = {text: factors_of(levels) for levels in by_reference(inputs.terms) for text in levels}
    terms = [(parse_term(text), beside[text]) for text in inputs.terms]
    if request.first_levels:
        everyone = np.ones(len(outcome), bool)
        first = (_sides(*own, inputs, rows)[1].any(axis=0) if own[0].is_indicator else everyone for own in terms)
        differing.append(np.array(list(first)))
    counts = [(own & group).sum(axis=1) for own in differing for group in groups]
    singled_out = np.full((len(terms), request.groups), len(outcome))  # a spare cell must never be small
    for own, (term, others) in zip(singled_out, terms, strict=True):
        if own.size and (term.is_composite or term.is_indicator):
            sides = product(*(_sides(factor, others, inputs, rows) for factor in term.factors))
            own[: 2 ** len(term.factors)] = [reduce(np.logical_and, each).any(axis=0).sum() for each in sides]
    return Counts(cells=np.column_stack([*counts, singled_out]))


def _sides(factor: Term, beside: tuple[Term, ...], inputs: Inputs, rows: Rows) -> tuple[Bools, Bools]:
    """Whom a factor counts, and whom it sets them against. Both have shape (glands, patients)."""
    values = _by_term(rows, inputs.only([factor.linear.text]))[0]
    if factor.column:
        knots = (-np.inf, -np.inf, *factor.knots)
        low, start, high = knots[factor.column - 1 : factor.column + 4 : 2]
        return values > start, (low < values) & (values < high)
    if factor.is_indicator:
        levels = inputs.only(own.text for own in beside if own.name == factor.name)
        return values != 0, np.asarray(~_by_term(rows, levels).any(axis=0))
    everyone = rows.columns.matrix(inputs.only([factor.text]))
    if not factor.predictor(inputs.dose).dose and any(np.isin(everyone, codes).all() for codes in ((0, 1), (1, 2))):
        return values == 1, values != 1
    return values != 0, values != 0


@answer.register
def _terms_are_close(request: TermsAreClose, site: Participation) -> Counts:
    values = _by_term(_recorded(request.part, site), request.inputs)
    cells = np.zeros((len(values), len(values)), np.int64)
    for index, own in enumerate(values):
        later = slice(index + 1, None)
        cells[index, later] = (values[later] != own).any(axis=1).sum(axis=1)
        cells[later, index] = (values[later] != 1 - own).any(axis=1).sum(axis=1)
    return Counts(cells=cells.reshape(-1, 1))


@answer.register
def _terms_lack_ties(request: TermsLackTies, site: Participation) -> Counts:
    _, shares = _recorded(request.part, site).columns.modes(request.inputs)
    return Counts(cells=((shares > TIED_SHARE) & (shares < 1)).sum(axis=1, keepdims=True))


def _recorded(part: Part, site: Participation) -> Rows:
    return Rows(site.imputer.with_commonest if site.imputer.is_needed else site.columns, site.index(part))


def _by_term(rows: Rows, inputs: Inputs) -> Floats:
    """Shape (terms, glands, patients)."""
    return rows.matrix(inputs).T.reshape(len(inputs.terms), inputs.glands, len(rows.index))
